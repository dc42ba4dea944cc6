"""Messages on disk, oldest first: `outbox.db` in the state directory. Every call here blocks."""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agent.system import disk

BATCH_BYTES = 100_000
# Each step makes the next format, and rewrites no row, so that a nearly full disk can take it.
MIGRATIONS = [
    """
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE notes (ledger BLOB NOT NULL, dropped INTEGER NOT NULL);
    INSERT INTO notes VALUES (x'', 0);
    """,
    """
    ALTER TABLE events ADD COLUMN kind TEXT NOT NULL DEFAULT 'events';
    ALTER TABLE events ADD COLUMN checksum INTEGER;
    CREATE TABLE states (name TEXT NOT NULL, content BLOB NOT NULL, checksum INTEGER);
    INSERT INTO states SELECT 'totals', ledger, NULL FROM notes;
    UPDATE notes SET ledger = x'';
    """,
]


class OutboxError(Exception):
    """The file cannot be used just now."""


class DamagedOutboxError(OutboxError):
    """The file was set aside. The next call starts a new one."""


class QueuedMessage(NamedTuple):
    topic: str  # below the device's own, such as `events/door`
    payload: bytes


class Backlog(NamedTuple):
    events: int = 0
    bytes: int = 0
    dropped: int = 0  # by the cap, ever


def checksum(name: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(name.encode()))


class Outbox:
    def __init__(self, file: Path, max_bytes: int) -> None:
        self.backlog = Backlog()
        self._file = file
        self._max_bytes = max_bytes
        self._database: sqlite3.Connection | None = None
        self._sent = 0  # kept here too, as a full disk refuses even to delete

    def states(self) -> dict[str, bytes]:
        with self._transaction() as database:
            return dict(database.execute("SELECT name, content FROM states"))

    def add(self, batch: Sequence[QueuedMessage], states: Mapping[str, bytes]) -> None:
        """Messages and the states that count them are saved as one. Past the cap, the oldest go."""
        with self._transaction() as database:
            database.execute("DELETE FROM events WHERE number <= ?", [self._sent])
            database.executemany(
                "INSERT INTO events (kind, source, payload, checksum) VALUES (?, ?, ?, ?)",
                [(*m.topic.partition("/")[::2], m.payload, checksum(*m)) for m in batch],
            )
            for name, content in states.items():
                database.execute("DELETE FROM states WHERE name = ?", [name])
                row = name, content, checksum(name, content)
                database.execute("INSERT INTO states VALUES (?, ?, ?)", row)
            while (
                backlog := self._measure(database)
            ).events > 1 and backlog.bytes > self._max_bytes:
                gone = database.execute(
                    "DELETE FROM events WHERE number < (SELECT min(number) FROM events) + ?",
                    [1 + backlog.events // 100],
                )
                database.execute("UPDATE notes SET dropped = dropped + ?", [gone.rowcount])

    def oldest(self, count: int) -> dict[int, QueuedMessage]:
        """Fewer if they are large, so that on a slow link a status never waits long behind them."""
        batch, size = {}, 0
        with self._transaction() as database:
            query = """SELECT number, rtrim(kind || '/' || source, '/'), payload FROM events
                WHERE number > ? ORDER BY number LIMIT ?"""
            for number, topic, payload in database.execute(query, [self._sent, count]).fetchall():
                if size < BATCH_BYTES:
                    batch[number], size = QueuedMessage(topic, payload), size + len(payload)
        return batch

    def remove_up_to(self, number: int) -> None:
        self._sent = number
        with self._transaction() as database:
            database.execute("DELETE FROM events WHERE number <= ?", [number])

    def close(self) -> None:
        if self._database:
            with contextlib.suppress(sqlite3.Error):
                self._database.close()
        self._database = None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database or self._open() as database:
                yield database
                backlog = self._measure(database)
            self.backlog = backlog
        except (sqlite3.OperationalError, OSError) as error:
            self.close()
            raise OutboxError(f"cannot use {self._file}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise self._set_aside(error) from error

    def _open(self) -> sqlite3.Connection:
        disk.make_folder(self._file.parent)
        database = self._database = sqlite3.connect(self._file, timeout=1)
        # Exclusive locking spares the log its shared-memory file, which JFFS2 cannot map.
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
            database.execute(f"PRAGMA {setting}")
        database.execute("PRAGMA cache_size = -256")  # kilobytes
        database.execute("PRAGMA wal_autocheckpoint = 100")  # pages
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise sqlite3.DatabaseError(f"its format, {version}, is from a newer release")
        if steps := "".join(MIGRATIONS[version:]):
            database.executescript(
                f"BEGIN; {steps} PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;"
            )
        return database

    def _measure(self, database: sqlite3.Connection) -> Backlog:
        events, pages, size, dropped = database.execute(
            """SELECT
                (SELECT max(number) FROM events) - (SELECT min(number) FROM events) + 1,
                page_count - freelist_count, page_size, dropped
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size, notes"""
        ).fetchone()
        return Backlog(events or 0, pages * size if events else 0, dropped)

    def _set_aside(self, cause: sqlite3.DatabaseError) -> OutboxError:
        self.close()
        self._sent, self.backlog, aside = 0, Backlog(), self._file.with_suffix(".damaged")
        try:
            self._file.replace(aside)
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self._file}-wal").replace(f"{aside}-wal")
        except OSError as error:
            return OutboxError(f"{self._file} is damaged, and cannot be moved: {error.strerror}")
        return DamagedOutboxError(f"{self._file} was unreadable ({cause}); it is now {aside.name}")
