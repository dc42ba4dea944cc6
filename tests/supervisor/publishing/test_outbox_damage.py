"""Whatever bytes the outbox holds, it opens, keeps what can be read, and owns up to the rest."""

import contextlib
import json
import random
import sqlite3
from typing import NamedTuple

import pytest

from agent.supervisor.publishing.outbox import PAGE_BYTES, Outbox, QueuedMessage
from agent.supervisor.publishing.outbox_format import MIGRATIONS
from tests.support.outbox import everything

SECTOR = 512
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
        outbox.add([], {}, delivered=range(1, SENT + 1))
    return {file.name: file.read_bytes()}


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
        totals = outbox.states().get("totals") or None
        outbox.add([later := QueuedMessage("events/cam", b'{"id":"later"}')], {})
        *events, last = everything(outbox)
        opened = Opened(events, totals, outbox.backlog.dropped, list(outbox.repairs))
    assert last == later and totals in (TOTALS, None)
    assert events == [event for event in EVENTS if event in events], "altered, or out of order"
    assert opened.repairs or (events, totals) == (WAITING, TOTALS), "lost in silence"
    return opened


@pytest.mark.parametrize("make", [released_format, present_format])
def test_a_bad_sector_costs_at_most_its_page_unless_that_leads_to_the_others(make, tmp_path):
    good, chance = make(tmp_path / "outbox.db")["outbox.db"], random.Random(1)
    page_bytes, costly_pages = int.from_bytes(good[16:18], "big"), set()
    for at in range(0, len(good), SECTOR):
        junk = chance.choice([bytes(SECTOR), b"\xff" * SECTOR, chance.randbytes(SECTOR)])
        opened = open_with({"outbox.db": good[:at] + junk + good[at + SECTOR :]}, tmp_path)
        missing = sum(event not in opened.events for event in WAITING)
        assert missing <= opened.dropped or not opened.repairs[0].salvage.is_exact, at
        if missing > page_bytes // 300:
            costly_pages.add(1 + at // page_bytes)
    assert costly_pages == {1, 2}, "the list of tables, and the root of the messages' table"


def test_salvage_goes_past_several_bad_pages_of_a_long_backlog_and_counts_the_loss(tmp_path):
    file = tmp_path / "outbox.db"
    backlog = [QueuedMessage("events/cam", b"<%300d>" % n) for n in range(3000)]
    with contextlib.closing(Outbox(file, 10**7)) as outbox:
        outbox.add(backlog, {})
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE events SET number = number + 50000000")  # as after some years
    content, ruined = bytearray(file.read_bytes()), set()
    for n in (0, 700, 720, 2999):
        while (at := content.find(backlog[n].payload)) >= 0:
            page = slice(at - at % PAGE_BYTES, at - at % PAGE_BYTES + PAGE_BYTES)
            ruined |= {event for event in backlog if event.payload in content[page]}
            content[page] = bytes(PAGE_BYTES)
    file.write_bytes(content)
    with contextlib.closing(Outbox(file, 10**7)) as outbox:
        kept = everything(outbox)
        assert outbox.repairs[0].salvage == (len(kept), 3000 - len(kept), True, [])
        assert outbox.backlog.dropped == 3000 - len(kept)
    assert set(backlog) - ruined <= set(kept) and len(kept) < 3000


@pytest.mark.parametrize("make", [released_format, present_format])
def test_a_file_that_is_cut_short_keeps_what_is_left(make, tmp_path):
    good = make(tmp_path / "outbox.db")["outbox.db"]
    lengths = [0, 1, 99, 100, *range(700, len(good), 1300), len(good) - 1]
    kept = [len(open_with({"outbox.db": good[:n]}, tmp_path).events) for n in lengths]
    assert kept == sorted(kept) and kept[-1] >= len(WAITING) - 6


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
