"""Past intervals: `summaries.db` in the state directory. Every call here blocks."""

import contextlib
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from agent.errors import AgentError
from agent.protocol.messages import EARLIEST_SUMMARY
from agent.supervisor.summaries.figures import Figures
from agent.supervisor.summaries.recorder import Interval
from agent.system import disk

ASSURED_BYTES = 32_000_000  # the history may take this much, however full the card is
RESERVED_BYTES = 200_000_000  # beyond that, it leaves this much free for the outbox and a model
SPARE_BYTES = 500_000  # a file that must not grow keeps this much room inside it for new rows
FORMAT = 2
FORMAT_1 = """
    BEGIN;
    CREATE TABLE summaries (
        id TEXT PRIMARY KEY, source TEXT NOT NULL, start INTEGER NOT NULL, length INTEGER NOT NULL,
        clock_offset REAL, boot TEXT NOT NULL, unsure INTEGER NOT NULL, ran REAL NOT NULL,
        figures BLOB NOT NULL);
    PRAGMA user_version = 1;
    COMMIT;
"""
# Format 2 compresses new figures. `loss` has one row at most: why older summaries are missing.
FORMAT_2 = """
    BEGIN;
    CREATE TABLE loss (cause TEXT NOT NULL);
    PRAGMA user_version = 2;
    COMMIT;
"""
INSERT = """INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET figures = excluded.figures"""
# The monotonic clock tells how far off an unset wall clock was, once the true offset is known.
# Seconds do not matter, since an asker's time is no more exact.
DATABLE = "boot = :boot AND clock_offset IS NOT NULL"
ERROR = """((abs(:offset - clock_offset) > 30)
    * CAST(round((:offset - clock_offset) / :every) AS INTEGER) * :every)"""
# The stored summaries and the unstored ones in `more`, with true dates and in the order of making.
EVERY = f"""WITH every AS (
    SELECT start + CASE WHEN {DATABLE} THEN {ERROR} ELSE 0 END AS dated, length, source,
        CASE WHEN {DATABLE} THEN {ERROR} != 0 ELSE unsure END AS is_unsure, id, place
    FROM (SELECT *, (1 << 60) + rowid AS place FROM more UNION ALL
        SELECT *, rowid FROM summaries WHERE id NOT IN (SELECT id FROM more)))"""
_FIGURES = TypeAdapter(Figures)


class HistoryError(AgentError):
    """The file cannot be used just now."""


class DamagedHistoryError(HistoryError):
    """The file was set aside. The next call starts a new one."""


class Dating(NamedTuple):
    """The clock by which to date what was counted in this boot while the clock was not set."""

    boot: str
    offset: float
    every: int


class Entry(NamedTuple):
    start: int
    length: int
    source: str
    unsure: bool  # the clock was not set
    figures: Figures
    id: str


Reading = contextlib.AbstractContextManager[tuple[Iterator[Entry], dict[str, Any]]]


