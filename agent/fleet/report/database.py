"""The file in which `collect` keeps every summary. Every call here blocks.

docs/collect.md describes the tables for users, who may read them with their own programs.
"""

import bisect
import contextlib
import itertools
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from agent.config.hours import time_zone
from agent.errors import AgentError
from agent.fleet import parse
from agent.fleet.devices import Device
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.merge import merged
from agent.fleet.report.periods import DAY, daily
from agent.protocol.messages import EARLIEST_SUMMARY, PeriodSummary, Site

APPLICATION = int.from_bytes(b"edge", "big")  # tells this file from any other database
FORMAT = 1
BUSY_SECONDS = 30
SCHEMA = f"""
    BEGIN;
    CREATE TABLE devices (
        device TEXT PRIMARY KEY, "group" TEXT, site TEXT,
        retired INTEGER NOT NULL DEFAULT 0, asked_up_to TEXT NOT NULL DEFAULT '');
    CREATE TABLE summaries (
        device TEXT NOT NULL, id TEXT NOT NULL, source TEXT NOT NULL, start INTEGER NOT NULL,
        "end" INTEGER NOT NULL, figures TEXT NOT NULL, PRIMARY KEY (device, id));
    CREATE INDEX summaries_by_start ON summaries (device, start);
    CREATE TABLE totals (
        device TEXT NOT NULL, start INTEGER NOT NULL, source TEXT NOT NULL, "end" INTEGER NOT NULL,
        last_end INTEGER NOT NULL, figures TEXT NOT NULL,
        PRIMARY KEY (device, start, source)) WITHOUT ROWID;
    CREATE TABLE notified (key TEXT PRIMARY KEY, text TEXT NOT NULL);
    PRAGMA application_id = {APPLICATION};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class DatabaseError(AgentError):
    """The file cannot be used just now."""


class Service(NamedTuple):
    """A device serves from its first summary on, and until its last one if it is retired."""

    first: int | None = None
    until: float = math.inf


class StoredSummary(NamedTuple):
    device: str
    id: str
    source: str
    start: int
    end: int
    figures: str  # JSON


@dataclass
class Changes:
    """What is to be written in one transaction."""

    places: dict[str, tuple[str | None, Site | None]] = field(default_factory=dict)  # by device
    retired: set[str] = field(default_factory=set)
    heard: list[StoredSummary] = field(default_factory=list)
    # These replace any of the same id, as the device may have corrected their dates since.
    fetched: list[StoredSummary] = field(default_factory=list)
    asked_up_to: dict[str, str] = field(default_factory=dict)  # the last id fetched, by device


class _Sum(NamedTuple):
    start: int
    last_end: int
    source: str
    figures: bytes


class Database:
    def __init__(self, file: Path, writes: bool = False) -> None:
        """Raises DatabaseError unless the file is one of these, or `writes` can make it one."""
        self.file, self._mode = file, "rwc" if writes else "ro"
        if not (writes or file.exists()):
            raise DatabaseError(f"{file} does not exist; `edge-agent collect --db` makes it")
        with self._open() as db:
            if writes and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.executescript(SCHEMA)
            if db.execute("PRAGMA application_id").fetchone() != (APPLICATION,):
                raise DatabaseError(f"{file} is not a database of `edge-agent collect`")
            if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise DatabaseError(f"{file} is of a newer release; upgrade edge-agent")

    def devices(self) -> dict[str, tuple[Device, Service]]:
        """Return each device with no more of its status than its group and its site."""
        query = """SELECT device, "group", site, retired,
            (SELECT min(start) FROM summaries WHERE device = d.device AND start >= ?),
            (SELECT "end" FROM summaries WHERE device = d.device ORDER BY start DESC LIMIT 1)
            FROM devices AS d"""
        found = {}
        with self._open() as db:
            for name, group, site, retired, first, last in db.execute(query, [EARLIEST_SUMMARY]):
                status = {"state": "offline", "group": group, "site": from_json(site or "null")}
                (device := Device(name)).take("status", to_json(status))
                found[name] = device, Service(first, (last or 0) if retired else math.inf)
        return found

    def read(
        self, bounds: Mapping[str, Sequence[int]]
    ) -> dict[str, tuple[DeviceHistory, dict[str, int]]]:
        """Return the history of each device that has any, and where it ends for each source."""
        found = {}
        with self._open() as db:
            for device, own in bounds.items():
                db.execute("BEGIN")  # The writer gets its turn between one device and the next.
                if db.execute("SELECT 1 FROM summaries WHERE device = ?", [device]).fetchone():
                    found[device] = _history(db, device, own), _ends(db, device, own)
                db.commit()
        return found

    def write(self, changes: Changes) -> None:
        with self._open() as db:
            db.execute("BEGIN IMMEDIATE")
            _write_devices(db, changes)
            touched = {(each.device, each.start) for each in changes.heard}
            db.executemany("INSERT OR IGNORE INTO summaries VALUES (?,?,?,?,?,?)", changes.heard)
            for each in changes.fetched:
                query = "SELECT * FROM summaries WHERE device = ? AND id = ?"
                if (row := db.execute(query, [each.device, each.id]).fetchone()) != each:
                    db.execute("REPLACE INTO summaries VALUES (?,?,?,?,?,?)", each)
                    old = StoredSummary(*row) if row else each
                    touched |= {(each.device, each.start), (each.device, old.start)}
            for device, pairs in itertools.groupby(sorted(touched), lambda pair: pair[0]):
                _renew_totals(db, device, [start for _, start in pairs])

    def asked_up_to(self) -> dict[str, str]:
        with self._open() as db:
            return dict(db.execute("SELECT device, asked_up_to FROM devices"))

    def notified(self) -> dict[str, str]:
        with self._open() as db:
            return dict(db.execute("SELECT key, text FROM notified"))

    def set_notified(self, troubles: Mapping[str, str]) -> None:
        with self._open() as db:
            db.execute("DELETE FROM notified")
            db.executemany("INSERT INTO notified VALUES (?, ?)", troubles.items())

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.file.absolute().as_uri()}?mode={self._mode}"
        try:
            with contextlib.closing(sqlite3.connect(address, BUSY_SECONDS, uri=True)) as db, db:
                yield db
        except sqlite3.Error as error:
            raise DatabaseError(f"cannot use {self.file}: {error}") from None


def _write_devices(db: sqlite3.Connection, changes: Changes) -> None:
    names = {*changes.places, *(each.device for each in changes.heard + changes.fetched)}
    db.executemany("INSERT OR IGNORE INTO devices (device) VALUES (?)", zip(names))
    for name, (group, site) in changes.places.items():
        query = 'UPDATE devices SET "group" = ?, site = ?, retired = 0 WHERE device = ?'
        db.execute(query, [group, site and to_json(site).decode(), name])
    db.executemany("UPDATE devices SET retired = 1 WHERE device = ?", zip(changes.retired))
    for name, last in changes.asked_up_to.items():
        db.execute("UPDATE devices SET asked_up_to = ? WHERE device = ?", [last, name])


def _history(db: sqlite3.Connection, device: str, bounds: Sequence[int]) -> DeviceHistory:
    """Take totals where they fit inside a period, and single summaries for the rest."""
    query = "SELECT count(*) FROM summaries WHERE device = ? AND start < ?"
    (undated,) = db.execute(query, [device, EARLIEST_SUMMARY]).fetchone()
    history, done = DeviceHistory(device, undated=undated), bounds[0]

    def add_singly(start: int, end: int) -> None:
        for each in _sums(db, device, _within(bounds, start, end)):
            after = bisect.bisect(bounds, each.start)
            history.add_checked(each.source, each.figures, after - 1, each.last_end > bounds[after])

    query = """SELECT start, "end", last_end, source, CAST(figures AS BLOB) FROM totals
        WHERE device = ? AND start >= ? AND start < ? ORDER BY start"""
    for start, end, last_end, source, figures in db.execute(query, [device, done, bounds[-1]]):
        if end <= bounds[after := bisect.bisect(bounds, start)]:
            if done < start:
                add_singly(done, start)
            history.add_checked(source, figures, after - 1, last_end > bounds[after])
            done = end
    add_singly(done, bounds[-1])
    return history


def _ends(db: sqlite3.Connection, device: str, bounds: Sequence[int]) -> dict[str, int]:
    """Return where each source's summaries end. One that stopped a day before the rest is gone."""
    query = """SELECT source, max("end") FROM summaries WHERE device = :device AND start < :until
        AND start >= (SELECT max(start) FROM summaries WHERE device = :device AND start < :until)
            - :day
        GROUP BY source"""
    rows = db.execute(query, {"device": device, "until": bounds[-1], "day": DAY})
    return {source: min(max(end, bounds[0]), bounds[-1]) for source, end in rows}


