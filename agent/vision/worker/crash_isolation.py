"""Telling the supervisor which models may be at work, so that it blames the right one for a crash.

Models normally work side by side. Those that were all at work when a worker was lost take turns
for a while, so that a second loss has only one suspect.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from agent.protocol import ipc


class CrashIsolation:
    def __init__(self, send: Callable[[ipc.Report], None]) -> None:
        self._send = send
        self._until: dict[str, float] = {}  # for each model in the worker: when its turns end
        self._holder: str | None = None  # the last that had the turn
        self._announced: frozenset[str] = frozenset()
        self._turn, self._announcing = threading.RLock(), threading.Lock()

    def enter(self, name: str, seconds: float) -> None:
        """Register a model that is about to load. It takes turns with others for this long."""
        self._until[name] = time.monotonic() + seconds if seconds else 0
        self._announce()

    def leave(self, name: str) -> None:
        self._until.pop(name, None)
        self._announce()

    @contextlib.contextmanager
    def take(self, name: str) -> Iterator[None]:
        if not (until := self._until.get(name)):
            yield
            return
        with self._turn:
            if time.monotonic() > until:
                self._until[name] = 0
            self._holder = name
            self._announce()
            yield

    def _announce(self) -> None:
        with self._announcing:
            present = list(self._until.items())
            names = frozenset(name for name, until in present if not until or name == self._holder)
            if names != self._announced:
                self._announced = names
                self._send(ipc.AtWork(names))
