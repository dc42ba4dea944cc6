"""The first page puts a device's own trouble first, and shows each rollout as it was recorded."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from agent.protocol.messages import timestamp
from tests.fleet.boards import MODEL, Boards
from tests.fleet.dashboard.pages import all_show, in_row, row, visit
from tests.fleet.rollouts import roll_out
from tests.fleet.serving import dashboard
from tests.support.broker import Broker

pytestmark = pytest.mark.operator

GATES = [f"gate-{number}" for number in range(10, 30)]
BLACK = {"code": "source_black", "message": "the picture is black", "source": "door"}
# The lowest contrast of any text with what lies behind it, and that text.
CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
            .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) =>
        node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
    const hasText = (node) => [...node.childNodes].some((each) => each.data?.trim());
    return [...document.querySelectorAll("body *")]
        .filter((node) => node.checkVisibility() && hasText(node))
        .map((node) => {
            const ratio = luminance(behind(node)) / luminance([getComputedStyle(node).color]);
            return [Math.max(ratio, 1 / ratio), node.textContent];
        }).sort((a, b) => a[0] - b[0])[0];
}"""
IS_WHOLE = "(n) => n.scrollWidth <= n.clientWidth && n.scrollHeight <= n.clientHeight + 1"
MOSAIC_COLOURS = """() => {
    const { width, height } = mosaic, counts = new Map();
    const pixels = new Uint32Array(mosaic.getContext("2d").getImageData(0, 0, width, height).data.buffer);
    for (const pixel of pixels) if (pixel >>> 24 === 255) counts.set(pixel, (counts.get(pixel) ?? 0) + 1);
    return [...counts.values()].filter((count) => count > 50).length;
}"""  # noqa: E501


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, shared_pages):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    broker.start()
    boards, verdicts = Boards(broker), {}
    boards.answer_orders(verdicts)
    boards.readings = {
        "gate-20": {"temperature": {"cpu": 86}},
        "gate-21": {"disk": {"free_bytes": 1e7, "total_bytes": 16e9}},
    }
    boards.add(*GATES, model=MODEL | {"backend": "onnxruntime"})
    for version in "1289":
        boards.add(f"yard-{version}", group="yards", model=MODEL | {"version": f"1{version}"})
    boards.add("dark", state="degraded", problems=[BLACK])

    def deploy(version, names, stages, timeout=60, **answers):
        verdicts.clear()
        verdicts.update({name.replace("_", "-"): state for name, state in answers.items()})
        return pool.submit(asyncio.run, roll_out(broker, version, names, stages, timeout))

    try:
        with ThreadPoolExecutor() as pool, dashboard(broker.url, broker.folder) as (_, url):
            visit(shared_pages, url)
            yield SimpleNamespace(boards=boards, broker=broker, deploy=deploy, url=url)
    finally:
        broker.close()


@pytest.fixture
def pages(fleet, shared_pages):
    visit(shared_pages, f"{fleet.url}#/")
    all_show(shared_pages, in_row("gate-21", ".notes"), "disk nearly full")
    return shared_pages


@pytest.fixture
def cards(pages):
    """On the phone, the cards are opened."""
    for summary in pages[1].locator(".overview summary").all():
        summary.click()
    yield pages
    for summary in pages[1].locator(".overview summary").all():
        summary.click()


def newest_rollout(pages, *texts):
    for text in texts:
        all_show(pages, "#rollouts .share >> nth=0", text)


def test_a_hot_or_full_device_is_not_counted_or_drawn_as_healthy(pages):
    all_show(pages, "#states .warning", "2warning")
    all_show(pages, "#states .online", "22healthy")
    for page in pages:
        assert page.evaluate(MOSAIC_COLOURS) == 3
        page.click("#states .warning")
        expect(page.locator("a.row .name")).to_have_text(["gate-20", "gate-21"])


def test_the_commonest_model_comes_first(cards):
    all_show(cards, "#models .share >> nth=0", "yolov8n 721")


