"""The database gives the rows that the devices would, and sites' rows are true or say why not."""

import asyncio
import io
import json
import random
import sqlite3
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agent.config.hours import Hours
from agent.fleet.collect.collector import stored_summary
from agent.fleet.devices import Scope
from agent.fleet.report import formats, sites
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import Changes, Database, DatabaseError, Place
from agent.fleet.report.merge import merged
from agent.fleet.report.periods import Periods
from agent.protocol.messages import timestamp
from agent.supervisor.summaries.figures import Figures

BERLIN = ZoneInfo("Europe/Berlin")
HOUR = 3600


def at(text):
    return int(datetime.fromisoformat(f"2025-10-{text}").replace(tzinfo=BERLIN).timestamp())


def summary(device, start, crossed=(0, 0), entrance=None, observed=HOUR, **more):
    figures = Figures(observed, {"lines.front": observed})
    for direction, count in zip(("in", "out"), crossed, strict=True):
        event = {"type": "line_cross", "name": "front", "label": "person", "direction": direction}
        for _ in range(count):
            figures.count(event, entrance)
    times = {"start": timestamp(start), "end": timestamp(start + HOUR)}
    message = {"id": str(start), "source": "door", **times, **figures.fields(HOUR), **more}
    return stored_summary(device, json.dumps(message).encode())


class Fleet:
    """Boards that have watched from Friday to Monday, over a change of the clocks."""

    def __init__(self, file, writes=True):
        self.database = Database(file, writes)
        self.archive = Archive(None, self.database)

    def add(self, device, way_in="in", since="24T00:00", until="28T00:00", moved=None, **site):
        usual = {"name": "Köln", "empty_at": "04:00", "timezone": "Europe/Berlin"}
        site = usual | {"entrances": {"door": {"front": way_in}}} | site
        place = Place(None, site, at(moved or since))
        quiet = [summary(device, start) for start in range(at(since), at(until), HOUR)]
        self.database.write(Changes({device: place}, heard=quiet))

    def count(self, device, time, *crossed, **options):
        self.database.write(Changes(fetched=[summary(device, at(time), crossed, **options)]))

    def report(
        self,
        since="2025-10-25",
        until="2025-10-27",
        every="1d",
        hours=None,
        by="site",
        now="28T00:00",
    ):
        def periods_in(zone):
            return Periods.parse(since, until, every, zone, at(now), hours and Hours(hours))

        async def read():
            if by == "device":
                return await self.archive.report(periods_in(BERLIN))
            found = await sites.chosen_sites(self.archive, Scope())
            return await sites.site_report(self.archive, found, periods_in)

        return asyncio.run(read())

    def figures(self, **options):
        return [row[4:9] for row in self.report(**options)]


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path / "fleet.db")
    fleet.add("a")
    fleet.add("b", "out")
    fleet.count("a", "25T10:00", 60, 20)
    fleet.count("b", "25T18:00", 50, 40)
    fleet.count("a", "26T01:00", 0, 25)
    return fleet


def test_entrances_add_up_and_occupancy_starts_again_at_empty_at(fleet):
    assert fleet.figures() == [(100, 70, 30, 1, 0), (0, 25, 0, 1, 5)]
    assert not any(row.note for row in fleet.report())
    night = fleet.figures(since="2025-10-26", until="2025-10-26T05:00", every="1h")
    assert [row[2] for row in night] == [30, 5, 5, 5, 5, 0]  # One hour comes twice.


def test_occupancy_is_never_negative_and_a_large_error_is_flagged(fleet):
    fleet.count("a", "26T01:00", 0, 41)
    *_, last = report = fleet.report(until="2025-10-26T03:59", every="2h")
    assert (last.occupancy, last.left_over) == (0, -11) and "over 10%" in last.note
    assert report.notes()[0].startswith("Köln: over 10%")


def test_a_large_error_is_flagged_although_it_falls_outside_the_opening_hours(fleet):
    fleet.count("a", "26T01:00", 0, 41)  # Saturday ends at 04:00 on Sunday, which has no row.
    report = fleet.report(hours="Mon-Sat 09:00-18:00")
    assert [row.left_over for row in report] == [0]
    assert [note[:14] for note in report.notes()] == ["Köln: over 10%"]


def test_a_list_of_devices_costs_a_site_none_of_its_doors(fleet):
    fleet.add("c", name="Ulm")
    fleet.archive = Archive(None, fleet.database, ["a"])
    assert fleet.figures() == [(100, 70, 30, 1, 0), (0, 25, 0, 1, 5)]
    assert {row.device for row in fleet.report(by="device")} == {"a"}


