"""Copying what SQL can still read of a damaged outbox, in any format, into a new one."""

import bisect
import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from agent.supervisor.publishing import outbox_format as tables
from agent.supervisor.publishing.outbox_format import DAMAGE, QueuedMessage

MAX_NUMBER = 2**48  # No device numbers as many messages as this.


class Salvage(NamedTuple):
    saved: int
    lost: int
    is_exact: bool  # If not, the file no longer says how many there were, and more may be lost.
    states: list[str]  # the names of those that were saved


def copy(
    damaged: sqlite3.Connection, new: sqlite3.Connection, known: tuple[int, int] | None
) -> Salvage:
    """Copy the messages and states. `known` has the counts of waiting and dropped messages."""
    _rows(damaged, "PRAGMA writable_schema = ON")  # SQLite then reads a file that is cut short.
    saved = tables.insert(new, _messages(damaged))
    for name, content in (kept := states(damaged)).items():
        tables.save_state(new, name, content)
    match known or next(_rows(damaged, "SELECT waiting, dropped FROM notes"), None):
        case (int(waiting), int(dropped)):
            is_exact = True
        case _:
            query = "SELECT dropped FROM notes WHERE typeof(dropped) = 'integer'"
            (dropped,) = next(_rows(damaged, query), [0])
            waiting, is_exact = _waiting_before_format_3(damaged, new), False
    lost = max(0, waiting - saved)
    new.execute("UPDATE notes SET waiting = ?, dropped = ?", [saved, dropped + lost])
    return Salvage(saved, lost, is_exact, list(kept))


def states(database: sqlite3.Connection) -> dict[str, bytes]:
    """Return the undamaged states. Format 1 kept the totals in the table `notes`."""
    rows = [
        *_rows(database, "SELECT 'totals', ledger, NULL FROM notes"),
        *_rows(database, "SELECT name, content, checksum FROM states"),
    ]
    return {row[0]: row[1] for row in rows if row[1] and tables.is_sound(*row)}


def _messages(database: sqlite3.Connection) -> Iterator[tuple[int, QueuedMessage]]:
    # Growing steps from zero could jump a whole backlog, so the index says where that begins.
    query = "SELECT CAST(min(+number) AS INTEGER) FROM events INDEXED BY by_topic WHERE kind > ''"
    (first,) = next(_rows(database, query), [0])
    start = 0
    while start < MAX_NUMBER:
        try:
            if not (found := _first_from(database, start)):
                return
        except DAMAGE:
            start = _end_of_damage(database, start or max(0, (first or 0) - 1))
        else:
            yield found
            start = found[0] + 1


def _first_from(database: sqlite3.Connection, start: int) -> tuple[int, QueuedMessage] | None:
    """Read the first row from this number on.

    Each row has its own query, as Python's cursor can lose the good row before a bad one.
    """
    query = "SELECT * FROM events WHERE number >= ? ORDER BY number LIMIT 1"
    if not (row := database.execute(query, [start]).fetchone()):
        return None
    number, source, payload, *since_format_2 = row
    kind, checksum = since_format_2 or ("events", None)
    message = QueuedMessage(tables.join(kind, source), payload)
    if not (start <= number < MAX_NUMBER and payload and tables.is_sound(*message, checksum)):
        raise sqlite3.DatabaseError("a message is damaged")
    return number, message


def _end_of_damage(database: sqlite3.Connection, bad: int) -> int:
    """Take growing steps until a read works, and then search back for the first one that does."""

    def is_readable(start: int) -> bool:
        with contextlib.suppress(*DAMAGE):
            _first_from(database, start)
            return True
        return False

    step = 1
    while bad < MAX_NUMBER and not is_readable(bad + step):
        bad, step = bad + step, step + 1 + step // 8
    return bad + 1 + bisect.bisect_left(range(bad + 1, bad + step), True, key=is_readable)


def _waiting_before_format_3(damaged: sqlite3.Connection, new: sqlite3.Connection) -> int:
    """Count the messages that waited in a file of format 1 or 2.

    Those formats sent messages strictly in order, so all after the first that was saved were
    waiting.
    """
    if next(_rows(damaged, "PRAGMA user_version"), None) not in [(1,), (2,)]:
        return 0
    (first,) = new.execute("SELECT min(number) FROM events").fetchone()
    query = "SELECT seq FROM sqlite_sequence WHERE typeof(seq) = 'integer'"
    (last,) = next(_rows(damaged, query), [0])
    return last - first + 1 if first else 0


def _rows(database: sqlite3.Connection, query: str) -> Iterator[Any]:
    """Return a query's rows, up to the first that cannot be read."""
    rows = []
    with contextlib.suppress(*DAMAGE):
        for row in database.execute(query):
            rows.append(row)
    return iter(rows)
