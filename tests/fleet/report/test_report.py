"""Periods follow the time zone, gaps are never zeros, and labels stay text."""

import csv
import io
import json
import tracemalloc
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agent.errors import SettingsError
from agent.fleet.report import formats
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.periods import Periods, runs
from agent.fleet.report.rows import Report

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2026, 10, 27, 10, 30, tzinfo=BERLIN).timestamp()
HOUR = 3600
PERIODS = Periods.parse("5h", None, "1h", BERLIN, NOW)


@pytest.mark.parametrize(
    ("since", "until", "every", "first", "lengths"),
    [
        ("3d", None, "day", "2026-10-24T00:00:00+02:00", [(24, 1), (25, 1), (24, 2)]),
        ("2026-10-25", "2026-10-26", "1h", "2026-10-25T00:00:00+02:00", [(1, 25)]),
        ("7d", None, "1w", "2026-10-19T00:00:00+02:00", [(169, 1), (168, 1)]),
        ("2026-10-27T08:10Z", "2031-01-01", "1h", "2026-10-27T09:00:00+01:00", [(1, 2)]),
    ],
)
def test_periods_follow_daylight_saving(since, until, every, first, lengths):
    periods = Periods.parse(since, until, every, BERLIN, NOW)
    assert periods.local_times()[0] == first
    assert runs(periods.bounds) == [(hours * HOUR, count) for hours, count in lengths]


@pytest.mark.parametrize(
    ("zone", "day", "every", "hours"),
    [
        ("Europe/Berlin", "2025-03-30", "6h", [0, 6, 12, 18]),
        ("Europe/Berlin", "2025-10-26", "6h", [0, 6, 12, 18]),
        ("Europe/Berlin", "2025-03-30", "2h", [0, *range(4, 24, 2)]),
        ("Europe/Berlin", "2025-10-26", "2h", range(0, 24, 2)),
        ("America/Santiago", "2025-09-07", "12h", [1, 12]),  # it has no midnight
        ("Australia/Lord_Howe", "2025-04-06", "1h", range(24)),  # it moves by half an hour
    ],
)
def test_parts_of_a_day_keep_to_the_wall_clock(zone, day, every, hours):
    periods = Periods.parse(day, f"{day}T23:59", every, ZoneInfo(zone), NOW)
    assert [start[11:16] for start in periods.local_times()[:-1]] == [f"{h:02}:00" for h in hours]


def test_an_hour_may_start_at_half_past():
    periods = Periods.parse("1h", None, "1h", ZoneInfo("Asia/Kolkata"), NOW)
    assert periods.bounds[0] % HOUR == 1800


@pytest.mark.parametrize(
    ("since", "every"), [("soon", "1h"), ("2040-01-01", "1h"), ("1d", "7h"), ("999999w", "1s")]
)
def test_a_bad_time_names_its_flag(since, every):
    with pytest.raises(SettingsError, match=r"--since|--every"):
        Periods.parse(since, None, every, BERLIN, NOW)


def history(label="person", **facts):
    def summary(period, observed, crossed, **more):
        lines = {"exit": {"in": crossed, "out": {}}}
        figures = {"observed": observed, "lines": lines, "zones": {}}
        return {"period": period, "source": "door", **figures, **more}

    summaries = [
        summary(0, 3600, {label: 12}),
        summary(1, 3600, {}, clock_synced=False),
        summary(2, 0, {}, unobserved={"source_black": 1, "source_down": 2500}),
        summary(4, 3600, {}, observed_by={"lines.exit": 0}),
        summary(5, 900, {label: 1}, hours_ignored=["lines.exit"]),
    ]
    found = DeviceHistory("a", **facts)
    for each in summaries:
        found.add(each)
    return found


def rows(label="person"):
    return Report(PERIODS, [history(label), DeviceHistory("b", unanswered="it is offline")])


def written(write, rows):
    write(rows, out := io.StringIO(newline=""))
    return out.getvalue()


def test_nobody_is_a_zero_and_a_gap_is_not():
    printed = json.loads(written(formats.write_json, rows()))
    assert [(row["observed_share"], row["in"], row["note"]) for row in printed] == [
        (1, 12, None),
        (1, 0, "the clock was not set"),
        (
            0,
            None,
            "gap: nothing was observed (source_down 2500 s, not running 1099 s)",
        ),
        (0, None, "gap: nothing was recorded"),
        (0, None, "gap: the rule was not active"),
        (0.5, 1, "`active` hours were ignored while the clock was not set"),  # of half an hour
        (None, None, "no answer: it is offline"),
    ]
    _, first, _, gap, *_ = (line.split() for line in formats.table(rows()))
    assert first[4:9] == ["2026-10-27", "05:00", "100%", "12", "0"]
    assert gap[6:9] == ["0%", "-", "-"]


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("007", "'007"),
        ("\t@x", "' @x"),
        ("March 1", "'March 1"),
        ("dec-07", "'dec-07"),
        ("market-07", "market-07"),
        ('Käse, "alt"', 'Käse, "alt"'),
    ],
)
def test_a_label_stays_text_in_a_spreadsheet(label, cell):
    text = written(formats.write_csv, rows(label)).encode().decode("utf-8-sig")
    first, _, gap, *_ = csv.DictReader(io.StringIO(text, newline=""))
    assert (first["device"], first["label"], first["in"], gap["in"]) == ("a", cell, "12", "")
    assert (first["start"], first["utc_offset"]) == ("2026-10-27 05:00:00", "UTC+01:00")


def test_a_lost_history_is_named_in_the_periods_that_it_touches():
    def report(until):
        return Report(PERIODS, [history(lost={"cause": "replaced", "until": until})])

    touched = report(PERIODS.bounds[4])
    assert ["was replaced" in row.note for row in touched] == [True] * 5 + [False]
    assert not touched.is_whole and "before 2026-10-27T10:00" in touched.notes()[0]
    earlier = report(PERIODS.bounds[0] - 900)
    assert earlier.is_whole and not earlier.notes()


def test_rows_are_written_as_they_are_made():
    class Counter:
        written = 0

        def write(self, text):
            self.written += len(text)

    found, out = DeviceHistory("a"), Counter()
    found.add({"period": 0, "source": "door", "lines": {f"l{n}": {} for n in range(40)}})
    report = Report(Periods.parse("7d", None, "1h", BERLIN, NOW), [found])
    tracemalloc.start()
    formats.write_csv(report, out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < out.written / 2
