"""The latest lines of the log, for `cmd/logs`. Only the end of a run is written to the disk."""

import asyncio
import contextlib
import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agent.config.urls import hide_secrets
from agent.protocol import messages
from agent.supervisor.broker.commands import page
from agent.supervisor.broker.connection import Fields
from agent.system import disk, logs

FILE, FORMAT = "last-run.json", 1
MAX_BYTES = 256_000
MAX_SAVED_BYTES = 48_000
MAX_TEXT = 4_000  # characters in one field
SAVE_SECONDS = 2


class _Line(NamedTuple):
    run: str
    number: int
    at: float
    encoded: bytes


class RecentLog:
    """Collects every log line from when it is made until `close`."""

    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / FILE
        self._run, self._count = secrets.token_hex(4), 0
        self._lines: deque[_Line] = deque()
        self._size = 0
        self._lock = threading.Lock()  # any thread may log
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            self._take_over(json.loads(self._file.read_bytes()))
        logs.listeners.append(self._hear)

    def close(self) -> None:
        logs.listeners.remove(self._hear)

    async def save(self) -> None:
        """Write the latest lines. A card that fails or hangs does not hold up the stop."""
        kept: deque[Any] = deque()
        size = 0
        for line in reversed(self._copy()):
            if (size := size + len(line.encoded)) > MAX_SAVED_BYTES:
                break
            kept.appendleft([line.at, json.loads(line.encoded)])
        content = messages.encode({"format": FORMAT, "lines": list(kept)})
        with contextlib.suppress(OSError, asyncio.TimeoutError):
            writing = asyncio.to_thread(disk.write_whole, self._file, content)
            await asyncio.wait_for(writing, SAVE_SECONDS)

    async def answer(self, request: Fields) -> Fields:
        lines, since, now = self._copy(), request.get("since"), request.get("now", time.time())
        if (after := request.get("after")) is not None:
            lines = self._after(lines, str(after))
        elif since is not None:
            if not all(type(each) in (int, float) and abs(each) < 1e12 for each in (since, now)):
                raise ValueError("`since` and `now` must be seconds since 1970")
            first = time.time() - (now - since)  # by our clock, which may be wrong
            lines = [line for line in lines if line.at >= first]
        entries = ((f"{line.run}:{line.number}", json.loads(line.encoded)) for line in lines)
        return page(entries) | {"cursor": f"{self._run}:{self._count}"}

    def _after(self, lines: list[_Line], cursor: str) -> list[_Line]:
        run, _, text = cursor.partition(":")
        if not (text.isdecimal() and len(text) < 20):
            raise ValueError("`after` must be a `next` or a `cursor` from an earlier answer")
        runs = list(dict.fromkeys(line.run for line in lines))
        later = runs[runs.index(run) + 1 :] if run in runs else [self._run]
        return [
            line
            for line in lines
            if (line.number > int(text) if line.run == run else line.run in later)
        ]

    def _hear(self, event: Mapping[str, Any]) -> None:
        fields = {key: _shown(value) for key, value in event.items()}
        with self._lock:
            self._count += 1
            self._add(time.time(), fields | {"run": self._run, "line": self._count})

    def _take_over(self, saved: Any) -> None:
        for at, fields in saved["lines"] if saved["format"] == FORMAT else ():
            self._add(float(at), fields | {"earlier_run": True})

    def _add(self, at: float, fields: dict[str, Any]) -> None:
        line = _Line(str(fields["run"]), int(fields["line"]), at, messages.encode(fields))
        self._lines.append(line)
        self._size += len(line.encoded)
        while self._size > MAX_BYTES:
            self._size -= len(self._lines.popleft().encoded)

    def _copy(self) -> list[_Line]:
        with self._lock:
            return list(self._lines)


def _shown(value: Any) -> Any:
    """Make a value safe to share. A long text loses its middle, as a traceback's end matters."""
    if value is None or isinstance(value, int) or (isinstance(value, float) and abs(value) < 1e300):
        return value
    text = hide_secrets(str(value)).encode(errors="replace").decode()
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]} ... {text[-half:]}"
