"""Rules are edited on a device's page and applied, and no work is lost on the way.

The tests share one daemon, so each gives its rules names of their own.
"""

import contextlib
import json
import os
import re
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect

from agent.signing.minisign import SecretKey
from tests.fleet.boards import Boards
from tests.fleet.dashboard.conftest import opened
from tests.fleet.dashboard.firefox import firefox
from tests.fleet.dashboard.pages import DESKTOP, PHONE
from tests.fleet.serving import dashboard
from tests.support.broker import Broker
from tests.support.cameras import write_video
from tests.support.daemon import COMMAND, Daemon
from tests.support.models import colour_picture

pytestmark = pytest.mark.operator

GATE = [[0.75, 0], [0.75, 1]]
BOW_TIE = [[0.1, 0.1], [0.9, 0.9], [0.9, 0.1], [0.1, 0.9]]
SIZES = {"desk": DESKTOP, "phone": PHONE}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """On `cam`, a red and a blue cell walk from left to right every four seconds."""
    folder, key = tmp_path_factory.mktemp("shop"), SecretKey.generate()
    key.write(folder / "owner.key")
    key.public.write(folder / "owner.pub")
    steps = [colour_picture(("red", 2, column), ("blue", 5, column)) for column in range(8)]
    film = folder / "walk.mp4"
    write_video(film, steps + [colour_picture()] * 8, 4, pixels="yuv444p", preset="ultrafast")
    own = {f"{size}-own": {"points": GATE, "classes": ["red"]} for size in SIZES}
    cam = {"url": str(film), "loop": True, "snapshots": "events"}
    with contextlib.ExitStack() as stack:
        broker = Broker(folder)
        broker.start()
        stack.callback(broker.close)
        device = Daemon(folder, broker)
        stack.callback(device.close)
        device.configure(
            sources={
                "cam": cam | {"lines": {"gate": {"points": GATE}, **own}},
                "yard": device.source(max_fps=1, zones={"knot": {"polygon": BOW_TIE}}),
            },
            timezone="Asia/Tokyo",
            updates={"trusted_keys": ["owner.pub"], "settings": True, "probation": 1},
            summaries={"every": 2},
        )
        device.start()
        _, url = stack.enter_context(dashboard(broker.url, folder, "--key", folder / "owner.key"))
        device.status()
        yield SimpleNamespace(device=device, url=url, broker=broker, folder=folder)


@pytest.fixture(params=SIZES)
def size(request):
    return request.param


@pytest.fixture
def page(browser, size):
    with opened(browser, SIZES[size]) as page:
        yield page


def start_editing(page, url, source="cam", device="d1"):
    page.goto(url)
    page.evaluate("(hash) => (location.hash = hash)", f"#/device/{device}/{source}")
    page.click("#edit")


def at(page, x, y):
    """Where that part of the frame is on the screen."""
    # Until the first result comes, the page guesses the frame's proportions.
    expect(page.locator("#frame")).to_contain_text("frame")
    page.locator("#handles").scroll_into_view_if_needed()
    box = page.locator("#handles").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def add(page, kind, name=None, taps=()):
    page.click(f"#add-{kind}")
    for point in taps:
        expect(page.locator("#handles.placing")).to_be_visible()
        is_phone = page.viewport_size == PHONE["viewport"]
        (page.touchscreen.tap if is_phone else page.mouse.click)(*at(page, *point))
    if name:
        field(page, "Name").fill(name)


def field(page, label):
    """A field of the rule that is open."""
    return page.locator(".shape[open]").get_by_label(label)


def unfold(page, name):
    page.locator(".shape summary").get_by_text(name, exact=True).click()
    return page.locator(".shape[open]")


def answer(page, click, agrees):
    """Click something that must ask first, and return its question."""
    asked = []

    def reply(dialog):
        asked.append(dialog.message)
        dialog.accept() if agrees else dialog.dismiss()

    page.once("dialog", reply)
    page.click(click)
    (question,) = asked
    return question


def applied(page):
    expect(page.locator("#verdict")).to_contain_text(re.compile("Applied|Not|Re|Ro|Sk"))
    assert page.inner_text("#verdict").startswith("Applied.")


def apply(page):
    page.click("#apply")
    applied(page)


def rules(shop, kind, source="cam"):
    return shop.device.ask("watch", rules=True)["watching"][source]["rules"].get(kind, {})


def near(points):
    return [pytest.approx(point, abs=0.015) for point in points]


