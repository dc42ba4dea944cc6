"""Whatever bytes the outbox holds, it opens, keeps what can be read, and owns up to the rest."""

import contextlib
import json
import random
import sqlite3
from typing import NamedTuple

import pytest

from agent.supervisor.publishing.outbox import Outbox, QueuedMessage
from agent.supervisor.publishing.outbox_format import MIGRATIONS
from tests.support.outbox import everything

SECTOR, ROWS_IN_A_PAGE = 512, 13
TOTALS = b'{"totals":{"cam":{"mid":{"in":{"car":1234}}}},"visits":{}}'
SENT, EVENTS = 20, [
    QueuedMessage("events/cam", json.dumps({"id": n, "x": "y" * size}).encode())
    for n, size in enumerate([300] * 45 + [6000] + [300] * 4)
]  # fmt: skip
WAITING = EVENTS[SENT:]


def released_format(file):
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.executescript(f"PRAGMA journal_mode=WAL; PRAGMA user_version=1; {MIGRATIONS[0]}")
        database.execute("UPDATE notes SET ledger = ?", [TOTALS])
        query = "INSERT INTO events (source, payload) VALUES ('cam', ?)"
        database.executemany(query, [[event.payload] for event in EVENTS])
        database.execute("DELETE FROM events WHERE number <= ?", [SENT])
    return {file.name: file.read_bytes()}


def present_format(file):
    with contextlib.closing(Outbox(file, 10**6)) as outbox:
        outbox.add(EVENTS, {"totals": TOTALS})
        outbox.remove(range(1, SENT + 1))
    return {file.name: file.read_bytes()}


def after_a_power_cut(file):
    """The events are still in SQLite's log."""
    with contextlib.closing(Outbox(file, 10**6)) as outbox:
        outbox.add(WAITING, {"totals": TOTALS})
        for _ in range(2):
            outbox.remove([], dropped=1)  # each of which writes one page
        return {path.name: path.read_bytes() for path in sorted(file.parent.glob("outbox.db*"))}


class Opened(NamedTuple):
    events: list
    totals: bytes | None
    dropped: int
    repairs: list


def open_with(files, folder):
    for old in folder.iterdir():
        old.unlink()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with contextlib.closing(Outbox(folder / "outbox.db", 10**6)) as outbox:
        totals = outbox.states().get("totals")
        outbox.add([later := QueuedMessage("events/cam", b'{"id":"later"}')], {})
        *events, last = everything(outbox)
        opened = Opened(events, totals, outbox.backlog.dropped, list(outbox.repairs))
    assert last == later and totals in (TOTALS, None)
    assert events == [event for event in EVENTS if event in events], "altered, or out of order"
    assert opened.repairs or (events, totals) == (WAITING, TOTALS), "lost in silence"
    return opened


@pytest.mark.parametrize("make", [released_format, present_format, after_a_power_cut])
def test_one_bad_sector_costs_at_most_its_page(make, tmp_path):
    files, chance, lost_totals = make(tmp_path / "outbox.db"), random.Random(1), 0
    earlier = open_with(files, tmp_path).dropped
    name, good = list(files.items())[-1]
    for at in range(0, len(good), SECTOR):
        junk = chance.choice([bytes(SECTOR), b"\xff" * SECTOR, chance.randbytes(SECTOR)])
        if make is after_a_power_cut and at + SECTOR > len(good) - 2 * 4120:
            break  # damage to the last writes looks like the power cut itself
        opened = open_with(files | {name: good[:at] + junk + good[at + SECTOR :]}, tmp_path)
        missing = sum(event not in opened.events for event in WAITING)
        assert missing <= ROWS_IN_A_PAGE, at
        assert missing <= opened.dropped - earlier or not opened.repairs[0].salvage.is_exact, at
        lost_totals += opened.totals is None
    assert lost_totals <= 3


@pytest.mark.parametrize("make", [released_format, present_format])
def test_a_file_that_is_cut_short_keeps_what_is_left(make, tmp_path):
    good = make(tmp_path / "outbox.db")["outbox.db"]
    lengths = [0, 1, 99, 100, *range(700, len(good), 1300), len(good) - 1]
    kept = [len(open_with({"outbox.db": good[:n]}, tmp_path).events) for n in lengths]
    assert kept == sorted(kept) and kept[-1] >= len(WAITING) - 1


def test_totals_that_are_altered_are_reported_and_the_events_kept(tmp_path):
    good = released_format(tmp_path / "outbox.db")["outbox.db"]
    opened = open_with({"outbox.db": good.replace(b'{"totals"', b'{"totalz"')}, tmp_path)
    assert (opened.events, opened.totals) == (WAITING, None)
    assert (tmp_path / "outbox.damaged").exists()


def test_a_backlog_outlives_any_number_of_rebuilds(tmp_path):
    with contextlib.closing(Outbox(tmp_path / "outbox.db", 10**6)) as outbox:
        outbox.add(WAITING[:3], {})
        for _ in range(55):
            outbox.file.unlink()
            assert everything(outbox) == WAITING[:3]
