"""The list shows what went wrong, and keeps the operator's place."""

import pytest
from playwright.sync_api import expect

from tests.fleet.boards import MODEL, install_order
from tests.fleet.dashboard.pages import all_show, in_row, row, visit

pytestmark = pytest.mark.operator

# Whether the element's last characters lie within the cell that holds it.
END_SHOWS = """(selector) => {
    const cell = document.querySelector(selector);
    const end = cell.querySelector(".shortened").lastChild.getBoundingClientRect();
    return end.width > 40 && end.right <= cell.getBoundingClientRect().right + 1;
}"""


def test_a_pending_comparison_shows(pages, serve, boards):
    boards.add("a")
    boards.say("a", "model/desired", install_order("a", 5), retain=True)
    boards.say("a", "model/state", {"serial": 5, "state": "active", "comparing": True}, retain=True)
    visit(pages, serve()[1])
    all_show(pages, in_row("a", ".notes"), "Update not compared yet")


def test_troubles_sort_up_and_can_be_searched(pages, serve, boards):
    boards.readings = {
        "w1": {"temperature": {"cpu": 86}},
        "w2": {"cpu": {"under_voltage": True}},
        "w3": {"disk": {"free_bytes": 1e7, "total_bytes": 16e9}},
        "w4": {"restarts": 3},
        "a": {"disk": {"free_bytes": 9e9, "total_bytes": 900e9}, "restarts": 0},
    }
    boards.add("a", "b", "w1", "w2", "w3", "w4", "w6")
    boards.add("w5", warnings=[{"code": "model_guessed", "message": "assumed RGB"}])
    boards.add("z", state="degraded", problems=[{"code": "source_black", "message": "dark"}])
    visit(pages, serve()[1])
    all_show(pages, in_row("w6", ".fps"), "12.5")
    boards.readings["w6"] = {"uptime": 2}
    searches = {
        "hot, at 86": "w1",
        "under-voltage": "w2",
        "disk nearly full": "w3",
        "worker restarted 3 times": "w4",
        "daemon restarted once": "w6",
        "assumed RGB": "w5",
    }
    for text, name in searches.items():
        all_show(pages, in_row(name, ".notes"), text)
    for page in pages:
        expect(page.locator("a.row .name")).to_have_text(["z", *searches.values(), "a", "b"])
        for text, name in (searches | {"model_guessed": "w5", "source_black": "z"}).items():
            page.fill("#search", text)
            expect(page.locator("a.row .name")).to_have_text([name])


def test_named_models_show_and_long_names_keep_their_ends(pages, serve, boards):
    long_id, long_version = f"raspberrypi-{'3b' * 18}c0ffee", f"2030.01-{'nightly-' * 6}a1b2"
    boards.add("a", "b", "c", model=MODEL | {"version": "9"})
    boards.add(long_id, model=MODEL | {"version": long_version})
    boards.add("d", model=MODEL | {"version": "10"}, models={"helmets": MODEL, "cars": None})
    boards.say("d", "models/helmets/desired", install_order("d", 3, "11"), retain=True)
    rejected = {"serial": 3, "state": "rejected", "reason": "it is blind"}
    boards.say("d", "models/helmets/state", rejected, retain=True)
    visit(pages, serve()[1])
    all_show(pages, in_row("d", ".notes"), "Update of helmets rejected: it is blind")
    for page in pages:
        for cell in (".name", ".model"):
            row(page, long_id).scroll_into_view_if_needed()
            assert page.evaluate(END_SHOWS, in_row(long_id, cell))
        row(page, "d").click()
        expect(page.locator("#named div")).to_contain_text(["helmetsyolov8n 7", "carsnot loaded"])


def test_back_keeps_the_place_and_a_reload_keeps_the_filters(pages, serve, boards):
    boards.add(*(f"gate-{number}" for number in range(300)), "other")
    boards.add("gate-yard", group="yards")
    visit(pages, serve()[1])
    for page in pages:
        page.fill("#search", "gate-")
        page.select_option("#group", "gates")
        page.reload()
        expect(page.locator("#matches")).to_have_text("300 of 302 devices")
        expect(page.locator("#search")).to_have_value("gate-")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        for go_back in (page.go_back, lambda page=page: page.click("#back")):
            row(page, "gate-250").click()
            expect(page.locator("#name")).to_have_text("gate-250")
            go_back()
            expect(row(page, "gate-250")).to_be_in_viewport()
            expect(page.locator("#matches")).to_have_text("300 of 302 devices")


def test_a_changed_token_is_asked_for_and_the_link_is_kept(pages, serve, boards, tmp_path):
    boards.add("a")
    file, old, new = tmp_path / "token", "a" * 16, "b+/" * 6
    file.write_text(old)
    server, url = serve("--token-file", file)
    visit(pages, f"{url}#/device/a")
    all_show(pages, ".gate h1", "This page has a token")
    for page in pages:
        page.fill("#token", old)
        page.press("#token", "Enter")
    all_show(pages, "#name", "a")

    server.terminate()
    server.wait()
    file.write_text(new)
    serve("--token-file", file, "--port", url.split(":")[2].strip("/"))
    all_show(pages, ".gate h1", "The token has changed")
    for page in pages:
        page.fill("#token", old)
        page.click("button")
        expect(page.locator("#wrong")).to_have_text("That is not the token.")
        page.fill("#token", new)
        page.click("button")
        expect(page.locator("#state")).to_have_text("online")
        assert page.url == f"{url}#/device/a"