def test_a_line_is_drawn_and_its_figures_are_by_label(page, shop, size):
    start_editing(page, shop.url)
    assert "apply=" not in page.url and page.context.cookies() == []
    add(page, "lines", size, taps=[(0.4, 0.9), (0.4, 0.1)])
    field(page, "Classes").fill("red, blue")
    field(page, "Entrance").select_option("in")
    field(page, "Anchor").select_option("center")
    field(page, "Active hours").fill("00:00-24:00")
    apply(page)
    assert rules(shop, "lines")[size] == {
        "points": near([[0.4, 0.9], [0.4, 0.1]]),
        "classes": ["red", "blue"],
        "entrance": "in",
        "anchor": "center",
        "active": "00:00-24:00",
    }
    by_label = r"blue [1-9]\d* in, 0 outred [1-9]\d* in, 0 out"
    expect(page.locator("#counts")).to_contain_text(re.compile(size + by_label))
    expect(page.locator("#totals-note")).to_be_visible()

    unfold(page, size)
    expect(field(page, "Classes")).to_have_value("red, blue")
    field(page, "Classes").fill("")
    apply(page)
    assert "classes" not in rules(shop, "lines")[size]

    page.click("#edit")
    event = page.locator("#events li:has(img) > span", has_text="crossed").first
    expect(event).to_contain_text(re.compile(" (in|out)$"))
    assert event.evaluate("(text) => getComputedStyle(text).textOverflow") != "ellipsis"
    chart = page.locator(".chart", has=page.get_by_text("gate", exact=True))
    expect(chart.locator("figcaption button")).to_contain_text(["blue 0 in", "red 0 in"])
    expect(page.locator("#history-zone")).to_contain_text("Asia/Tokyo, the device's")


def test_a_route_is_added_changed_and_removed(page, shop, size):
    start_editing(page, shop.url)
    add(page, "lines")
    add(page, "routes", f"{size}-way")
    field(page, "From the line").select_option("line1")
    field(page, "To the line").select_option("gate")
    unfold(page, "line1")
    field(page, "Name").fill(f"{size}-start")
    apply(page)
    route = {"from": f"{size}-start", "to": "gate"}
    assert rules(shop, "routes") == {f"{size}-way": route}

    unfold(page, f"{size}-way")
    field(page, "Length (m)").fill("0")
    page.click("#apply")
    expect(page.locator("#verdict")).to_contain_text(f"{size}-way.metres: Input should be greater")
    field(page, "Length (m)").fill("12.5")
    apply(page)
    assert rules(shop, "routes") == {f"{size}-way": route | {"metres": 12.5}}

    unfold(page, f"{size}-start").get_by_text("Remove").click()
    expect(page.locator("#mistake")).to_contain_text(f"needs the line {size}-start")
    unfold(page, f"{size}-way").get_by_text("Remove").click()
    apply(page)
    assert not rules(shop, "routes")


def test_a_mask_is_applied_only_after_a_question_and_then_stays(page, shop, size):
    start_editing(page, shop.url, "yard")
    corners = [[0.1, 0.1], [0.9, 0.2], [0.5, 0.9]]
    add(page, "ignore", f"{size}-sign", taps=[*corners, corners[0]])
    add(page, "privacy", f"{size}-window")
    assert "permanent" in answer(page, "#apply", agrees=False)
    expect(page.locator("#verdict")).to_be_hidden()
    assert f"{size}-window" not in rules(shop, "privacy", "yard")

    answer(page, "#apply", agrees=True)
    applied(page)
    assert rules(shop, "ignore", "yard")[f"{size}-sign"] == {"polygon": near(corners)}
    assert f"{size}-window" in rules(shop, "privacy", "yard")
    expect(unfold(page, f"{size}-window")).to_contain_text("A lock keeps this mask")
    expect(page.get_by_label(f"{size}-window, point")).to_have_count(0)


def test_a_bad_zone_cannot_be_drawn_but_a_stored_one_can_be_edited(page, shop, size):
    start_editing(page, shop.url, "yard")
    flat = [[0, 0.2], [0, 0.5], [0, 0.8]]
    for corners, fault in ((BOW_TIE, "crosses itself"), (flat, "has no area")):
        add(page, "zones", taps=[(x or 0.005, y) for x, y in [*corners, corners[0]]])
        expect(page.locator("#mistake")).to_contain_text(f"zone1 {fault}")
        expect(page.locator("#apply")).to_be_disabled()
        page.click("#discard")
    unfold(page, "knot")
    field(page, "Alert after (s)").fill(str(len(size)))
    apply(page)
    assert rules(shop, "zones", "yard")["knot"] == {"polygon": BOW_TIE, "alert_after": len(size)}


