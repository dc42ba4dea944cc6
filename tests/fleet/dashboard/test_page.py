"""In a real browser, the dashboard follows the fleet and shows what devices send only as text."""

import base64
import re
import time
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from agent.protocol.routes import route_counts
from tests.fleet.boards import SHAPES, result, telemetry
from tests.fleet.dashboard.pages import row
from tests.support.waiting import wait_for

MARKUP = '<img src=x onerror="window.hacked=1"><b>bold'
PIXEL = """([x, y]) => {
    const canvas = document.getElementById("scene");
    const at = [x * canvas.width, y * canvas.height];
    return [...canvas.getContext("2d").getImageData(...at, 1, 1).data.slice(0, 3)];
}"""
BLANK = [0x12, 0x15, 0x1E]


def keep_saying(boards, name, kind, payload, until):
    """Results are not retained, and the page subscribes in its own time."""

    def heard():
        boards.say(name, kind, payload)
        time.sleep(0.1)
        return until()

    wait_for(heard)


def test_the_page_follows_the_fleet_through_junk_and_restarts(page, serve, boards, broker):
    boards.add("a", "b")
    server, url = serve()
    page.goto(url)
    expect(row(page, "a")).to_contain_text("12.5")
    boards.say_junk("a")
    boards.say_junk("stranger")
    boards.say("a", "telemetry", telemetry(fps=7))
    expect(row(page, "a").locator(".fps")).to_have_text("7.0")
    expect(row(page, "a").locator(".state")).to_have_text("online")

    boards.add("b", state="offline")
    expect(page.locator("a.row").first.locator(".name, .state")).to_have_text(["b", "offline"])

    broker.stop()
    expect(page.locator("#link")).to_have_text("No broker")
    broker.start()
    expect(page.locator("#link")).to_have_text("Live")
    expect(row(page, "a").locator(".state")).to_have_text("unknown")
    boards.add("a", "c")
    expect(page.locator("a.row .pill.online")).to_have_count(2)

    server.terminate()
    assert server.wait() == 0
    expect(page.locator("#link")).to_have_text("No server")
    serve("--port", url.split(":")[2].strip("/"))
    expect(page.locator("a.row .name")).to_have_text(["b", "a", "c"])


@pytest.mark.slow
def test_a_thousand_rows_can_be_searched_and_an_update_touches_one(page, serve, boards):
    boards.add(*(f"gate-{number}" for number in range(990)))
    boards.add(*(f"yard-{number}" for number in range(10)), group="yards", state="offline")
    page.goto(serve()[1])
    expect(page.locator("#matches")).to_have_text("1,000 devices")
    page.fill("#search", "gate-98")
    expect(page.locator("a.row")).to_have_count(11)
    page.click("#clear")
    page.select_option("#group", "yards")
    expect(page.locator("a.row")).to_have_count(10)
    page.click("#clear")
    page.click("#states .online")
    expect(page.locator("#matches")).to_have_text("990 of 1,000 devices")
    page.click("#clear")

    def scrolled_to_the_end():
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        return page.locator("a.row").count() == 1000

    wait_for(scrolled_to_the_end)
    expect(page.locator("a.row .fps:not(:empty)")).to_have_count(990)
    page.evaluate("""() => {
        window.changes = 0;
        new MutationObserver((seen) => (window.changes += seen.length))
            .observe(document.getElementById("rows"), { subtree: true, childList: true });
    }""")
    boards.say("gate-989", "telemetry", telemetry(fps=3))
    expect(row(page, "gate-989").locator(".fps")).to_have_text("3.0")
    assert page.evaluate("window.changes") == 1


