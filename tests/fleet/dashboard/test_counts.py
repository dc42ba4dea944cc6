"""A device's counts can be read for any hour, by label, in its site's time zone."""

import contextlib
import csv
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from agent.fleet.report.database import Changes
from tests.fleet.boards import Boards
from tests.fleet.dashboard.conftest import opened
from tests.fleet.dashboard.pages import DESKTOP, PHONE
from tests.fleet.report.test_database import Fleet, at, summary
from tests.fleet.serving import dashboard
from tests.support.broker import Broker

pytestmark = pytest.mark.operator

SITE = {"name": "Köln", "empty_at": "04:00", "entrances": {"door": {"front": "in"}}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The clocks went back on 26 October 2025, and each 02:00 had its own visitors."""
    folder = tmp_path_factory.mktemp("shop")
    fleet = Fleet(folder / "fleet.db")
    fleet.add("a")
    fleet.count("a", "26T02:00", 3, 1)
    both = {"front": {"in": {"person": 14, "bus": 6}, "out": {"person": 2}}}
    fleet.database.write(Changes(fetched=[summary("a", at("26T02:00") + 3600, lines=both)]))
    with contextlib.ExitStack() as stack:
        broker = Broker(folder)
        broker.start()
        stack.callback(broker.close)
        boards = Boards(broker)
        boards.add("a", state="offline", site=SITE | {"timezone": "Europe/Berlin"})
        _, url = stack.enter_context(dashboard(broker.url, folder, "--db", folder / "fleet.db"))
        yield SimpleNamespace(url=url, fleet=fleet, boards=boards)


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desk", "phone"])
def page(browser, request, shop):
    """The browser names its zone as Chromium does, by a name that some systems lack."""
    with opened(browser, request.param | {"timezone_id": "Asia/Calcutta"}) as page:
        page.goto(f"{shop.url}#/device/a")
        expect(page.locator("#history-zone")).to_contain_text("Europe/Berlin, the site's")
        yield page


def choose(page, first, last):
    page.fill("#first-day", first)
    page.fill("#last-day", last)


def test_each_hour_of_a_day_with_25_is_reached_by_touch_and_by_key(page):
    choose(page, "2025-10-26", "2025-10-26")
    expect(page.locator(".period")).to_have_count(25)
    expect(page.locator("figcaption button")).to_have_text(
        ["person 17 in, 3 out", "bus 6 in, 0 out"]
    )
    readout = page.locator(".readout b")
    page.locator(".period").nth(2).click()
    expect(readout).to_have_text(
        "Sun 26 Oct, 02:00 (UTC+02:00): person 3 in, 1 out · bus 0 in, 0 out"
    )
    page.get_by_role("slider").press("ArrowRight")
    second = "Sun 26 Oct, 02:00 (UTC+01:00): person 14 in, 2 out · bus 6 in, 0 out"
    expect(readout).to_have_text(second)
    page.keyboard.press("ArrowRight")
    expect(readout).to_contain_text("03:00\N{EN DASH}04:00")
    page.get_by_label("The hour before").click()

    page.get_by_role("button", name="bus 6 in").click()
    assert page.locator(".period i.in").nth(2).evaluate("(bar) => bar.offsetHeight") == 0
    with page.expect_response("**/counts?*"):  # A page that is resized asks again if it is due.
        page.evaluate("""() => {
            const now = Date.now;
            import("./clock.js").then(({ setClock }) => {
                setClock(now() / 1000 + 61);
                dispatchEvent(new Event("resize"));
            });
        }""")
    expect(readout).to_have_text(second)


def test_the_csv_has_the_chosen_days_and_a_day_opens_as_its_hours(page):
    page.click("[data-every=day]")
    expect(page.locator("#first-day")).not_to_have_value(page.input_value("#last-day"))
    choose(page, "2025-10-23", "2025-10-27")
    expect(page.locator(".period")).to_have_count(5)
    expect(page.locator(".period").first).to_have_attribute("title", "Thu 23 Oct: not observed")
    page.locator(".period").nth(3).click()
    page.click("[data-every=hour]")
    expect(page.locator(".period")).to_have_count(25)
    with page.expect_download() as download:
        page.click("#csv")
    assert download.value.suggested_filename == "a-by-hour-2025-10-26-to-2025-10-26.csv"
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    people = [(row["utc_offset"], row["in"]) for row in rows if row["label"] == "person"]
    assert len(people) == 25 and people[2:4] == [("UTC+02:00", "3"), ("UTC+01:00", "14")]

    page.click("#earlier")
    expect(page.locator(".period")).to_have_count(24)
    page.fill("#first-day", "2025-01-01")
    expect(page.locator("#history-note")).to_contain_text("Choose from 1 to 31 days")


def test_a_zone_that_this_machine_lacks_is_named_and_breaks_nothing(page, shop):
    shop.fleet.add("b")
    shop.boards.add("b", state="offline", site=SITE | {"timezone": "Europe/Atlantis"})
    page.goto(f"{shop.url}#/device/b")
    expect(page.locator("#history-zone")).to_contain_text("does not know Europe/Atlantis")
    choose(page, "2025-10-25", "2025-10-25")
    expect(page.locator(".period")).to_have_count(24)


def test_a_device_with_no_summaries_says_how_to_get_them(browser, serve, daemon):
    daemon.start().status()
    with opened(browser, DESKTOP) as page:
        page.goto(f"{serve()[1]}#/device/d1")
        expect(page.locator("#history-note")).to_contain_text("draw a zone or a line")
        page.click("#log summary")
        expect(page.locator("#log-note")).to_contain_text("updates.logs")
