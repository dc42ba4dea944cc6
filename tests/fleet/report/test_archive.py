"""Devices are asked in requests that they can take, and only for what the database lacks."""

from types import SimpleNamespace

import pytest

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
from tests.fleet.report.test_database import BERLIN, at, summary

NOW = at("28T00:00")


@pytest.mark.parametrize("stored_hours", [0, 11])
async def test_a_year_of_opening_hours_counts_each_crossing_once(tmp_path, stored_hours):
    starts, history = range(NOW - 2 * DAY, NOW, HOUR), History(tmp_path / "summaries.db")
    figures = Figures(HOUR, {"lines.front": HOUR, "in/front/person": 1})
    history.add([Interval(str(n), n, n + HOUR, {"door": figures}) for n in starts], DAY, None)
    database = Database(tmp_path / "fleet.db", writes=True)
    database.write(Changes(heard=[summary("a", n, (1, 0)) for n in starts[:stored_hours]]))

    async def pages(name, command, **request):
        assert len(messages.encode(request)) < messages.MAX_COMMAND_BYTES - 100
        query = read_query(request)
        with query.select(history, [], [], Dating("", 0, HOUR)) as (entries, _):
            yield {"items": [item for _, item in query.answer(entries)]}

    watcher = SimpleNamespace(devices={"a": Device("a")}, requests=SimpleNamespace(pages=pages))
    periods = Periods.parse("365d", None, "1d", BERLIN, NOW, Hours("09:00-12:00,14:00-18:00"))
    rows = list(await Archive(watcher, database).report(periods))
    assert [(row.observed_share, row.crossed_in) for row in rows[-3:]] == [
        (0, None),
        (1, 7),
        (1, 7),
    ]
