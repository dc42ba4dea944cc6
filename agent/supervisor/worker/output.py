"""Passing what the worker prints into our own log. Vendors' libraries print as they please."""

import asyncio
import contextlib
import json
import os
from typing import IO, Any

from agent.config.urls import hide_secrets
from agent.system import logs

MAX_LINE_BYTES = 65_536  # also what a pipe holds, so one read empties it
MAX_TEXT = 2_000


class WorkerOutput:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._unfinished = pipe, b""
        self._is_cut = False  # the rest of the present line is dropped
        os.set_blocking(pipe.fileno(), False)
        asyncio.get_running_loop().add_reader(pipe, self._read)

    def close(self) -> None:
        """Log what the worker wrote last, and close the pipe."""
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe)
            with contextlib.suppress(BlockingIOError), self._pipe:
                self._take(os.read(self._pipe.fileno(), MAX_LINE_BYTES))
            self._take(b"\n")

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), MAX_LINE_BYTES):
                self._take(chunk)
            else:
                self.close()

    def _take(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in lines:
            if not self._is_cut:
                _log(line)
            self._is_cut = False
        if len(self._unfinished) > MAX_LINE_BYTES:
            if not self._is_cut:
                _log(self._unfinished)
            self._unfinished, self._is_cut = b"", True


def _log(line: bytes) -> None:
    text = line.decode(errors="replace").rstrip()
    if fields := _own_entry(text):
        fields = {k: hide_secrets(v) if isinstance(v, str) else v for k, v in fields.items()}
        del fields["timestamp"]
        getattr(logs.log, fields.pop("level"))(**fields)
    elif text:
        logs.log.warning(hide_secrets(text)[:MAX_TEXT], printed_by="worker")


def _own_entry(text: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError, TypeError, KeyError):
        fields = json.loads(text)
        if fields["level"] in logs.LEVELS and fields["timestamp"] and fields["event"]:
            return dict(fields)
    return None
