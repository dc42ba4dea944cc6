"""Zones and lines are drawn on the page and applied, and what they count comes back as bars."""

import csv
import json
import os
import re
import subprocess

import pytest
import yaml
from playwright.sync_api import expect

from agent.signing.minisign import SecretKey
from tests.fleet.dashboard.pages import all_show, visit
from tests.support.daemon import COMMAND
from tests.support.walks import walking

pytestmark = pytest.mark.operator

# Found and measured in one step, since a chart is replaced whenever new counts are read.
TALLEST_BAR = """(selector) =>
    Math.max(...[...document.querySelectorAll(selector)].map((bar) => bar.offsetHeight))"""


@pytest.fixture
def key(tmp_path):
    secret = SecretKey.generate()
    secret.write(tmp_path / "fleet.key")
    secret.public.write(tmp_path / "fleet.pub")
    return tmp_path / "fleet.key"


@pytest.fixture
def device(daemon, key):
    """A red cell walks from left to right every eight seconds."""
    gate = {"points": [[0.75, 0], [0.75, 1]], "classes": ["red"]}
    source = walking(daemon.folder, pace=True, loop=True, snapshots="request")
    updates = {"trusted_keys": [str(key.with_suffix(".pub"))], "settings": True, "probation": 1}
    sources = {"cam": source | {"lines": {"gate": gate}}}
    daemon.configure(sources=sources, updates=updates, summaries={"every": 2})
    daemon.start().status()
    return daemon


def start_editing(page, url):
    page.goto(url)
    page.click("a.row")
    expect(page.locator("#frame")).to_contain_text("64")
    page.click("#edit")


def at(page, x, y):
    """Where that part of the frame is on the screen."""
    page.locator("#handles").scroll_into_view_if_needed()
    box = page.locator("#handles").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def add(page, kind):
    page.click(f"#add-{kind}")
    expect(page.locator("#handles.placing")).to_be_visible()


def apply(page):
    page.click("#apply")
    expect(page.locator("#verdict")).to_contain_text("Applied.")


def shapes(device):
    return device.ask("watch")["watching"]["cam"]


def near(points):
    return [pytest.approx(point, abs=0.015) for point in points]


def test_a_line_is_drawn_and_applied_and_the_next_crossing_is_counted(pages, serve, device, key):
    desktop, phone = pages
    url = serve("--key", key)[1]
    start_editing(desktop, url)
    assert "apply=" not in desktop.url
    add(desktop, "lines")
    desktop.mouse.move(*at(desktop, 0.4, 0.9))
    desktop.mouse.down()
    desktop.mouse.move(*at(desktop, 0.4, 0.1), steps=4)
    desktop.mouse.up()
    desktop.fill(".shape input", "mouse")
    apply(desktop)
    assert shapes(device)["lines"]["mouse"] == near([[0.4, 0.9], [0.4, 0.1]])
    assert desktop.context.cookies() == []

    start_editing(phone, url)
    add(phone, "lines")
    for y in (0.1, 0.9):
        phone.touchscreen.tap(*at(phone, 0.55, y))
    phone.fill(".shape input", "touch")
    add(phone, "zones")
    corners = [[0.1, 0.1], [0.9, 0.2], [0.5, 0.9]]
    for corner in [*corners, corners[0]]:
        phone.touchscreen.tap(*at(phone, *corner))
    apply(phone)
    assert shapes(device)["zones"]["zone1"] == near(corners)

    for name, way in (("mouse", "in"), ("touch", "out")):
        crossing = device.wait("events/cam", lambda event, name=name: event["name"] == name)
        assert crossing["direction"] == way
        all_show(pages, "#counts", re.compile(rf"{name}(0 in)?[1-9]\d* {way}"))