def test_a_door_that_was_not_observed_is_named(fleet):
    fleet.count("b", "25T10:00", 0, 0, observed=0)
    fleet.count("a", "25T11:00", 0, 0, observed=0)
    fleet.count("b", "25T11:00", 0, 0, observed=0)
    one, both, later = fleet.report("2025-10-25T10:00", "2025-10-25T13:00", "1h")
    assert (one.crossed_in, one.observed, one.note) == (60, 0, "b/door/front was not observed")
    assert (both.crossed_in, both.occupancy) == (None, 40)
    assert later.observed == 1 and "not wholly observed since" in later.note


def test_a_crossing_keeps_the_way_in_that_its_line_had(fleet):
    fleet.count("b", "25T18:00", 40, 50, entrance="in")  # It was drawn the other way round then.
    fleet.count("a", "25T10:00", 60, 20, entrance="in")
    assert fleet.figures()[0][:2] == (100, 70)


def test_opening_hours_leave_out_closed_times_and_days(fleet):
    hours = "Mon-Sat 09:00-12:00,14:00-18:00"
    assert fleet.figures(hours=hours) == [(60, 20, 30, 1, 0)]
    rows = fleet.report(hours=hours, by="device")
    assert [(r.device, r.observed_share, r.crossed_in) for r in rows] == [("a", 1, 60), ("b", 1, 0)]
    assert {row.site for row in rows} == {"Köln"}


def test_a_board_that_takes_over_under_another_id_leaves_no_gap(tmp_path):
    fleet = Fleet(tmp_path / "fleet.db")
    fleet.add("old", until="26T00:00", empty_at="00:00")
    fleet.add("new", since="26T00:00", empty_at="00:00")
    fleet.count("old", "25T10:00", 3, 3)
    assert [row[3] for row in fleet.figures()] == [0, 0]
    fleet.database.write(Changes(retired={"old"}))
    assert fleet.figures() == [(3, 3, 0, 1, 0), (0, 0, 0, 1, 0)]


@pytest.mark.parametrize(
    ("site", "error"),
    [
        ({"timezone": "Europe/London"}, "disagree on `timezone`: b has Europe/Berlin, c has"),
        ({"empty_at": "00:00"}, "disagree on `site.empty_at`"),
        ({"timezone": None}, "c cannot tell its `timezone`"),
    ],
)
def test_boards_that_disagree_cost_only_their_own_site(fleet, site, error):
    fleet.add("c", **site)
    fleet.add("d", name="=Ulm")
    report, text = fleet.report(), io.StringIO()
    assert not report.is_whole and error in report.notes()[0]
    assert [(row.site, row.crossed_in) for row in report] == [("=Ulm", 0)] * 2 + [("Köln", None)]
    formats.write_csv(report, text, formats.BY_SITE)
    assert text.getvalue().splitlines()[1].startswith("'=Ulm,,2025-10-25 00:00:00,")


def test_totals_change_no_row_and_summaries_stay_whole(fleet):
    fleet.count("a", "25T12:00", 1, 0, later={"figure": [1]})
    asked = [{"by": by, "every": every} for by in ("site", "device") for every in ("1w", "6h")]
    before = [list(fleet.report(**options)) for options in asked]
    with closing(sqlite3.connect(fleet.database.file)) as db, db:
        assert db.execute("DELETE FROM totals").rowcount == 24
        query = "SELECT json_extract(figures, '$.later.figure[0]') FROM summaries WHERE start = ?"
        assert (1,) in db.execute(query, [at("25T12:00")]).fetchall()
    assert [list(fleet.report(**options)) for options in asked] == before


def test_routes_and_the_causes_of_gaps_outlast_the_totals(fleet):
    for time, speeds in [("26T01:00", [20, 30, 40]), ("26T12:00", [70])]:  # These straddle 04:00.
        figures = Figures(3000, {"routes.left": 3000}, {"from/left/front": 1})
        figures.miss("source_blocked", 600)
        figures.count({"type": "route_unpaired", "name": "front", "label": "car"})
        for speed in speeds:
            figures.count({"type": "route", "name": "left", "label": "car", "speed": speed})
        stored = summary("a", at(time))._replace(figures=json.dumps(figures.fields(HOUR)))
        fleet.database.write(Changes(fetched=[stored]))
    (row,) = (row for row in fleet.report("2025-10-26", by="device") if row.kind == "route")
    assert row[-5:] == (4, 40, 70, 2, 0.333)
    assert row.note == "not observed: source_blocked 1200 s"


def test_the_desk_adds_up_as_a_device_does():
    chance, whole, published = random.Random(1), Figures(), []
    for _ in range(20):
        figures = Figures(900, {"zones.pit": chance.choice([900, 400]), "lines.gate": 900})
        for _ in range(chance.randrange(3)):
            figures.count({"type": "zone_exit", "name": "pit", "label": "cat", "dwell": 8 * _ + 1})
            figures.count({"type": "line_cross", "name": "gate", "label": "cat", "direction": "in"})
            figures.add("count/pit/cat", 200)
            figures.reach("count/pit/cat", chance.randrange(9))
        figures.miss("frozen", chance.randrange(3))
        whole.merge(figures)
        published.append(figures.fields(900))
    ours, theirs = merged(published), whole.fields(20 * 900)
    assert ours.pop("zones")["pit"]["cat"] == pytest.approx(theirs.pop("zones")["pit"]["cat"], 0.01)
    assert ours == theirs


