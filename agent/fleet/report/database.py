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
QUARTER_HOUR = 900  # the usual length of a summary
END_OF_TIME = 2**40
SCHEMA = f"""
    BEGIN;
    CREATE TABLE devices (
        device TEXT PRIMARY KEY, "group" TEXT, site TEXT,
        retired INTEGER NOT NULL DEFAULT 0, asked_up_to TEXT NOT NULL DEFAULT '');
    CREATE TABLE former_sites (
        device TEXT NOT NULL, until INTEGER NOT NULL, site TEXT NOT NULL,
        PRIMARY KEY (device, until));
    CREATE TABLE summaries (
        device TEXT NOT NULL, id TEXT NOT NULL, source TEXT NOT NULL, start INTEGER NOT NULL,
        "end" INTEGER NOT NULL, figures TEXT NOT NULL, PRIMARY KEY (device, id));
    CREATE INDEX summaries_by_start ON summaries (device, start);
    CREATE TABLE totals (
        device TEXT NOT NULL, start INTEGER NOT NULL, source TEXT NOT NULL, "end" INTEGER NOT NULL,
        last_end INTEGER NOT NULL, figures TEXT NOT NULL,
        PRIMARY KEY (device, start, "end" DESC, source)) WITHOUT ROWID;
    CREATE TABLE notified (key TEXT PRIMARY KEY, text TEXT NOT NULL);
    PRAGMA application_id = {APPLICATION};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class DatabaseError(AgentError):
    """The file cannot be used just now."""


class Stay(NamedTuple):
    """A device's time at one site. Another stay begins when it moves, or gives up an entrance."""

    device: Device
    span: tuple[int, int] = (0, END_OF_TIME)  # Summaries that start in this time belong to it.
    first: int | None = None  # the start of its first summary
    until: float = math.inf  # the end of its last summary, once the stay is over