def test_two_editors_do_not_replace_each_others_work(page, browser, shop, size):
    with opened(browser, DESKTOP) as other:
        for each in (page, other):
            start_editing(each, shop.url, "yard")
            add(each, "lines", f"{size}-same")
        field(other, "Classes").fill("blue")
        apply(other)
        expect(page.locator("#mistake")).to_contain_text(f"another line called {size}-same")
        field(page, "Name").fill(f"{size}-mine")
        apply(page)
        assert rules(shop, "lines", "yard")[f"{size}-same"]["classes"] == ["blue"]

        for each, label in ((page, "red"), (other, "green")):
            unfold(each, f"{size}-same")
            field(each, "Classes").fill(label)
        apply(other)
    expect(page.locator("#cautions")).to_contain_text("Someone else has changed")
    assert "replace theirs" in answer(page, "#apply", agrees=False)

    # A page that has not yet heard of the other's line is stopped by the dashboard.
    stale = {"kind": "lines", "name": f"{size}-same", "patch": {"points": GATE}}
    address, token = shop.url.split("#apply=")
    body = {"device": "d1", "source": "yard", "changes": [stale]}
    steps = page.request.post(f"{address}shapes", data=body, headers={"X-Apply-Token": token})
    assert f"someone else has just changed {size}-same" in steps.text()


def test_a_drawing_and_its_verdict_stay_with_their_source(page, shop, size):
    start_editing(page, shop.url, "yard")
    add(page, "zones", f"{size}-kept")
    assert "lose the changes" in answer(page, "#edit", agrees=False)
    page.click("#sources a:text('cam')")
    expect(page.locator("#sources")).to_contain_text("yard (not applied)")
    page.click("#edit")
    page.click("#sources a:text('yard')")
    expect(field(page, "Name")).to_have_value(f"{size}-kept")

    held = []  # The request waits here, so that the change stays under way.
    page.route("**/shapes", lambda route: held.append(route))
    page.click("#apply")
    for control in ("#discard", "#edit", "#add-lines"):
        expect(page.locator(control)).to_be_disabled()
    page.click("#sources a:text('cam')")
    page.click("#edit")
    held[0].continue_()
    expect(page.locator("#sources")).not_to_contain_text("not applied")
    expect(page.locator("#verdict")).to_be_hidden()
    page.click("#sources a:text('yard')")
    applied(page)


def test_a_used_name_is_asked_about_and_brings_back_no_classes(page, shop, size):
    start_editing(page, shop.url)
    unfold(page, f"{size}-own").get_by_text("Remove").click()
    apply(page)
    start_editing(page, shop.url.replace("/#", "/?again#"))
    expect(page.locator("#shapes")).not_to_contain_text(f"{size}-own")
    add(page, "lines", f"{size}-own")
    assert "totals and history will carry on" in answer(page, "#apply", agrees=True)
    applied(page)
    assert rules(shop, "lines")[f"{size}-own"].keys() == {"points"}


def test_no_rule_of_a_long_list_is_out_of_sight(page, shop):
    start_editing(page, shop.url)
    for _ in range(8):
        add(page, "lines")
    expect(field(page, "Name")).to_have_value("line8")
    assert page.locator("#shapes").evaluate("(list) => list.scrollHeight <= list.clientHeight")
    answer(page, "#edit", agrees=True)
    expect(page.locator("#editor")).to_be_hidden()


def test_the_keyboard_edits_and_the_command_does_the_same(browser, shop):
    with opened(browser, DESKTOP) as page:
        start_editing(page, shop.url, "yard")
        page.press("#add-zones", "Enter")
        expect(page.get_by_label("zone1, point 1")).to_be_focused()
        for press in ("ArrowUp", "Tab", "Enter"):
            page.keyboard.press(press)
        expect(page.get_by_label("zone1, point 2")).to_be_focused()
        field(page, "Name").fill("no such")
        expect(page.locator("#mistake")).to_contain_text("A name is")
        field(page, "Name").fill("no")
        field(page, "Active hours").fill("Mon-Fri 09:00-12:30")
        field(page, "Moving only").check()

        corners = [[0.35, 0.34], [0.5, 0.345], [0.65, 0.35], [0.65, 0.65], [0.35, 0.65]]
        zone = {"polygon": corners, "active": "Mon-Fri 09:00-12:30", "moving_only": True}
        expect(page.locator("#yaml")).to_contain_text("moving_only")
        written = yaml.safe_load(page.inner_text("#yaml"))
        assert written == {"sources": {"yard": {"zones": {"no": zone}}}}
        path = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
        subprocess.run(page.inner_text("#command"), shell=True, env=path, check=True)
        assert rules(shop, "zones", "yard")["no"] == zone
        expect(page.locator("#snippets")).to_be_hidden()  # The page sees that it is done.


