"""The page shows how many are inside each site, with its name as text."""

import time

import pytest
from playwright.sync_api import expect

from agent.fleet.report.database import Changes, Database
from tests.fleet.report.test_database import summary

pytestmark = pytest.mark.operator
NAME = "<b>Köln</b>, Hohe Straße"


def test_occupancy_is_live_and_an_offline_board_has_a_history(pages, serve, boards, tmp_path):
    now, database = int(time.time()), Database(tmp_path / "fleet.db", writes=True)
    site = {"name": NAME, "timezone": "UTC", "entrances": {"door": {"front": "out"}}}
    site["empty_at"] = time.strftime("%H:%M", time.gmtime(now - 6 * 3600))
    boards.add("a", state="offline", site=site)
    boards.add("elsewhere")
    database.write(Changes(heard=[summary("a", now - 3 * 3600, (2, 9))]))
    _, address = serve("--db", database.file, "--site", NAME)
    for page in pages:
        page.goto(address)
        expect(page.locator("#occupancy")).to_contain_text(f"{NAME}7 person9 in, 2 out")
        expect(page.locator("#occupancy")).to_contain_text("door/front was observed for 16%")
        expect(page.locator("#rows a")).to_have_count(1)
    database.write(Changes(heard=[summary("a", now - 2 * 3600, (3, 0))]))
    expect(page.locator("#occupancy .inside")).to_have_text("4 person")
    page.click("#rows a")
    expect(page.locator("#facts")).to_contain_text(NAME)
    expect(page.locator("#charts .legend")).to_contain_text("5 in")