def test_the_list_is_in_view_and_no_cell_is_cut(pages):
    for page in pages:
        page.evaluate("scrollTo(0, 0)")
        expect(page.locator("a.row").nth(2)).to_be_in_viewport(ratio=1)
    assert row(pages[0], "gate-10").locator(".backend").evaluate(IS_WHOLE)


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_all_text_has_contrast(cards, scheme):
    for page in cards:
        page.emulate_media(color_scheme=scheme)
        ratio, text = page.evaluate(CONTRAST)
        assert ratio >= 4.5, text


def test_a_failed_rollout_marks_its_culprit_and_not_those_that_went_back(fleet, cards):
    assert fleet.deploy("8", GATES, "19,100%", 1, gate_29="probation").result().failure
    newest_rollout(cards, "failed", "0 of 20 active", "20 reverted", "gate-29 timed out")
    all_show(cards, in_row("gate-29", ".notes .failed"), "yolov8n 8 timed out: still in probation")
    for page in cards:
        first = ["dark", "gate-20", "gate-21", "gate-29", "gate-10"]
        assert page.locator("a.row .name").all_text_contents()[:5] == first
        assert page.locator("a.row:has(.failed)").count() == 1
        expect(row(page, "gate-10").locator(".notes")).to_be_empty()
        assert row(page, "gate-21").locator(".notes").evaluate(IS_WHOLE)
        assert page.evaluate(CONTRAST)[0] >= 4.5

    assert not fleet.deploy("8", GATES, "100%").result().failure
    newest_rollout(cards, "succeeded", "20 of 20 active")
    for page in cards:
        expect(page.locator("a.row:has(.failed)")).to_have_count(0)


def test_a_rollout_with_nothing_to_take_back_has_failed_and_counts_all_it_chose(fleet, cards):
    assert fleet.deploy("9", GATES[10:13], "1,100%", gate_20="rejected").result().failure
    newest_rollout(cards, "failed", "0 of 3 active", "2 skipped", "gate-20 rejected: it is blind")
    all_show(cards, in_row("gate-20", ".notes"), re.compile("^hot.*; Update rejected[^;]*$"))
    for page in cards:
        page.click("#rollouts .share >> nth=0")
        expect(page.locator("a.row .name")).to_have_text(GATES[10:13])


def test_a_running_rollout_shows_its_stage_and_one_whose_command_died_does_not_run(fleet, cards):
    rollout = fleet.deploy("10", GATES[:4], "1,2,100%", gate_11="probation")
    newest_rollout(cards, "running", "1 of 4 active · stage 2 of 3", "1 probation", "2 pending")
    record = fleet.broker.listen().wait("edge/rollouts/+", lambda r: r["state"] == "running")
    state = fleet.broker.listen().wait("edge/gate-11/model/state")
    fleet.boards.say("gate-11", "model/state", state | {"state": "active"})
    assert not rollout.result().failure
    old = {"ts": timestamp(time.time() - 600), "started": timestamp(time.time())}
    fleet.boards.say("rollouts", "0", record | old)
    newest_rollout(cards, "interrupted", "10 min ago")


def test_an_offline_device_says_how_it_went_and_keeps_its_last_problem(fleet, pages):
    fleet.boards.add("dark", state="offline")  # A will has no time.
    fleet.boards.add("yard-1", state="offline", ts=timestamp(time.time()))
    all_show(pages, in_row("yard-1", ".notes"), "It was stopped")
    all_show(pages, in_row("dark", ".notes"), re.compile("It vanished.*door: the picture is black"))
    for page in pages:
        assert row(page, "dark").locator(".notes").evaluate(IS_WHOLE)


def test_an_outage_is_put_in_words_and_an_empty_list_still_has_its_message(fleet, pages):
    fleet.broker.stop()
    all_show(pages, "#banner", re.compile(r"\d: Connection refused\. Trying again"))
    for page in pages:
        page.fill("#search", "no such thing")
    all_show(pages, "#nothing", "No device matches")
    fleet.broker.start()
