"""A shop's manager finds today's figures, and each hour and day, in the site's own time."""

import csv
import re
import time
from datetime import date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from agent.fleet.report.database import Changes, Database
from tests.fleet.boards import Boards
from tests.fleet.dashboard.pages import all_show, visit
from tests.fleet.report.test_database import summary
from tests.fleet.serving import dashboard
from tests.support.broker import Broker

pytestmark = pytest.mark.operator
NAME = "<b>Köln</b>, Hohe Straße/1"
HOUR = 3600


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """It is past noon there, whenever this runs. Its board is offline, so the database answers."""
    broker = Broker(tmp_path_factory.mktemp("broker"))
    broker.start()
    zone = f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"
    now = datetime.now(ZoneInfo(zone))
    midnight = int(now.replace(hour=0, minute=0, second=0, microsecond=0).timestamp())
    site = {"name": NAME, "timezone": zone, "empty_at": "04:00"}
    site["entrances"] = {"door": {"front": "in"}}
    boards, database = Boards(broker), Database(broker.folder / "fleet.db", writes=True)
    boards.add("a", state="offline", site=site, address="10.0.0.7")
    boards.add("b", state="offline", site=site | {"name": "Berlin", "timezone": "Europe/Berlin"})
    crossed = {-14: (30, 30), 9: (9, 2), 10: (4, 1)}
    heard = [summary("a", midnight + n * HOUR, crossed.get(n, (0, 0))) for n in range(-24, 11)]
    repeated = int(datetime.fromisoformat("2024-10-27T02:00+02:00").timestamp())
    heard += [summary("b", repeated, (5, 5)), summary("b", repeated + HOUR, (6, 6))]
    database.write(Changes(heard=heard))
    try:
        with dashboard(broker.url, broker.folder, "--db", database.file) as (_, url):
            yield SimpleNamespace(url=url, database=database, midnight=midnight, today=now.date())
    finally:
        broker.close()


def cells(page, table, heading):
    return page.locator(f"#{table} tr", has=page.get_by_text(heading, exact=True)).locator("td")


def test_the_sites_come_first_and_lead_to_their_hours_and_days(shared_pages, shop):
    visit(shared_pages, shop.url)
    yesterday = shop.today - timedelta(1)
    for page in shared_pages:
        card = page.locator(".site", has_text=NAME)
        expect(card).to_contain_text(re.compile(r"13visitors today10inside now[89]\d%time"))
        expect(page.locator(".site", has_text="Berlin")).to_contain_text("\N{EN DASH}visitors")
        card.click()
        expect(page.locator("#site-name")).to_have_text(NAME)
        expect(cells(page, "hours", "09:00")).to_have_text(["9", "", "2", "7", "100%"])
        expect(cells(page, "hours", "11:00").nth(1)).to_have_text("not observed")
        page.click("#days a >> nth=1")
        expect(page.locator("#site-day")).to_have_value(str(yesterday))
        expect(cells(page, "hours", "10:00").first).to_have_text("30")
        with page.expect_download() as download:
            page.click("#hours-csv")
        with download.value.path().open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        assert (len(rows), rows[10]["start"], rows[10]["in"]) == (24, f"{yesterday} 10:00:00", "30")
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        page.click("#site-boards")
        expect(page.locator("a.row .name")).to_have_text(["a"])
        page.click("#rows a")
        expect(page.locator("#facts")).to_contain_text(NAME)
        expect(page.locator("#facts")).to_contain_text("Address 10.0.0.7")
        page.click("[data-every=day]")
        expect(page.locator("#charts")).to_contain_text("43 in")


def test_the_figures_follow_the_counts(shared_pages, shop):
    visit(shared_pages, f"{shop.url}#/sites")
    all_show(shared_pages, ".site .inside >> nth=0", "10")
    shop.database.write(Changes(heard=[summary("a", shop.midnight + 11 * HOUR, (0, 6))]))
    all_show(shared_pages, ".site .inside >> nth=0", "4")


def test_an_old_day_on_which_the_clocks_went_back_has_both_hours(shared_pages, shop):
    visit(shared_pages, f"{shop.url}#/site/Berlin")
    for page in shared_pages:
        page.fill("#site-day", str(date(2024, 10, 27)))
        expect(cells(page, "hours", "02:00 (+02:00)").first).to_have_text("5")
        expect(cells(page, "hours", "02:00 (+01:00)").first).to_have_text("6")
        expect(cells(page, "days", "Sun 27 Oct").first).to_have_text("11")
        expect(page.locator("#hours tr")).to_have_count(25)
        expect(page.locator("#site-zone")).to_contain_text("Europe/Berlin")


def test_a_wrong_address_gets_words(shared_pages, shop):
    visit(shared_pages, f"{shop.url}#/site/Berlin/2024-99-99")
    all_show(shared_pages, "#hours-title", "Today")
    visit(shared_pages, f"{shop.url}#/site/Atlantis")
    all_show(shared_pages, "#site-note", "No such site")
