"""The tables of `outbox.db`, and how to tell a sound row from a damaged one."""

import json
import re
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from agent.protocol import messages

DAMAGE = (sqlite3.Error, ValueError, TypeError, MemoryError)  # what reading a bad file can raise
LAST_TO_DROP = "summaries"
PICTURE = b'"snapshot":'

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

    @property
    def kind(self) -> str:
        return split(self.topic)[0]

    def without_picture(self) -> "QueuedMessage":
        shorter = PICTURE in self.payload and messages.shorten(self.payload, 0, ["snapshot"])
        return QueuedMessage(self.topic, shorter or self.payload)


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
        "INSERT INTO events (number, kind, source, payload, checksum) VALUES (?,?,?,?,?)",
        ((number, *split(m.topic), m.payload, _checksum(*m)) for number, m in rows),
    ).rowcount


def save_state(database: sqlite3.Connection, name: str, content: bytes) -> None:
    row = [content, _checksum(name, content), name]
    query = "UPDATE states SET content = ?, checksum = ? WHERE name = ?"
    if not database.execute(query, row).rowcount:
        database.execute("INSERT INTO states (content, checksum, name) VALUES (?,?,?)", row)


def updated(states: Mapping[str, bytes], changes: Mapping[str, bytes]) -> dict[str, bytes]:
    """Apply changes to the states. A whole, such as `totals`, replaces parts like `totals/door`."""
    return {name: states[name] for name in states if split(name)[0] not in changes} | {**changes}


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


def _checksum(name: str, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(name.encode()))
