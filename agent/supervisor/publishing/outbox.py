"""Messages on disk, oldest first: `outbox.db` in the state directory. Every call here blocks."""

import contextlib
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from agent.supervisor.publishing import outbox_format as tables
from agent.supervisor.publishing import outbox_salvage as salvage
from agent.supervisor.publishing.outbox_format import DAMAGE, QueuedMessage
from agent.system import disk

__all__ = ["BATCH_BYTES", "Outbox", "OutboxError", "QueuedMessage", "Repair"]

BATCH_BYTES = 64_000
PAGE_BYTES = 2048  # A write costs whole pages. Smaller ones would hold events less tightly.
MAX_REFUSED_BYTES = 1_000_000
LOCK_SECONDS = 1  # to wait for another program that has the file open
PICTURES_AT_ONCE = 16  # Events that shrank one at a time would leave their pages mostly empty.
NEWEST_SPARED = 100  # so that an outbox which is full of summaries still lets new events through
# SQLite's words for a fault of the disk. Any other error is one of the file's content.
DISK_FAULTS = ("locked", "locking", "I/O error", "disk is full", "unable to open")

T = TypeVar("T")


class OutboxError(Exception):
    """The file cannot be used just now."""


class Backlog(NamedTuple):
    events: int = 0
    bytes: int = 0
    dropped: int = 0  # for any reason, ever


class Repair(NamedTuple):
    cause: str
    salvage: salvage.Salvage