def _within(bounds: Sequence[int], start: int, end: int) -> list[int]:
    return [start, *bounds[bisect.bisect(bounds, start) : bisect.bisect_left(bounds, end)], end]


def _sums(db: sqlite3.Connection, device: str, bounds: Sequence[int]) -> Iterator[_Sum]:
    """Add up the summaries that start in each period, by source."""
    query = """SELECT start, "end", source, CAST(figures AS BLOB) FROM summaries
        WHERE device = ? AND start >= ? AND start < ? ORDER BY start"""
    rows = db.execute(query, [device, bounds[0], bounds[-1]])
    for after, in_period in itertools.groupby(rows, lambda row: bisect.bisect(bounds, row[0])):
        by_source: dict[str, list[tuple[int, PeriodSummary]]] = {}
        for _, end, source, figures in in_period:
            if summary := parse.read(PeriodSummary, figures):
                by_source.setdefault(source, []).append((end, summary))
        for source, found in by_source.items():
            ends, summaries = zip(*found, strict=True)
            yield _Sum(bounds[after - 1], max(ends), source, to_json(merged(summaries)))


def _renew_totals(db: sqlite3.Connection, device: str, starts: Sequence[int]) -> None:
    """Total each stretch that has new summaries and is over, so that a long report reads few rows.

    Stretches end where a daily report cuts: at the site's midnight, and at its `empty_at`.
    """
    (text,) = db.execute("SELECT site FROM devices WHERE device = ?", [device]).fetchone()
    site, end = from_json(text or "{}"), -math.inf
    # A board that is off at night sends nothing after its stretch has ended.
    query = "SELECT max(start) FROM summaries WHERE device = ? AND start < ?"
    (earlier,) = db.execute(query, [device, starts[0]]).fetchone()
    query = 'SELECT "end" FROM totals WHERE device = ? AND start <= ? ORDER BY start DESC'
    if earlier and (db.execute(query, [device, earlier]).fetchone() or [0])[0] <= earlier:
        starts = [earlier, *starts]
    for moment in starts:
        if moment < max(end, EARLIEST_SUMMARY):
            continue
        start, end = _stretch(moment, site)
        query = 'DELETE FROM totals WHERE device = ? AND start > ? AND start < ? AND "end" > ?'
        db.execute(query, [device, start - 2 * DAY, end, start])
        for each in list(_sums(db, device, [start, end])) if end <= time.time() else ():
            row = device, start, each.source, end, each.last_end, each.figures.decode()
            db.execute("INSERT INTO totals VALUES (?,?,?,?,?,?)", row)


def _stretch(moment: int, site: Mapping[str, str]) -> tuple[int, int]:
    span = moment - 2 * DAY, moment + 2 * DAY
    try:
        zone = time_zone(site.get("timezone"))
        cuts = sorted({*daily("00:00", zone, *span), *daily(site["empty_at"], zone, *span)})
    except (KeyError, ValueError):  # It has no site, so its reports go by this machine's days.
        cuts = daily("00:00", None, *span)
    after = bisect.bisect(cuts, moment)
    return cuts[after - 1], cuts[after]
