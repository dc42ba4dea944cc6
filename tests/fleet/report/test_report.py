"""Periods follow the time zone, gaps are never zeros, and labels stay text."""

import csv
import io
import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agent.errors import SettingsError
from agent.fleet.report import formats
from agent.fleet.report.periods import Periods
from agent.fleet.report.rows import RowMaker

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2026, 10, 27, 10, 30, tzinfo=BERLIN).timestamp()
HOUR = 3600


@pytest.mark.parametrize(
    ("since", "until", "every", "first", "runs"),
    [
        ("3d", None, "day", "2026-10-24T00:00:00+02:00", [(24, 1), (25, 1), (24, 2)]),
        ("2026-10-25", "2026-10-26", "1h", "2026-10-25T00:00:00+02:00", [(1, 25)]),
        ("7d", None, "1w", "2026-10-19T00:00:00+02:00", [(169, 1), (168, 1)]),
        ("2026-10-27T08:10Z", "2031-01-01", "1h", "2026-10-27T09:00:00+01:00", [(1, 2)]),
    ],
)
def test_periods_follow_daylight_saving(since, until, every, first, runs):
    periods = Periods.parse(since, until, every, BERLIN, NOW)
    assert periods.local_times()[0] == first
    assert periods.runs() == [(hours * HOUR, count) for hours, count in runs]


def test_an_hour_may_start_at_half_past():
    periods = Periods.parse("1h", None, "1h", ZoneInfo("Asia/Kolkata"), NOW)
    assert periods.bounds[0] % HOUR == 1800


@pytest.mark.parametrize(
    ("since", "every"), [("soon", "1h"), ("2040-01-01", "1h"), ("1d", "7h"), ("999999w", "1s")]
)
def test_a_bad_time_names_its_flag(since, every):
    with pytest.raises(SettingsError, match=r"--since|--every"):
        Periods.parse(since, None, every, BERLIN, NOW)


def rows(label="person"):
    def summary(period, observed, crossed, **more):
        lines = {"exit": {"in": crossed, "out": {}}}
        figures = {"observed": observed, "lines": lines, "zones": {}}
        return {"period": period, "source": "door", **figures, **more}

    summaries = [
        summary(0, 3600, {label: 12}),
        summary(1, 3600, {}, clock_synced=False),
        summary(2, 0, {}),
        summary(4, 3600, {}, observed_by={"lines.exit": 0}),
        summary(5, 900, {label: 1}),
    ]
    maker = RowMaker(Periods.parse("5h", None, "1h", BERLIN, NOW))
    return [*maker.rows("a", summaries), maker.unanswered("b", "it is offline")]


def written(write, rows):
    write(rows, out := io.StringIO(newline=""))
    return out.getvalue()


def test_nobody_is_a_zero_and_a_gap_is_not():
    printed = json.loads(written(formats.write_json, rows()))
    assert [(row["observed_share"], row["in"], row["note"]) for row in printed] == [
        (1, 12, None),
        (1, 0, "the clock was not set"),
        (0, None, "gap: nothing was observed"),
        (0, None, "gap: nothing was recorded"),
        (0, None, "gap: the rule was not active"),
        (0.5, 1, None),  # of the half hour that has passed
        (None, None, "no answer: it is offline"),
    ]
    _, first, _, gap, *_ = (line.split() for line in formats.table(rows()))
    assert first[4:9] == ["2026-10-27", "05:00", "100%", "12", "0"]
    assert gap[6:9] == ["0%", "-", "-"]


@pytest.mark.parametrize(
    ("label", "cell"),
    [("=1+1", "'=1+1"), ("007", "'007"), ("\t@x", "' @x"), ('Käse, "alt"', 'Käse, "alt"')],
)
def test_a_label_stays_text_in_a_spreadsheet(label, cell):
    text = written(formats.write_csv, rows(label)).encode().decode("utf-8-sig")
    first, _, gap, *_ = csv.DictReader(io.StringIO(text, newline=""))
    assert (first["device"], first["label"], first["in"], gap["in"]) == ("a", cell, "12", "")
    assert (first["start"], first["utc_offset"]) == ("2026-10-27 05:00:00", "UTC+01:00")