class Outbox:
    """A file that is damaged, replaced or deleted is rebuilt from what can still be read of it."""

    def __init__(self, file: Path, max_bytes: int) -> None:
        self.file, self.damaged_file = file, file.with_suffix(".damaged")
        self.refused_file = file.with_suffix(".refused")
        self.backlog = Backlog()
        self.unread: frozenset[str] = frozenset()  # the topics of which `take` has more
        self.repairs: deque[Repair] = deque()  # for the caller to report
        self._log, self.max_bytes = Path(f"{file}-wal"), max_bytes
        self._database: sqlite3.Connection | None = None
        self._last_file_stats: object = None
        self._is_checked = self._is_counted = self._is_failing = False
        self._taken: dict[str, int] = {}  # the last number, by topic
        self._last_number = 0  # never falls, so a number always means the same message
        self._pictures_after = 0  # No message up to this number has a picture.

    def states(self) -> dict[str, bytes]:
        """Return the saved states, even if the file is locked or the disk is full or read-only."""
        with contextlib.suppress(OutboxError):
            return self._transact(_states)
        if os.access(self.file, os.F_OK):
            return self._read_only(self._readable_states)
        return {}

    def add(
        self,
        batch: Sequence[QueuedMessage],
        states: Mapping[str, bytes],
        delivered: Collection[int] = (),
        dropped: int = 0,
    ) -> bool:
        """Save messages and the states that count them, and remove those delivered, in one write.

        `dropped` counts messages that will never arrive, whether or not they were saved.
        Returns whether the outbox was full, so that something had to go.
        """

        def work(database: sqlite3.Connection) -> bool:
            gone = database.executemany("DELETE FROM events WHERE number = ?", zip(delivered))
            added = tables.insert(database, enumerate(batch, self._last_number + 1))
            _count(database, added - max(0, gone.rowcount), dropped)
            self._last_number += len(batch)
            if states:
                _save_states(database, states)
            was_full = False
            while (backlog := _measure(database)).events > 1 and backlog.bytes > self.max_bytes:
                was_full = True
                if not self._drop_pictures(database):
                    self._drop_oldest(database, 1 + backlog.events // 100)
            return was_full

        was_full = self._transact(work)
        self.unread |= {message.topic for message in batch}
        return was_full

    def take(self, topic: str) -> dict[int, QueuedMessage]:
        """Return a topic's next few messages, by number. They stay in the file until removed."""

        def work(database: sqlite3.Connection) -> tuple[dict[int, QueuedMessage], int]:
            query = """SELECT number, payload, checksum FROM events
                WHERE kind = ? AND source = ? AND number > ? ORDER BY number"""
            rows = database.execute(query, [*tables.split(topic), self._taken.get(topic, 0)])
            batch, size = {}, 0
            with contextlib.closing(rows):
                while size < BATCH_BYTES and (row := rows.fetchone()):
                    number, payload, checksum = row
                    batch[number] = _sound_message(topic, payload, checksum)
                    size += len(payload)
            return batch, size

        batch, size = (self._read_only if self._is_failing else self._transact)(work)
        if batch:
            self._taken[topic] = max(batch)
        if size < BATCH_BYTES:
            self.unread -= {topic}
        return batch

    def set_aside(self, message: QueuedMessage) -> None:
        """Write an undeliverable message where a person can read it, if the disk allows."""
        with contextlib.suppress(OSError):
            with self.refused_file.open("ab") as stream:
                stream.write(b"%s %s\n" % (message.topic.encode(), message.payload))
            if self.refused_file.stat().st_size > MAX_REFUSED_BYTES:
                self.refused_file.replace(f"{self.refused_file}.old")

    def close(self) -> None:
        if self._database:
            with contextlib.suppress(sqlite3.Error):
                self._database.close()
        self._database = None

    def _drop_pictures(self, database: sqlite3.Connection) -> bool:
        """Take the oldest pictures out of their events. Returns False if there are none."""
        query = """SELECT number, kind, source, payload, checksum FROM events
            WHERE number > ? AND instr(payload, ?) ORDER BY number LIMIT ?"""
        rows = database.execute(query, [self._pictures_after, tables.PICTURE, PICTURES_AT_ONCE])
        shorter = {
            number: _sound_message(tables.join(kind, source), payload, checksum).without_picture()
            for number, kind, source, payload, checksum in rows
        }
        database.executemany("DELETE FROM events WHERE number = ?", zip(shorter))
        tables.insert(database, shorter.items())
        self._pictures_after = max(shorter, default=self._last_number)
        return bool(shorter)

    def _drop_oldest(self, database: sqlite3.Connection, count: int) -> None:
        """Drop the oldest messages. Summaries go only when no events but the newest are left."""
        query = """DELETE FROM events WHERE number IN
            (SELECT number FROM events WHERE kind != ? AND number <= ? ORDER BY number LIMIT ?)"""
        for spared_kind, spared in ((tables.LAST_TO_DROP, NEWEST_SPARED), ("", 0)):
            given = [spared_kind, self._last_number - spared, count]
            if gone := database.execute(query, given).rowcount:
                _count(database, -gone, dropped=gone)
                return
        raise sqlite3.DatabaseError("rows are missing")

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            try:
                return self._attempt(work)
            except DAMAGE as error:
                if self._is_disk_fault(error) or not self._database:
                    raise
                self._rebuild(self._database, str(error)[:100])
                return self._attempt(work)
        except (*DAMAGE, OSError) as error:
            self.close()
            self._is_failing = True
            raise OutboxError(f"cannot use {self.file}: {error}") from error

    def _read_only(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Read with no lock and no new file, which is safe as only this daemon writes here."""
        try:
            has_log = self._log.exists() and self._log.stat().st_size
            how = "mode=ro&vfs=unix-none" if has_log else "immutable=1"
            address = f"{self.file.absolute().as_uri()}?{how}"
            with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
                database.execute("PRAGMA locking_mode = EXCLUSIVE")
                return work(database)
        except (*DAMAGE, OSError) as error:
            raise OutboxError(f"cannot use {self.file}: {error}") from error

    def _readable_states(self, database: sqlite3.Connection) -> dict[str, bytes]:
        """Read what states it can from a file that cannot be migrated or rebuilt just now."""
        try:
            self._count_waiting(database)
        except DAMAGE as error:
            if self._is_disk_fault(error):
                raise
        return salvage.states(database)

    def _is_disk_fault(self, error: Exception) -> bool:
        if "readonly" in str(error):  # A damaged byte in the header gives the same error.
            paths = filter(Path.exists, [self.file.parent, self.file, self._log])
            return not all(os.access(path, os.W_OK) for path in paths)
        return isinstance(error, sqlite3.OperationalError) and any(
            words in str(error) for words in DISK_FAULTS
        )

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._database and self._file_stats() != self._last_file_stats:
            raise sqlite3.DatabaseError("something else changed or deleted it")
        with self._database or self._open() as database:
            result, backlog = work(database), _measure(database)
        self.backlog, self._is_counted, self._last_file_stats = backlog, True, self._file_stats()
        self._is_failing = False
        return result

    def _file_stats(self) -> object:
        """Return the files' inodes, sizes and times, which show if another program touched them."""
        found = [path.stat() for path in (self.file, self._log) if path.exists()]
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in found]

    def _open(self) -> sqlite3.Connection:
        if not self.file.exists():
            self._draft(lambda database: None)
            self._install()
        database = self._database = sqlite3.connect(self.file, timeout=LOCK_SECONDS)
        if not self.file.stat().st_size:
            raise sqlite3.DatabaseError("it is empty")
        # Exclusive locking spares the log its shared-memory file, which JFFS2 cannot map.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
            database.execute(f"PRAGMA {setting}")
        database.execute("PRAGMA cache_size = -256")  # kilobytes
        database.execute("PRAGMA wal_autocheckpoint = 100")  # pages
        database.execute("PRAGMA journal_size_limit = 1000000")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not 0 < version <= len(tables.MIGRATIONS):
            raise sqlite3.DatabaseError(f"this release does not know its format, {version}")
        if not self._is_checked:
            (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError("its structure is damaged")
        tables.migrate(database, version)
        self._count_waiting(database)
        self._is_checked, self._pictures_after = True, 0
        return database

    def _count_waiting(self, database: sqlite3.Connection) -> None:
        query = "SELECT kind, source, count(*), max(number) FROM events GROUP BY kind, source"
        topics, backlog = database.execute(query).fetchall(), _measure(database)
        if sum(count for _, _, count, _ in topics) != backlog.events:
            raise sqlite3.DatabaseError("rows are missing")
        self.backlog = backlog
        self.unread = frozenset(tables.join(kind, source) for kind, source, *_ in topics)
        self._last_number = max([self._last_number, *(last for *_, last in topics)])

    def _rebuild(self, damaged: sqlite3.Connection, cause: str) -> None:
        """Copy what can be read into a new file. The open connection reads even a deleted one."""
        known = (self.backlog.events, self.backlog.dropped) if self._is_counted else None
        salvaged = self._draft(lambda new: salvage.copy(damaged, new, known))
        self.close()
        for suffix in ("", "-wal"):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self.file}{suffix}").replace(f"{self.damaged_file}{suffix}")
        self._install()
        self._taken.clear()
        self.repairs.append(Repair(cause, salvaged))

    def _draft(self, fill: Callable[[sqlite3.Connection], T]) -> T:
        """Make a new file under another name, so that the outbox never appears half made."""
        disk.make_folder(self.file.parent)
        (draft := self.file.with_suffix(".draft")).unlink(missing_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(draft)) as database, database:
                for setting in (f"page_size = {PAGE_BYTES}", "journal_mode = OFF"):
                    database.execute(f"PRAGMA {setting}")
                tables.migrate(database, 0)
                return fill(database)
        except sqlite3.Error:
            draft.unlink(missing_ok=True)
            raise

    def _install(self) -> None:
        self._log.unlink(missing_ok=True)
        disk.move_into_place(self.file.with_suffix(".draft"), self.file)


def _sound_message(topic: str, payload: bytes, checksum: int | None) -> QueuedMessage:
    if not tables.is_sound(topic, payload, checksum):
        raise sqlite3.DatabaseError("a message is damaged")
    return QueuedMessage(topic, payload)


def _states(database: sqlite3.Connection) -> dict[str, bytes]:
    rows = database.execute("SELECT name, content, checksum FROM states").fetchall()
    if not all(tables.is_sound(*row) for row in rows):
        raise sqlite3.DatabaseError("the totals are damaged")
    return {name: content for name, content, _ in rows}


def _save_states(database: sqlite3.Connection, changes: Mapping[str, bytes]) -> None:
    saved = _states(database)
    outdated = saved.keys() - tables.updated(saved, changes).keys()
    database.executemany("DELETE FROM states WHERE name = ?", zip(outdated))
    for name, content in changes.items():
        if saved.get(name) != content:
            tables.save_state(database, name, content)


def _count(database: sqlite3.Connection, waiting: int, dropped: int = 0) -> None:
    if waiting or dropped:
        query = "UPDATE notes SET waiting = waiting + ?, dropped = dropped + ?"
        database.execute(query, [waiting, dropped])


def _measure(database: sqlite3.Connection) -> Backlog:
    events, size, dropped = database.execute(
        """SELECT waiting, (page_count - freelist_count) * page_size, dropped
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size, notes"""
    ).fetchone()
    return Backlog(int(events), size if events else 0, int(dropped))