class History:
    """Age is the time for which the daemon has run since, so a wrong clock deletes nothing."""

    def __init__(self, file: Path) -> None:
        self._file, self._damaged = file, file.with_suffix(".damaged")
        self._last_added = time.monotonic()

    def add(
        self, intervals: Sequence[Interval], keep: float, dating: Dating | None
    ) -> float | None:
        """Add them, and forget what is over `keep` seconds old.

        A `dating` corrects the unset clock's dates. If the card has no room for all of `keep`,
        the oldest make way, and this returns how many seconds the history still holds.
        """
        with self._open() as database:
            _upgrade(database)
            is_full = self._make_room(database)
            last = database.execute("SELECT ran FROM summaries ORDER BY rowid DESC").fetchone()
            ran = (last[0] if last else 0) + time.monotonic() - self._last_added
            _insert(database, intervals, ran)
            if dating:
                database.execute(
                    f"""UPDATE summaries SET start = start + {ERROR}, unsure = {ERROR} != 0,
                    clock_offset = NULL WHERE {DATABLE}""",
                    dating._asdict(),
                )
            expired = database.execute(
                """DELETE FROM summaries WHERE rowid <
                (SELECT rowid FROM summaries WHERE ran >= ? ORDER BY rowid LIMIT 1)""",
                [ran - keep],
            ).rowcount
            if expired:  # Whatever was lost before these would have expired too.
                database.execute("DELETE FROM loss")
            first = database.execute("SELECT ran FROM summaries ORDER BY rowid").fetchone()
            is_cut = is_full and first and _loss(database) == "card_full"
        self._last_added = time.monotonic()
        return ran - first[0] if is_cut else None

    def note_replacement(self) -> None:
        """Remember that this device's earlier history was on another board or card."""
        with self._open() as database:
            _upgrade(database)
            _note_loss(database, "replaced")

    def read(self, since: int, until: int, more: Sequence[Interval], dating: Dating) -> Reading:
        """Yield the entries that start in that time, `more` included, and what is missing.

        `dating` corrects or confirms what an unset clock has dated since the board started.
        """
        choice = "dated >= :since AND dated < :until ORDER BY dated"
        return self._read(choice, more, dating, since=since, until=until)

    def read_after(self, last: str, more: Sequence[Interval], dating: Dating) -> Reading:
        """Like `read`, for those that were made after the one of that id, or all if it is gone."""
        choice = "place > coalesce((SELECT place FROM every WHERE id = :last), 0) ORDER BY place"
        return self._read(choice, more, dating, last=last, until=int(time.time()))

    @contextlib.contextmanager
    def _read(
        self, choice: str, more: Sequence[Interval], dating: Dating, **values: Any
    ) -> Iterator[tuple[Iterator[Entry], dict[str, Any]]]:
        with self._open() as database:
            database.execute("CREATE TEMP TABLE more AS SELECT * FROM summaries LIMIT 0")
            database.execute("CREATE INDEX by_id ON more (id)")
            _insert(database, more, 0, "INSERT INTO more VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")
            given = dating._asdict() | values
            query = f"""{EVERY} SELECT count(CASE WHEN dated < {EARLIEST_SUMMARY} THEN 1 END),
                min(CASE WHEN dated >= {EARLIEST_SUMMARY} THEN dated END) FROM every"""
            undated, begins = database.execute(query, given).fetchone()
            extent = {"undated": undated}
            if cause := _loss(database):
                extent["lost"] = {"cause": cause, "until": begins or given["until"]}
            query = f"{EVERY} SELECT dated, length, source, is_unsure, id FROM every WHERE {choice}"
            yield _entries(database, database.execute(query, given)), extent

    def _make_room(self, database: sqlite3.Connection) -> bool:
        """If the file must not grow, delete the oldest rows to make room inside it, and say so."""
        if shutil.disk_usage(self._file.parent).free >= RESERVED_BYTES:
            return False
        while True:
            used, spare = database.execute(
                """SELECT (page_count - freelist_count) * page_size, freelist_count * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
            ).fetchone()
            if used <= ASSURED_BYTES or spare >= SPARE_BYTES:
                return True
            database.execute(
                "DELETE FROM summaries WHERE rowid < (SELECT min(rowid) FROM summaries) + 100"
            )
            _note_loss(database, "card_full")

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            disk.make_folder(self._file.parent)
            with contextlib.closing(sqlite3.connect(self._file)) as database, database:
                database.execute("PRAGMA temp_store = MEMORY")  # or reading would write the card
                if (version := _format(database)) == 0:
                    database.executescript(FORMAT_1 + FORMAT_2)
                    if self._damaged.exists():
                        _note_loss(database, "damaged")
                        database.commit()
                elif version > FORMAT:
                    raise sqlite3.OperationalError(f"its format, {version}, is of a newer release")
                yield database
        except (sqlite3.OperationalError, OSError) as error:
            raise HistoryError(f"cannot use {self._file}: {error}") from error
        except sqlite3.DatabaseError as error:
            with contextlib.suppress(OSError):
                self._file.replace(self._damaged)
            message = f"{self._file} was unreadable ({error}), and set aside"
            raise DamagedHistoryError(message) from error


def _format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(database: sqlite3.Connection) -> None:
    """Migrate the file. Only a writer does, so a read-only card can still be read."""
    if _format(database) == 1:
        database.executescript(FORMAT_2)


def _loss(database: sqlite3.Connection) -> str | None:
    row = _format(database) > 1 and database.execute("SELECT cause FROM loss").fetchone()
    return row[0] if row else None


def _note_loss(database: sqlite3.Connection, cause: str) -> None:
    database.execute("REPLACE INTO loss (rowid, cause) VALUES (1, ?)", [cause])


def _insert(
    database: sqlite3.Connection, intervals: Sequence[Interval], ran: float, sql: str = INSERT
) -> None:
    for one in intervals:
        when = one.start, one.end - one.start, one.offset, one.boot, one.offset is not None, ran
        for source, figures in one.sources.items():
            database.execute(sql, [f"{one.id}-{source}", source, *when, _packed(figures)])


def _entries(database: sqlite3.Connection, rows: sqlite3.Cursor) -> Iterator[Entry]:
    """The figures are fetched row by row, as sorting them would take the whole file's memory."""
    query = """SELECT coalesce((SELECT figures FROM more WHERE id = :id),
        (SELECT figures FROM summaries WHERE id = :id))"""
    for start, length, source, unsure, key in rows:
        (figures,) = database.execute(query, {"id": key}).fetchone()
        with contextlib.suppress(ValidationError, zlib.error, TypeError):  # damage shows as a gap
            yield Entry(start, length, source, unsure, _unpacked(figures), key)


def _packed(figures: Figures) -> bytes:
    return zlib.compress(_FIGURES.dump_json(figures.compact(), exclude_defaults=True))


def _unpacked(stored: bytes) -> Figures:
    is_plain = stored[:1] == b"{"  # as format 1 wrote it
    return _FIGURES.validate_json(stored if is_plain else zlib.decompress(stored))