def test_a_dashboard_with_no_key_edits_the_points_of_an_older_release(page, shop):
    Boards(shop.broker).add("old")
    with dashboard(shop.broker.url, shop.folder) as (_, url):
        start_editing(page, url, "door", "old")
        expect(page.locator("#hint")).to_contain_text("Upgrade the device")
        expect(page.locator("#add-privacy")).to_be_hidden()
        unfold(page, "exit").get_by_text("Swap in and out").click()
        expect(page.locator("#command")).to_contain_text("exit.points=[[0.95, 0.5], [0.95, 0.1]]")
        expect(page.locator("#apply")).to_be_hidden()
        expect(page.locator("#verdict")).to_contain_text("read-only")


def test_no_token_and_no_other_site_can_apply_and_a_refusal_shows(browser, shop):
    SecretKey.generate().write(stranger := shop.folder / "stranger.key")
    flags = "--key", stranger, "--trust-key", shop.folder / "owner.pub"
    with (
        dashboard(shop.broker.url, shop.folder, *flags) as (_, url),
        opened(browser, DESKTOP) as page,
    ):
        url, token = url.split("#apply=")
        orders = len(shop.device.messages("settings/desired"))
        start_editing(page, url)
        add(page, "lines")
        page.click("#apply")
        expect(page.locator("#verdict")).to_contain_text("needs the token")

        other = browser.new_page()
        other.route("http://localhost:1/", lambda route: route.fulfill(body="another site"))
        other.goto("http://localhost:1/")
        change = {"kind": "lines", "name": "new", "patch": {"points": GATE}}
        body = json.dumps({"device": "d1", "source": "cam", "changes": [change]})
        attempt = "([url, options]) => fetch(url, options).then((got) => got.status, () => 0)"
        for mode in ("cors", "no-cors"):
            options = {"method": "POST", "mode": mode, "body": body}
            options["headers"] = {"X-Apply-Token": token}
            assert other.evaluate(attempt, [f"{url}shapes", options]) == 0
        other.close()
        assert len(shop.device.messages("settings/desired")) == orders

        page.fill("#apply-token", token)
        page.click("#apply")
        expect(page.locator("#verdict")).to_contain_text(re.compile("Refused.*unknown key"))
        expect(field(page, "Name")).to_have_value("line1")  # The drawing is still there.


def test_the_log_is_a_click_away(page, shop):
    page.goto(f"{shop.url.partition('#')[0]}#/device/d1")
    expect(page.locator("#frame")).to_contain_text("64")
    assert not page.locator("#log-lines li").count()
    page.click("#log summary")
    expect(page.locator("#log-lines")).to_contain_text("serving")


def test_firefox_draws_a_line_and_reads_an_hour(shop, tmp_path):
    with firefox(tmp_path) as page:
        for size, device in SIZES.items():
            page.visit(shop.url.replace("/#", f"/?{size}#"), device["viewport"])
            page.wait_for_text("#link", "Live")
            page.evaluate("location.hash = '#/device/d1'")  # Rows move, so a click could miss.
            page.click("#edit")
            page.click("#add-lines")
            page.drag("#handles.placing", (0.3, 0.9), (0.3, 0.5), (0.3, 0.1))
            page.click(".shape[open] input")
            page.type(f"-fox-{size}\ue004red")  # with Tab between the name and the classes
            page.click("#apply")
            page.wait_for_text("#verdict", "Applied.")
            line = {"points": near([[0.3, 0.9], [0.3, 0.1]]), "classes": ["red"]}
            assert rules(shop, "lines")[f"line1-fox-{size}"] == line
            page.click(".bars")
            page.type("\ue011")  # Home
            page.wait_for_text(".readout", "00:00\N{EN DASH}01:00")
            width = page.evaluate("document.documentElement.scrollWidth")
            assert width <= device["viewport"]["width"]
