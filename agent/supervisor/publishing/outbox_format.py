"""The tables of `outbox.db`, and how to tell a sound row from a damaged one."""

import json
import re
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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
    """
    CREATE INDEX by_topic ON events (kind, source);
    ALTER TABLE notes ADD COLUMN waiting INTEGER;
    UPDATE notes SET waiting = (SELECT count(*) FROM events);
    """,
]


class QueuedMessage(NamedTuple):
    topic: str  # below the device's own, such as `events/door`
    payload: bytes


class Salvage(NamedTuple):
    saved: int
    lost: int
    is_exact: bool  # or else the file no longer says how many there were, and more may be lost
    states: list[str]  # the names of those that were saved


def migrate(database: sqlite3.Connection, version: int) -> None:
    if steps := "".join(MIGRATIONS[version:]):
        database.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;")


def split(topic: str) -> tuple[str, str]:
    kind, _, source = topic.partition("/")
    return kind, source


def join(kind: str, source: str) -> str:
    return f"{kind}/{source}" if source else kind


def insert(database: sqlite3.Connection, rows: Iterable[tuple[int, QueuedMessage]]) -> int:
    return database.executemany(
        "INSERT OR IGNORE INTO events (number, kind, source, payload, checksum) VALUES (?,?,?,?,?)",
        ((number, *split(m.topic), m.payload, _checksum(*m)) for number, m in rows),
    ).rowcount


def save_state(database: sqlite3.Connection, name: str, content: bytes) -> None:
    database.execute("DELETE FROM states WHERE name = ?", [name])
    database.execute("INSERT INTO states VALUES (?,?,?)", [name, content, _checksum(name, content)])


def is_sound(name: Any, content: Any, checksum: Any) -> bool:
    if not (isinstance(name, str) and isinstance(content, bytes)):
        return False
    if checksum is not None:
        return bool(checksum == _checksum(name, content))
    try:  # format 1 had no checksums, but held only JSON
        keys = set(json.loads(content or b"{}"))
    except (ValueError, TypeError, RecursionError):
        return False
    if name == "totals":
        return keys <= {"totals", "visits"}
    return re.fullmatch(r"events/[\w.-]+", name) is not None


def first_number(rows: Iterable[tuple[int, Sequence[Any]]]) -> int:
    """Of the messages among a damaged file's rows. Only theirs begin with a null."""
    return min((number for number, values in rows if values and values[0] is None), default=1)


def refill(
    database: sqlite3.Connection,
    rows: Iterable[tuple[int, Sequence[Any]]],
    offset: int,
    known: tuple[int, int] | None,
) -> Salvage:
    """Copy the sound ones of a damaged file's rows, which are told apart by their shapes.

    `offset` is added to their numbers. `known` is how many were waiting, and how many dropped.
    """
    saved, numbered, is_gapless = 0, 0, False
    waiting: int | None = None
    dropped = 0
    for number, values in rows:
        match values:
            case [None, str(source), bytes(payload), *rest] if len(rest) in (0, 2):
                kind, checksum = rest or ("events", None)
                message = QueuedMessage(join(str(kind), source), payload)
                if payload and is_sound(*message, checksum):
                    saved += insert(database, [(offset + number, message)])
            case [str(name), bytes(content), checksum]:
                if content and is_sound(name, content, checksum):
                    save_state(database, name, content)
            case [b"", int(), int()]:
                _, dropped, waiting = values
            case [bytes(totals), int(dropped)]:
                is_gapless = True  # before format 3, rows left in the order of their numbers
                if totals and is_sound("totals", totals, None):
                    save_state(database, "totals", totals)
            case ["events", int(numbered)]:
                pass
    first, last = database.execute("SELECT min(number), max(number) FROM events").fetchone()
    is_exact = known is not None or waiting is not None
    if is_gapless and saved:
        waiting = max(last, offset + numbered) - first + 1
    waiting, dropped = known or (waiting, dropped)
    lost = max(0, (waiting or 0) - saved)
    database.execute("DELETE FROM states WHERE content = x''")
    database.execute("UPDATE notes SET waiting = ?, dropped = ?", [saved, dropped + lost])
    states = [name for (name,) in database.execute("SELECT name FROM states")]
    return Salvage(saved, lost, is_exact, states)


def _checksum(name: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(name.encode()))
