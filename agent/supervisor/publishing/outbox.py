"""Messages on disk, oldest first: `outbox.db` in the state directory. Every call here blocks."""

import contextlib
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from agent.supervisor.publishing import outbox_format as tables
from agent.supervisor.publishing.outbox_format import QueuedMessage
from agent.supervisor.publishing.outbox_salvage import PAGE_BYTES, Pages
from agent.system import disk

__all__ = ["BATCH_BYTES", "Outbox", "OutboxError", "QueuedMessage", "Repair"]

BATCH_BYTES = 64_000
MAX_REFUSED_BYTES = 1_000_000
# SQLite's words for a fault of the disk. Any other error is one of the file's content.
DISK_FAULTS = ("locked", "locking", "I/O error", "disk is full", "unable to open")
DAMAGE = (sqlite3.Error, ValueError, TypeError, MemoryError)  # what reading a bad file can raise

T = TypeVar("T")


class OutboxError(Exception):
    """The file cannot be used just now."""


class Backlog(NamedTuple):
    events: int = 0
    bytes: int = 0
    dropped: int = 0  # for any reason, ever


class Repair(NamedTuple):
    cause: str
    salvage: tables.Salvage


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
        self._held: dict[Path, int] = {}  # descriptors, through which a deleted file can be read
        self._left_as: object = None
        self._is_checked = self._is_counted = False
        self._taken: dict[str, int] = {}  # the last number, by topic
        self._last_number = 0  # never falls, so a number always means the same message

    def states(self) -> dict[str, bytes]:
        return self._transact(_states)

    def add(self, batch: Sequence[QueuedMessage], states: Mapping[str, bytes]) -> int:
        """Messages and the states that count them are saved as one.

        Past the cap, the oldest go. Returns how many did.
        """

        def work(database: sqlite3.Connection) -> int:
            _count(database, tables.insert(database, enumerate(batch, self._last_number + 1)))
            self._last_number += len(batch)
            saved = _states(database)
            for name, content in states.items():
                if saved.get(name) != content:
                    tables.save_state(database, name, content)
            dropped = 0
            while (backlog := _measure(database)).events > 1 and backlog.bytes > self.max_bytes:
                oldest = "SELECT number FROM events ORDER BY number LIMIT ?"
                query = f"DELETE FROM events WHERE number IN ({oldest})"
                if not (gone := database.execute(query, [1 + backlog.events // 100]).rowcount):
                    raise sqlite3.DatabaseError("rows are missing")
                _count(database, -gone, dropped=gone)
                dropped += gone
            return dropped

        dropped = self._transact(work)
        self.unread |= {message.topic for message in batch}
        return dropped

    def take(self, topic: str) -> dict[int, QueuedMessage]:
        """The next few of a topic, by number. They stay in the file until they are removed."""

        def work(database: sqlite3.Connection) -> tuple[dict[int, QueuedMessage], int]:
            query = """SELECT number, payload, checksum FROM events
                WHERE kind = ? AND source = ? AND number > ? ORDER BY number"""
            rows = database.execute(query, [*tables.split(topic), self._taken.get(topic, 0)])
            batch, size = {}, 0
            with contextlib.closing(rows):
                while size < BATCH_BYTES and (row := rows.fetchone()):
                    number, payload, checksum = row
                    if not tables.is_sound(topic, payload, checksum):
                        raise sqlite3.DatabaseError("a message is damaged")
                    batch[number], size = QueuedMessage(topic, payload), size + len(payload)
            return batch, size

        batch, size = self._transact(work)
        if batch:
            self._taken[topic] = max(batch)
        if size < BATCH_BYTES:
            self.unread -= {topic}
        return batch

    def remove(self, numbers: Collection[int], dropped: int = 0) -> None:
        """`dropped` counts messages that will never arrive, whether or not they were saved."""

        def work(database: sqlite3.Connection) -> None:
            gone = database.executemany("DELETE FROM events WHERE number = ?", zip(numbers))
            _count(database, -max(0, gone.rowcount), dropped)

        self._transact(work)

    def set_aside(self, message: QueuedMessage) -> None:
        """Keep a message that can never go where a person can read it, if the disk allows."""
        with contextlib.suppress(OSError):
            with self.refused_file.open("ab") as stream:
                stream.write(b"%s %s\n" % (message.topic.encode(), message.payload))
            if self.refused_file.stat().st_size > MAX_REFUSED_BYTES:
                self.refused_file.replace(f"{self.refused_file}.old")

    def close(self) -> None:
        self._disconnect()
        while self._held:
            os.close(self._held.popitem()[1])

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            try:
                return self._attempt(work)
            except DAMAGE as error:
                if self._is_disk_fault(error) or self.file not in self._held:
                    raise
                self._rebuild(str(error)[:100])
                return self._attempt(work)
        except (*DAMAGE, OSError) as error:
            self.close()
            raise OutboxError(f"cannot use {self.file}: {error}") from error

    def _is_disk_fault(self, error: Exception) -> bool:
        if "readonly" in str(error):  # which a byte of the header can claim too
            return not all(os.access(path, os.W_OK) for path in [self.file.parent, *self._held])
        return isinstance(error, sqlite3.OperationalError) and any(
            words in str(error) for words in DISK_FAULTS
        )

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._database and self._look() != self._left_as:
            raise sqlite3.DatabaseError("something else changed or deleted it")
        with self._database or self._open() as database:
            result, backlog = work(database), _measure(database)
        self.backlog, self._is_counted, self._left_as = backlog, True, self._look()
        return result

    def _look(self) -> object:
        """How the files stand. Never equal to an earlier look if they are not the ones we hold."""
        try:
            found = [(path.stat(), os.fstat(held)) for path, held in self._held.items()]
        except (FileNotFoundError, NotADirectoryError):
            return object()
        if not all(os.path.samestat(named, held) for named, held in found):
            return object()
        return [(named.st_size, named.st_mtime_ns) for named, _ in found]

    def _open(self) -> sqlite3.Connection:
        if not self.file.exists():
            self._draft(lambda database: None)
            self._install()
        self._hold()
        if not os.fstat(self._held[self.file]).st_size:
            raise sqlite3.DatabaseError("it is empty")
        database = self._database = sqlite3.connect(self.file, timeout=1)
        # Exclusive locking spares the log its shared-memory file, which JFFS2 cannot map.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
            database.execute(f"PRAGMA {setting}")
        database.execute("PRAGMA cache_size = -256")  # kilobytes
        database.execute("PRAGMA wal_autocheckpoint = 100")  # pages
        database.execute("PRAGMA journal_size_limit = 1000000")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        self._hold()
        if not 0 < version <= len(tables.MIGRATIONS):
            raise sqlite3.DatabaseError(f"this release does not know its format, {version}")
        if not self._is_checked:
            self._check(database)
        tables.migrate(database, version)
        query = "SELECT kind, source, count(*), max(number) FROM events GROUP BY kind, source"
        topics = database.execute(query).fetchall()
        if sum(count for _, _, count, _ in topics) != _measure(database).events:
            raise sqlite3.DatabaseError("rows are missing")
        self._is_checked = True
        self.unread = frozenset(tables.join(kind, source) for kind, source, *_ in topics)
        self._last_number = max([self._last_number, *(last for *_, last in topics)])
        return database

    def _check(self, database: sqlite3.Connection) -> None:
        (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError("its structure is damaged")
        # SQLite ignores all of its log after a bad frame. A power cut tears only the last write.
        _, frames, _ = database.execute("PRAGMA wal_checkpoint").fetchone()
        if sum(commit > frames for commit in self._pages().commits) > 1:
            raise sqlite3.DatabaseError("its log is damaged")

    def _pages(self) -> Pages:
        return Pages(self._held[self.file], self._held.get(self._log))

    def _hold(self) -> None:
        if self.file not in self._held:  # only once, as closing it would release SQLite's lock
            self._held[self.file] = os.open(self.file, os.O_RDONLY)
        if self._log.exists():
            if self._log in self._held:  # an earlier daemon's, which it may have deleted since
                os.close(self._held.pop(self._log))
            self._held[self._log] = os.open(self._log, os.O_RDONLY)

    def _rebuild(self, cause: str) -> None:
        self._disconnect()
        pages = self._pages()
        # Just past the numbers that were used, or each rebuild would double them.
        offset = self._last_number and self._last_number + 1 - tables.first_number(pages.rows())
        known = (self.backlog.events, self.backlog.dropped) if self._is_counted else None
        salvage = self._draft(lambda new: tables.refill(new, pages.rows(), offset, known))
        self.close()
        for suffix in ("", "-wal"):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self.file}{suffix}").replace(f"{self.damaged_file}{suffix}")
        self._install()
        self.repairs.append(Repair(cause, salvage))

    def _draft(self, fill: Callable[[sqlite3.Connection], T]) -> T:
        """A new file is made under another name, so that one which is not whole is damaged."""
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

    def _disconnect(self) -> None:
        if self._database:
            with contextlib.suppress(sqlite3.Error):
                self._database.close()
        self._database = None


def _states(database: sqlite3.Connection) -> dict[str, bytes]:
    rows = database.execute("SELECT name, content, checksum FROM states").fetchall()
    if not all(tables.is_sound(*row) for row in rows):
        raise sqlite3.DatabaseError("the totals are damaged")
    return {name: content for name, content, _ in rows}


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
