"""What is not known to be current is blanked, or marked with its age."""

import itertools
import re
import signal
import time
from datetime import datetime, timedelta

import cv2
import pytest
from playwright.sync_api import expect

from agent.protocol.messages import timestamp
from tests.fleet.dashboard.pages import all_blank, all_show, in_row, visit
from tests.fleet.serving import dashboard
from tests.support.cameras import HttpCamera
from tests.support.models import colour_picture
from tests.support.waiting import wait_for

pytestmark = pytest.mark.operator

RULES = {
    "zones": {"hall": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}},
    "lines": {"exit": {"points": [[0.9, 0], [0.9, 1]]}},
}
FIGURE = re.compile(r"\d")
AGE = re.compile(r"\d+ s ago")
# The widths of the gaps between the coloured parts of the first plot, as shares of its width.
GAPS = """() => {
    const canvas = document.querySelector(".plot canvas"), { width, height } = canvas;
    const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
    const columns = Array(width).fill(" ");
    for (let at = 0; at < data.length; at += 4) {
        if (data[at + 3] > 100 && data[at + 2] - data[at] > 100) columns[(at / 4) % width] = "x";
    }
    return (columns.join("").trim().match(/ +/g) ?? []).map((gap) => gap.length / width);
}"""


@pytest.fixture
def device(daemon):
    """With the default half a minute between its reports."""
    daemon.configure(sources={"cam": daemon.source(max_fps=4, **RULES)}, telemetry={})
    return daemon


def test_a_device_that_lost_power_with_its_broker_is_not_online(pages, serve, device, broker):
    persistent = ("persistence true", f"persistence_location {broker.folder}/")
    broker.restart(*persistent)
    device.start()
    visit(pages, serve()[1])
    all_show(pages, in_row("d1", ".state"), "online")
    all_show(pages, in_row("d1", ".fps"), FIGURE)
    broker.process.send_signal(signal.SIGUSR1)  # which saves its messages
    wait_for((broker.folder / "mosquitto.db").exists)
    broker.process.kill()
    broker.process.wait()
    device.stop(signal.SIGKILL)
    all_show(pages, "#link", "No broker")

    broker.start(*persistent)
    since = time.monotonic()
    assert broker.listen().wait("edge/d1/status")["state"] == "online"
    all_show(pages, "#link", "Live")
    for page in pages:
        assert page.text_content(in_row("d1", ".state")) in ("checking", "silent")
    all_show(pages, in_row("d1", ".state"), "silent", since)
    all_show(pages, in_row("d1", ".notes"), re.compile(r"does not answer. Last heard \d+ s ago"))
    all_blank(pages, in_row("d1", ".fps"))

    with dashboard(broker.url, broker.folder) as (_, url):  # one that never heard it
        visit(pages, url)
        all_show(pages, in_row("d1", ".notes"), re.compile(r"not answer. Last known report \d"))
        all_show(pages, in_row("d1", ".model"), "ran colours")


def test_a_frozen_device_shows_in_the_list(pages, serve, device):
    device.start()
    visit(pages, serve()[1])
    all_show(pages, in_row("d1", ".state"), "online")
    all_show(pages, in_row("d1", ".fps"), FIGURE)
    device.process.send_signal(signal.SIGSTOP)
    all_show(pages, in_row("d1", ".state"), "silent", time.monotonic())
    all_blank(pages, in_row("d1", ".fps"))
    device.process.send_signal(signal.SIGCONT)
    all_show(pages, in_row("d1", ".state"), "online")


def test_a_frozen_devices_page_knows_nothing_and_its_plots_keep_the_gap(pages, serve, device):
    device.start().status()
    visit(pages, f"{serve()[1]}#/device/d1")
    all_show(pages, "#counts", "1 red")
    all_show(pages, ".plot >> nth=0 >> b", "fps")
    device.process.send_signal(signal.SIGSTOP)
    since = time.monotonic()
    # The counts carry their age until a ping goes unanswered, which may well come first.
    all_show(pages, "body", re.compile(r"Last frame, \d+ s ago|does not answer"))
    all_show(pages, "#notice", "does not answer", since)
    all_show(pages, "#board h2", AGE)
    for page in pages:
        assert not FIGURE.search(" ".join(page.locator(".plot b").all_text_contents()))
        assert page.locator("#counts > div").all_text_contents()[:2] == ["not known"] * 2
        assert page.evaluate(GAPS) == []

    device.process.send_signal(signal.SIGCONT)
    all_show(pages, ".plot >> nth=0 >> b", "fps")
    for page in pages:
        wait_for(lambda page=page: max(page.evaluate(GAPS), default=0) > 0.1)

    device.process.kill()
    all_show(pages, "#notice", "The device is offline.")
    all_show(pages, "#facts", "Last ran colours")
    all_show(pages, "#problems", re.compile(r"Last heard \d+ s ago"))
    all_show(pages, ".plot >> nth=0 >> b", "\N{EN DASH}")


def test_a_frozen_broker_or_dashboard_is_not_live(pages, serve, device, broker):
    device.start()
    server, url = serve()
    visit(pages, url)
    for process, verdict in ((broker.process, "No broker"), (server, "No server")):
        all_show(pages, in_row("d1", ".state"), "online")
        all_show(pages, in_row("d1", ".fps"), FIGURE)
        process.send_signal(signal.SIGSTOP)
        all_show(pages, "#link", verdict, time.monotonic())
        all_show(pages, "#banner", AGE)
        all_show(pages, in_row("d1", ".notes"), "It was online")
        all_show(pages, "#states .online b", "0")
        all_blank(pages, in_row("d1", ".fps"))
        process.send_signal(signal.SIGCONT)
        all_show(pages, "#link", "Live")


def test_a_camera_that_is_down_has_no_counts_and_old_events_have_dates(pages, serve, daemon):
    pictures = (colour_picture(("red", 1, 2)) | noise for noise in itertools.cycle((0, 8)))
    with HttpCamera(rate=4) as camera:
        camera.next_jpeg = lambda: cv2.imencode(".jpg", next(pictures))[1].tobytes()
        camera.start()
        daemon.configure(sources={"cam": {"url": camera.mjpeg_url, **RULES}})
        daemon.start().status()
        visit(pages, f"{serve()[1]}#/device/d1")
        all_show(pages, "#counts", "1 red")
    all_show(pages, "#notice", "This source is down.")
    for page in pages:
        found = page.locator("#counts > div").all_text_contents()
        assert found[:2] == ["not known"] * 2 and "as of" in found[2]

    then = datetime.now() - timedelta(days=5)
    event = daemon.wait("events/cam") | {"id": "old", "ts": timestamp(then.timestamp())}
    daemon.heard.publish(daemon.topic("events", "cam"), event)
    all_show(pages, "#events time >> nth=0", re.compile(f"^{then.day} {then:%b}.*{then:%T}"))
    all_show(pages, "#events time >> nth=1", re.compile(r"^\d\d:\d\d:\d\d$"))


def test_a_slow_source_shows_its_last_frame_with_its_age(pages, serve, daemon):
    daemon.configure(sources={"cam": daemon.source(max_fps=1 / 14, publish="always")})
    daemon.start().status()
    visit(pages, f"{serve()[1]}#/device/d1")
    all_show(pages, "#when", re.compile(r"Last frame, 1[1-4] s ago"))
    for page in pages:
        expect(page.locator("#notice")).to_be_hidden()
        expect(page.locator("#counts")).to_contain_text("1 red")
