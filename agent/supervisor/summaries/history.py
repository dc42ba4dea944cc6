"""Past intervals: `summaries.db` in the state directory. Every call here blocks."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from agent.errors import AgentError
from agent.supervisor.summaries.figures import Figures
from agent.supervisor.summaries.recorder import Interval
from agent.system import disk

MAX_BYTES = 32_000_000
EARLIEST = 1_735_689_600  # 2025 began; this program counted nothing before then
FORMAT = 1
SCHEMA = f"""
    BEGIN;
    CREATE TABLE summaries (
        id TEXT PRIMARY KEY, source TEXT NOT NULL, start INTEGER NOT NULL, length INTEGER NOT NULL,
        clock_offset REAL, boot TEXT NOT NULL, unsure INTEGER NOT NULL, ran REAL NOT NULL,
        figures BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
INSERT = """INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET figures = excluded.figures"""
# The monotonic clock tells how far off an unset wall clock was, once the true offset is known.
# Seconds do not matter, since an asker's time is no more exact.
DATABLE = "boot = :boot AND clock_offset IS NOT NULL"
ERROR = """((abs(:offset - clock_offset) > 30)
    * CAST(round((:offset - clock_offset) / :every) AS INTEGER) * :every)"""
_FIGURES = TypeAdapter(Figures)


class HistoryError(AgentError):
    """The file cannot be used just now."""


class DamagedHistoryError(HistoryError):
    """The file was set aside. The next call starts a new one."""


class Dating(NamedTuple):
    """A clock to go by."""

    boot: str
    offset: float
    every: int


class Entry(NamedTuple):
    start: int
    length: int
    source: str
    unsure: bool  # the clock was not set
    figures: Figures


class History:
    """Age is the time for which the daemon has run since, so a wrong clock deletes nothing."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._last_added = time.monotonic()

    def add(self, intervals: Sequence[Interval], keep: float, dating: Dating | None) -> None:
        """Forget what is over `keep` seconds old. A `dating` corrects the unset clock's dates."""
        with self._open() as database:
            last = database.execute("SELECT ran FROM summaries ORDER BY rowid DESC").fetchone()
            ran = (last[0] if last else 0) + time.monotonic() - self._last_added
            _insert(database, intervals, ran)
            if dating:
                database.execute(
                    f"""UPDATE summaries SET start = start + {ERROR}, unsure = {ERROR} != 0,
                    clock_offset = NULL WHERE {DATABLE}""",
                    dating._asdict(),
                )
            database.execute(
                """DELETE FROM summaries WHERE rowid <
                (SELECT rowid FROM summaries WHERE ran >= ? ORDER BY rowid LIMIT 1)""",
                [ran - keep],
            )
            while _size(database) > MAX_BYTES:
                database.execute(
                    "DELETE FROM summaries WHERE rowid < (SELECT min(rowid) FROM summaries) + 100"
                )
        self._last_added = time.monotonic()

    @contextlib.contextmanager
    def read(
        self, since: int, until: int, more: Sequence[Interval], dating: Dating
    ) -> Iterator[tuple[Iterator[Entry], int]]:
        """The entries that start in that time, with `more`, in order; and how many have no date.

        `dating` corrects or confirms what an unset clock has dated since the board started.
        """
        with self._open() as database:
            database.execute("CREATE TEMP TABLE more AS SELECT * FROM summaries LIMIT 0")
            database.execute("CREATE INDEX by_id ON more (id)")
            _insert(database, more, 0, "INSERT INTO more VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")
            dated = f"""SELECT start + CASE WHEN {DATABLE} THEN {ERROR} ELSE 0 END AS dated,
                    length, source, CASE WHEN {DATABLE} THEN {ERROR} != 0 ELSE unsure END, id
                FROM (SELECT * FROM more UNION ALL
                    SELECT * FROM summaries WHERE id NOT IN (SELECT id FROM more))"""
            given = dating._asdict() | {"since": since, "until": until}
            query = f"SELECT count(*) FROM ({dated}) WHERE dated < {EARLIEST}"
            (undated,) = database.execute(query, given).fetchone()
            query = f"SELECT * FROM ({dated}) WHERE dated >= :since AND dated < :until ORDER BY 1"
            yield _entries(database, database.execute(query, given)), undated

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            disk.make_folder(self._file.parent)
            with contextlib.closing(sqlite3.connect(self._file)) as database, database:
                database.execute("PRAGMA temp_store = MEMORY")  # or reading would write the card
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version == 0:
                    database.executescript(SCHEMA)
                elif version != FORMAT:
                    raise sqlite3.OperationalError(f"its format, {version}, is of a newer release")
                yield database
        except (sqlite3.OperationalError, OSError) as error:
            raise HistoryError(f"cannot use {self._file}: {error}") from error
        except sqlite3.DatabaseError as error:
            with contextlib.suppress(OSError):
                self._file.replace(self._file.with_suffix(".damaged"))
            message = f"{self._file} was unreadable ({error}), and set aside"
            raise DamagedHistoryError(message) from error


def _insert(
    database: sqlite3.Connection, intervals: Sequence[Interval], ran: float, sql: str = INSERT
) -> None:
    for one in intervals:
        when = one.start, one.end - one.start, one.offset, one.boot, one.offset is not None, ran
        for source, figures in one.sources.items():
            database.execute(
                sql, [f"{one.id}-{source}", source, *when, _FIGURES.dump_json(figures)]
            )


def _entries(database: sqlite3.Connection, rows: sqlite3.Cursor) -> Iterator[Entry]:
    """The figures are fetched row by row, as sorting them would take the whole file's memory."""
    query = """SELECT coalesce((SELECT figures FROM more WHERE id = :id),
        (SELECT figures FROM summaries WHERE id = :id))"""
    for start, length, source, unsure, key in rows:
        (figures,) = database.execute(query, {"id": key}).fetchone()
        with contextlib.suppress(ValidationError):  # a damaged row shows as a gap
            yield Entry(start, length, source, unsure, _FIGURES.validate_json(figures))


def _size(database: sqlite3.Connection) -> int:
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(database.execute(query).fetchone()[0])
