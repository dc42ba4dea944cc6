"""Devices are asked in requests that they can take, and only for what the database lacks."""

from types import SimpleNamespace

import pytest
from pydantic_core import to_json

from agent.config.hours import Hours
from agent.fleet.devices import Device
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import Changes, Database
from agent.fleet.report.periods import DAY, HOUR, Periods
from agent.protocol import messages
from agent.supervisor.summaries.figures import Figures
from agent.supervisor.summaries.history import Dating, History
from agent.supervisor.summaries.query import read_query
from agent.supervisor.summaries.recorder import Interval
from tests.fleet.report.test_database import BERLIN, Fleet, at, summary

NOW = at("28T00:00")


def watcher_of(history, unsent=()):
    """It knows one device, `a`, which answers from this history."""

    async def pages(name, command, **request):
        assert len(messages.encode(request)) < messages.MAX_COMMAND_BYTES - 100
        query = read_query(request)
        with query.select(history, [], unsent, Dating("", 0, HOUR)) as (entries, _):
            yield {"items": [item for _, item in query.answer(entries)]}

    return SimpleNamespace(devices={"a": Device("a")}, requests=SimpleNamespace(pages=pages))


@pytest.mark.parametrize("stored_hours", [0, 11])
async def test_a_year_of_opening_hours_counts_each_crossing_once(tmp_path, stored_hours):
    starts, history = range(NOW - 2 * DAY, NOW, HOUR), History(tmp_path / "summaries.db")
    figures = Figures(HOUR, {"lines.front": HOUR, "in/front/person": 1})
    history.add([Interval(str(n), n, n + HOUR, {"door": figures}) for n in starts], DAY, None)
    database = Database(tmp_path / "fleet.db", writes=True)
    database.write(Changes(heard=[summary("a", n, (1, 0)) for n in starts[:stored_hours]]))
    periods = Periods.parse("365d", None, "1d", BERLIN, NOW, Hours("09:00-12:00,14:00-18:00"))
    rows = list(await Archive(watcher_of(history), database).report(periods))
    assert [(row.observed_share, row.crossed_in) for row in rows[-3:]] == [
        (0, None),
        (1, 7),
        (1, 7),
    ]


async def test_a_summary_that_waits_on_a_suspected_fault_is_asked_for(tmp_path):
    starts, history = range(NOW - 3 * HOUR, NOW, HOUR), History(tmp_path / "summaries.db")
    figures = Figures(HOUR, {"lines.front": HOUR, "in/front/person": 1})
    intervals = [Interval(str(n), n, n + HOUR, {"back": figures, "door": figures}) for n in starts]
    heard = [summary("a", n, (1, 0)) for n in starts[:2]]
    heard.append(summary("a", starts[0], (1, 0), source="back", id="back"))
    (database := Database(tmp_path / "fleet.db", writes=True)).write(Changes(heard=heard))
    archive = Archive(watcher_of(history, intervals), database)
    rows = await archive.report(Periods.parse("3h", None, "1h", BERLIN, NOW))
    assert [(row.observed_share, row.crossed_in) for row in rows] == [(1, 1)] * 6


def test_a_move_that_collect_has_yet_to_hear_of_is_dated_by_the_status(tmp_path):
    (fleet := Fleet(tmp_path / "fleet.db")).add("a")
    fleet.count("a", "25T10:00", 5, 5)
    fleet.count("a", "26T09:00", 7, 7)
    watcher = watcher_of(History(tmp_path / "summaries.db"))
    site = fleet.database.stays()["a"][0].device.site | {"name": "Ulm"}
    status = to_json({"state": "online", "site": site, "ts": messages.timestamp(at("26T09:07"))})
    watcher.devices["a"].take("status", status)
    watcher.devices["a"].note_time("status", status)
    fleet.archive = Archive(watcher, fleet.database)
    visitors = [(row.site, row.crossed_in) for row in fleet.report()]
    assert visitors == [("Köln", 5), ("Köln", 0), ("Ulm", None), ("Ulm", 7)]