class Place(NamedTuple):
    """Where a device's status says that it is."""

    group: str | None
    site: Site | None
    since: int  # If the device has just moved, its summaries from this time on are of this place.

    @classmethod
    def of(cls, device: Device) -> "Place":
        """Date it by the status, rounded down so that the open summary counts at the new place."""
        now = time.time()
        reported_at = min(parse.seconds_of(device.retained_at.get("status")) or now, now)
        return cls(device.group, device.site, int(reported_at) // QUARTER_HOUR * QUARTER_HOUR)

    def ends_stay_at(self, before: Site | None) -> bool:
        """Return whether the device has left that site, or any entrance that it had there."""
        if not before:
            return False
        kept = self.site["entrances"] if self.site and self.site["name"] == before["name"] else {}
        entrances = before["entrances"].items()
        return any(lines.keys() - kept.get(source, {}) for source, lines in entrances)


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

    places: dict[str, Place] = field(default_factory=dict)  # by device
    retired: set[str] = field(default_factory=set)
    heard: list[StoredSummary] = field(default_factory=list)
    # These replace any of the same id, as the device may have corrected their dates since.
    fetched: list[StoredSummary] = field(default_factory=list)
    asked_up_to: dict[str, str] = field(default_factory=dict)  # the last id fetched, by device


class _Sum(NamedTuple):
    """One source's summaries that start in one period, added up."""

    start: int
    last_end: int
    source: str
    figures: bytes


class Database:
    def __init__(self, file: Path, writes: bool = False) -> None:
        """Raises DatabaseError if the file is not `collect`'s. With `writes`, a new one is made."""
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

    def stays(self) -> dict[str, list[Stay]]:
        """Return each device's stays, the present one last. Their statuses hold only the place."""
        query = """SELECT device, "group", site, retired, :end AS until FROM devices
            UNION ALL SELECT device, "group", former_sites.site, TRUE, until
            FROM former_sites JOIN devices USING (device) ORDER BY until"""
        found: dict[str, list[Stay]] = {}
        with self._open() as db:
            for name, group, site, is_over, until in db.execute(query, {"end": END_OF_TIME}):
                status = {"state": "offline", "group": group, "site": from_json(site or "null")}
                (device := Device(name)).take("status", to_json(status))
                own = found.setdefault(name, [])
                span = own[-1].span[1] if own else 0, until
                first, last = _extent(db, name, *span)
                own.append(Stay(device, span, first, last if is_over else math.inf))
        return found

    def read(
        self, device: str, bounds: Sequence[int]
    ) -> tuple[DeviceHistory, dict[str, int]] | None:
        """Return a device's history and where it ends for each source, or None if it has none."""
        with self._open() as db:
            db.execute("BEGIN")
            if not db.execute("SELECT 1 FROM summaries WHERE device = ?", [device]).fetchone():
                return None
            return _history(db, device, bounds), _ends(db, device, bounds)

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
            with (
                contextlib.closing(sqlite3.connect(address, timeout=BUSY_SECONDS, uri=True)) as db,
                db,
            ):
                yield db
        except sqlite3.Error as error:
            raise DatabaseError(f"cannot use {self.file}: {error}") from None


def _write_devices(db: sqlite3.Connection, changes: Changes) -> None:
    names = {*changes.places, *(each.device for each in changes.heard + changes.fetched)}
    db.executemany("INSERT OR IGNORE INTO devices (device) VALUES (?)", zip(names))
    for name, place in changes.places.items():
        (before,) = db.execute("SELECT site FROM devices WHERE device = ?", [name]).fetchone()
        if place.ends_stay_at(from_json(before or "null")):
            # What is stored was counted before the move, whatever the device's clock says.
            _, stored_until = _extent(db, name, 0, int(time.time()))
            query = "SELECT coalesce(max(until), 0) FROM former_sites WHERE device = ?"
            (arrived_at,) = db.execute(query, [name]).fetchone()
            row = name, max(place.since, stored_until, arrived_at), before
            db.execute("INSERT OR IGNORE INTO former_sites VALUES (?, ?, ?)", row)
        query = 'UPDATE devices SET "group" = ?, site = ?, retired = 0 WHERE device = ?'
        db.execute(query, [place.group, place.site and to_json(place.site).decode(), name])
    db.executemany("UPDATE devices SET retired = 1 WHERE device = ?", zip(changes.retired))
    for name, last in changes.asked_up_to.items():
        db.execute("UPDATE devices SET asked_up_to = ? WHERE device = ?", [last, name])


def _extent(db: sqlite3.Connection, device: str, since: int, until: int) -> tuple[int | None, int]:
    """Return the first start and the last end of the dated summaries that start in that time."""
    rows = "FROM summaries WHERE device = :device AND start >= :since AND start < :until"
    query = f'SELECT (SELECT min(start) {rows}), (SELECT "end" {rows} ORDER BY start DESC)'
    values = {"device": device, "since": max(since, EARLIEST_SUMMARY), "until": until}
    first, last = db.execute(query, values).fetchone()
    return first, last or 0


def _history(db: sqlite3.Connection, device: str, bounds: Sequence[int]) -> DeviceHistory:
    """Take the longest totals that fit inside a period, and single summaries for the rest."""
    query = "SELECT count(*) FROM summaries WHERE device = ? AND start < ?"
    (undated,) = db.execute(query, [device, EARLIEST_SUMMARY]).fetchone()
    history, done = DeviceHistory(device, undated=undated), bounds[0]

    def add_singly(start: int, end: int) -> None:
        for each in _sums(db, device, _within(bounds, start, end)):
            after = bisect.bisect(bounds, each.start)
            history.add_checked(each.source, each.figures, after - 1, each.last_end > bounds[after])

    query = """SELECT start, "end", last_end, source, CAST(figures AS BLOB) FROM totals
        WHERE device = ? AND start >= ? AND start < ? ORDER BY start, "end" DESC"""
    rows = db.execute(query, [device, done, bounds[-1]])
    for (start, end), of_sources in itertools.groupby(rows, lambda row: row[:2]):
        if done <= start and end <= bounds[after := bisect.bisect(bounds, start)]:
            if done < start:
                add_singly(done, start)
            for _, _, last_end, source, figures in of_sources:
                history.add_checked(source, figures, after - 1, last_end > bounds[after])
            done = end
    add_singly(done, bounds[-1])
    return history


def _ends(db: sqlite3.Connection, device: str, bounds: Sequence[int]) -> dict[str, int]:
    """Return when each source's summaries end, unless it stopped a day before the others."""
    query = """SELECT source, max("end") FROM summaries WHERE device = :device AND start < :until
        AND start >= (SELECT max(start) FROM summaries WHERE device = :device AND start < :until)
            - :day
        GROUP BY source"""
    rows = db.execute(query, {"device": device, "until": bounds[-1], "day": DAY})
    return {source: min(max(end, bounds[0]), bounds[-1]) for source, end in rows}


def _within(bounds: Sequence[int], start: int, end: int) -> list[int]:
    """Return `start`, the bounds between the two, and `end`."""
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
    """Add up each past day that has new summaries, so that a long report reads few rows.

    A site's report cuts its days at `empty_at`, so those pieces of a day get totals too.
    """
    (text,) = db.execute("SELECT site FROM devices WHERE device = ?", [device]).fetchone()
    site, end = from_json(text or "{}"), -math.inf
    # A board that is off at night sends nothing at the day's end, so its last day may lack totals.
    query = "SELECT max(start) FROM summaries WHERE device = ? AND start < ?"
    (earlier,) = db.execute(query, [device, starts[0]]).fetchone()
    query = 'SELECT "end" FROM totals WHERE device = ? AND start <= ? ORDER BY start DESC'
    if earlier and (db.execute(query, [device, earlier]).fetchone() or [0])[0] <= earlier:
        starts = [earlier, *starts]
    for moment in starts:
        if moment < max(end, EARLIEST_SUMMARY):
            continue
        start, *_, end = cuts = _day(moment, site)
        query = 'DELETE FROM totals WHERE device = ? AND start > ? AND start < ? AND "end" > ?'
        db.execute(query, [device, start - 2 * DAY, end, start])
        if end > time.time():
            continue
        for since, until in {(start, end), *itertools.pairwise(cuts)}:
            for each in list(_sums(db, device, [since, until])):
                row = device, since, each.source, until, each.last_end, each.figures.decode()
                db.execute("INSERT INTO totals VALUES (?,?,?,?,?,?)", row)


def _day(moment: int, site: Mapping[str, str]) -> list[int]:
    """Return the midnights before and after that moment, with any `empty_at` between them."""
    span = moment - 2 * DAY, moment + 2 * DAY
    try:
        zone = time_zone(site.get("timezone"))
        midnights, emptied = daily("00:00", zone, *span), daily(site["empty_at"], zone, *span)
    except (KeyError, ValueError):  # It has no site, so its reports go by this machine's days.
        midnights, emptied = daily("00:00", None, *span), []
    after = bisect.bisect(midnights, moment)
    start, end = midnights[after - 1 : after + 1]
    return [start, *(at for at in emptied if start < at < end), end]