def test_markup_stays_text_and_junk_breaks_no_view(page, serve, boards):
    model = dict.fromkeys(("name", "version", "task", "backend"), MARKUP)
    problems = [{"code": MARKUP, "message": MARKUP, "source": MARKUP}]
    boards.add(MARKUP, state="degraded", problems=problems, model=model, group=MARKUP)
    page.goto(serve()[1])
    for part in (".name", ".group", ".model", ".notes"):
        expect(page.locator(f"a.row {part}")).to_contain_text(MARKUP)
    page.click("a.row")
    assert page.url.endswith(quote(MARKUP))

    found = result(detections=[{"label": MARKUP, "box": [1, 1, 50, 50]}])
    keep_saying(boards, MARKUP, "detections/door", found, page.locator(".chips").count)
    boards.say_junk(MARKUP)
    odd = {
        "box": [1],
        "obb": [0] * 5,
        "keypoints": [[]],
        "mask": {"size": [9e9, -1], "counts": "~"},
    }
    odd = {"detections": [odd, {}], "regions": [{}], "depth": {"grid": [[1], []]}}
    boards.say(MARKUP, "detections/door", result(**odd))
    expect(page.locator("#counts")).not_to_contain_text(MARKUP)
    boards.say(MARKUP, "detections/door", found)
    event = {"id": "1", "type": "zone_enter", "name": MARKUP, "label": MARKUP, "snapshot": MARKUP}
    boards.say(MARKUP, "events/door", event)
    boards.say(MARKUP, "telemetry", telemetry() | {"temperature": {MARKUP: 1}})
    for part in ("#name", "#facts", "#problems", "#counts", "#events"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator('img[src="x"]').count() == 0
    assert page.evaluate("window.hacked") is None


def test_a_route_shows_with_its_unpaired_share(page, serve, boards):
    boards.add("a")
    page.goto(f"{serve()[1]}#/device/a")
    counts = route_counts({"left": "north"}, {"left": {"car": {"count": 3}}}, {"north": 1})
    shown = page.locator("#counts")
    counts |= {"source": "door"}
    keep_saying(boards, "a", "counts/door", counts, lambda: "left" in shown.text_content())
    expect(shown).to_contain_text(re.compile(r"3\s*car\s*25\s*%\s*unpaired at north"))


def test_every_task_is_drawn_where_it_is(page, serve, boards):
    boards.add("a")
    page.goto(f"{serve()[1]}#/device/a")
    thing = {"class_id": 0, "label": "thing", "score": 0.9}
    box = thing | {"box": [100, 100, 300, 300]}
    lower_left = {"size": [2, 2], "counts": "112"}
    tasks = [  # each with a point that only it paints, in the frame's pixels
        ({"detections": [box]}, (100, 200)),
        ({"detections": [box | {"mask": lower_left}]}, (30, 340)),
        ({"detections": [box | {"keypoints": [[210, 165, 1]]}]}, (210, 165)),
        ({"detections": [box | {"obb": [200, 200, 200, 60, np.pi / 2]}]}, (170, 200)),
        ({"classes": [thing]}, (14, 14)),
        ({"regions": [thing | {"fraction": 0.25, "mask": lower_left}]}, (40, 310)),
        ({"depth": {"min": 1, "median": 2, "max": 3, "grid": [[1, 3]]}}, (100, 50)),
    ]
    for found, (x, y) in tasks:

        def colour(point=(x / 640, y / 360)):
            return page.evaluate(PIXEL, list(point))

        keep_saying(boards, "a", "detections/door", result(), lambda: colour() == BLANK)
        keep_saying(boards, "a", "detections/door", result(**found), lambda: sum(colour()) > 150)
    assert ("a", "snapshot") not in boards.commands

    boards.say("a", "detections/door", result())
    blue = cv2.imencode(".jpg", np.full((36, 64, 3), (255, 0, 0), np.uint8))[1]
    boards.snapshot, boards.shapes = base64.b64encode(blue).decode(), SHAPES | {"snapshots": True}
    wait_for(lambda: page.evaluate(PIXEL, [0.25, 0.25])[2] > 250)

    boards.running.clear()  # no more pictures come, and new results are not drawn over the last
    boards.say("a", "detections/door", result(classes=[thing]))
    wait_for(lambda: page.locator(".chips").count())
    assert page.evaluate(PIXEL, [0.25, 0.25]) == BLANK


@pytest.mark.slow
def test_a_real_daemon_is_asked_for_results_only_while_a_page_shows_them(page, serve, daemon):
    hall = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    source = daemon.source(publish="never", max_fps=3, zones={"hall": hall})
    daemon.configure(sources={"cam": source})
    page.goto(serve()[1])
    expect(page.locator("#link")).to_have_text("Live")
    daemon.start()
    expect(row(page, "d1").locator(".memory")).to_contain_text("MB")
    assert not daemon.messages("cmd/watch") + daemon.messages("detections/cam")

    row(page, "d1").click()
    expect(page.locator("#frame")).to_contain_text("64 \N{MULTIPLICATION SIGN} 64")
    expect(page.locator("#counts .chips")).to_have_text(["1 red", "1 red"])
    expect(page.locator("#events")).to_contain_text("red #1 entered hall")
    expect(page.locator(".plot .legend").nth(1)).to_contain_text("infer")

    def heading_gives_the_total():
        latency = page.locator(".plot").nth(1).inner_text()
        return f"total {latency.split()[2]}" in latency

    wait_for(heading_gives_the_total)

    page.click("#back")

    def results_have_stopped():
        topics = [heard.topic.split("/")[2] for heard in list(daemon.heard.heard)]
        return topics[-3:] == ["telemetry"] * 3

    wait_for(results_have_stopped)
    row(page, "d1").click()
    daemon.process.kill()
    expect(page.locator("#notice")).to_have_text("The device is offline.")