def test_today_and_yesterday_are_the_same_all_day():
    for now in ("27T00:01", "27T23:59"):
        periods = Periods.parse("yesterday", "Today", "1d", BERLIN, at(now))
        assert periods.bounds == [at("26T00:00"), at("27T00:00")]


def test_format_1_opens_whole(request):
    fleet = Fleet(request.config.rootpath / "tests/fixtures/fleet-1.db", writes=False)
    assert fleet.figures() == [(100, 70, 30, 1, 0), (0, 25, 0, 1, 5)]


@pytest.mark.parametrize("writes", [False, True])
def test_another_file_is_refused_and_left_alone(tmp_path, writes):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE mine (x)")
    (tmp_path / "text.db").write_text("no database" * 100)
    for file in ("other.db", "text.db"):
        before = (tmp_path / file).read_bytes()
        with pytest.raises(DatabaseError, match="not a database"):
            Database(tmp_path / file, writes)
        assert (tmp_path / file).read_bytes() == before


def test_a_board_that_moves_leaves_its_past_at_its_old_site(fleet):
    fleet.add("c", name="Ulm")
    before = list(fleet.report(until="2025-10-28"))
    fleet.add("b", since="28T00:00", until="30T00:00", name="Ulm")
    fleet.add("a", since="28T00:00", until="30T00:00")
    fleet.add("c", since="28T00:00", until="30T00:00", name="Ulm")
    fleet.count("b", "28T10:00", 7, 7)
    assert list(fleet.report(until="2025-10-28")) == before
    after = fleet.report("2025-10-28", "2025-10-29", now="30T00:00")
    assert [(r.site, r.crossed_in, r.observed) for r in after] == [("Köln", 0, 1), ("Ulm", 7, 1)]
    rows = fleet.report("2025-10-27", "2025-10-29", by="device", now="30T00:00")
    own = [(r.site, r.start[8:10], r.crossed_in) for r in rows if r.device == "b"]
    assert own == [("Köln", "27", 0), ("Ulm", "28", 7)]


def test_summaries_that_are_fetched_after_a_move_go_to_the_site_of_their_time(fleet):
    fleet.add("b", since="28T00:00", until="30T00:00", moved="29T09:00", name="Ulm")
    fleet.count("b", "28T10:00", 5, 5)
    fleet.count("b", "29T09:00", 7, 7)
    rows = fleet.report("2025-10-28", "2025-10-30", now="30T00:00")
    assert [(r.site, r.crossed_in) for r in rows] == [
        ("Köln", 5),
        ("Köln", 0),
        ("Ulm", None),
        ("Ulm", 7),
    ]


@pytest.mark.parametrize("entrances", [{}, {"door": {"main": "in"}}, {"hall": {"front": "in"}}])
def test_a_door_that_goes_changes_no_earlier_row(fleet, entrances):
    asked = [{"by": by, "until": "2025-10-28"} for by in ("site", "device")]
    before = [list(fleet.report(**options)) for options in asked]
    for device in "ab":
        fleet.add(device, since="28T00:00", until="29T00:00", entrances=entrances)
    assert [list(fleet.report(**options)) for options in asked] == before
    (row,) = fleet.report("2025-10-28", "2025-10-29", now="30T00:00")
    assert (row.crossed_in, row.observed) == (None, 0) and row.note


@pytest.mark.parametrize(("day", "minutes"), [("2025-03-30", 60), ("2025-10-26", 120)])
def test_opening_hours_follow_the_wall_clock_when_it_skips_or_repeats_their_start(day, minutes):
    periods = Periods.parse(day, f"{day}T23:00", "1d", BERLIN, at("28T00:00"), Hours("02:30-04:00"))
    assert sum(part.end - part.start for part in periods.parts() if part.is_open) == 60 * minutes


def test_the_part_of_a_day_in_which_a_site_had_no_board_is_not_observed(tmp_path):
    (fleet := Fleet(tmp_path / "fleet.db")).add("a", until="25T18:00")
    fleet.add("a", since="25T18:00", name="Ulm")
    rows = list(fleet.report(until="2025-10-26"))
    assert [(row.site, row.observed) for row in rows] == [("Köln", 0.75), ("Ulm", 0.25)]
    assert all("had no entrance" in row.note for row in rows)


def test_a_clock_that_is_behind_takes_nothing_from_an_earlier_site(fleet):
    before = fleet.figures()
    fleet.add("b", since="29T00:00", until="29T00:00", name="Ulm")
    fleet.add("b", since="29T00:00", until="29T00:00", moved="01T00:00", name="Bonn")
    assert fleet.figures() == before