def test_the_keyboard_edits_and_the_command_does_the_same(page, serve, device, key):
    start_editing(page, serve()[1])
    page.get_by_label("gate, point 1").focus()
    for press in ("Shift+ArrowLeft", "ArrowDown", "Tab", "ArrowRight"):
        page.keyboard.press(press)
    page.get_by_text("Swap in and out").press("Enter")
    page.locator(".shape", has_text="hall").get_by_text("Remove").press("Enter")
    page.press("#add-zones", "Enter")
    expect(page.get_by_label("zone1, point 1")).to_be_focused()
    for press in ("ArrowUp", "Tab", "Enter"):
        page.keyboard.press(press)
    expect(page.get_by_label("zone1, point 2")).to_be_focused()
    page.fill(".shape input", "no such")
    expect(page.locator("#hint")).to_contain_text("A name is")
    page.fill(".shape input", "no")

    gate = [[0.76, 1], [0.65, 0.01]]
    zone = [[0.35, 0.34], [0.5, 0.345], [0.65, 0.35], [0.65, 0.65], [0.35, 0.65]]
    expect(page.locator("#yaml")).to_contain_text('"no"')
    assert yaml.safe_load(page.inner_text("#yaml"))["sources"]["cam"] == {
        "zones": {"hall": None, "no": {"polygon": zone}},
        "lines": {"gate": {"points": gate}},
    }
    expect(page.locator("#apply")).to_be_hidden()
    expect(page.locator("#verdict")).to_contain_text("read-only")

    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    subprocess.run(page.inner_text("#command"), shell=True, cwd=key.parent, env=path, check=True)
    assert shapes(device) == {"zones": {"no": zone}, "lines": {"gate": gate}, "snapshots": True}
    settings = {".".join(item["key"]): item["value"] for item in device.ask("config")["items"]}
    assert settings["sources.cam.lines.gate.classes"] == ["red"]


def test_no_token_and_no_other_site_can_apply_and_a_refusal_shows(page, serve, device, key):
    stranger = key.with_name("stranger.key")
    SecretKey.generate().write(stranger)
    url, token = serve("--key", stranger)[1].split("#apply=")
    start_editing(page, url)
    add(page, "lines")
    page.click("#apply")
    expect(page.locator("#verdict")).to_contain_text("needs the token")

    other = page.context.browser.new_page()
    other.route("http://localhost:1/", lambda route: route.fulfill(body="another site"))
    other.goto("http://localhost:1/")
    body = json.dumps({"device": "d1", "source": "cam", "lines": {"gate": None}})
    attempt = "([url, options]) => fetch(url, options).then((got) => got.status, () => 0)"
    for mode in ("cors", "no-cors"):
        options = {"method": "POST", "mode": mode, "body": body}
        options["headers"] = {"X-Apply-Token": token}
        assert other.evaluate(attempt, [f"{url}shapes", options]) == 0
    other.close()
    assert not device.messages("settings/desired")

    page.fill("#apply-token", token)
    page.click("#apply")
    expect(page.locator("#verdict")).to_contain_text("Refused")
    expect(page.locator("#verdict")).to_contain_text("unknown key")


def test_counts_come_as_bars_and_as_csv_and_the_log_is_a_click_away(pages, serve, device):
    device.wait("summaries/cam", lambda summary: summary["lines"]["gate"]["out"])
    visit(pages, f"{serve()[1]}#/device/d1")
    for page in pages:
        gate = page.locator(".chart", has_text="gate")
        for button, periods in (("By hour", 48), ("By day", 30)):
            page.get_by_text(button).click()
            expect(gate.locator(".period")).to_have_count(periods)
            expect(gate.locator("figcaption")).to_contain_text(re.compile(r"0 in[1-9]\d* out"))
            first = gate.locator(".period").first
            expect(first).to_have_attribute("aria-label", re.compile(": not observed$"))
            expect(first.locator(".observed")).to_have_css("height", "0px")
            assert page.evaluate(TALLEST_BAR, ".chart i.out") > 50
        with page.expect_download() as download:
            page.click("#csv")
        assert download.value.suggested_filename == "d1-by-day.csv"
        rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        counted = [row["out"] for row in rows if row["name"] == "gate"]
        assert counted[0] == "" and sum(int(number or 0) for number in counted) >= 1

        assert not page.locator("#log-lines li").count()
        page.click("#log summary")
        expect(page.locator("#log-lines")).to_contain_text("serving")


def test_a_device_with_no_summaries_says_how_to_get_them(page, serve, daemon):
    daemon.start().status()
    page.goto(f"{serve()[1]}#/device/d1")
    expect(page.locator("#history-note")).to_contain_text("draw a zone or a line")
    page.click("#log summary")
    expect(page.locator("#log-note")).to_contain_text("updates.logs")
