"""The worker's signs of life, which stop when a call hangs."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agent.protocol import ipc

BEAT = 1.0  # seconds


@dataclass
class _Task:
    doing: str
    limit: float
    model: int | None
    name: str | None  # of that model
    spent: float = 0


class Heartbeat:
    """Reports a call that hangs. If that call holds the GIL, the supervisor notices the silence.

    Time is counted in beats, so a long load that holds the GIL is not held against other threads.
    """

    def __init__(self, send: Callable[[ipc.Report], None], usual_limit: float) -> None:
        self._usual_limit = usual_limit  # covers the tasks that begin between two beats
        self._frame_limits: dict[str, float] = {}
        self._send = send
        self._tasks: dict[int, _Task] = {}  # the innermost of each thread
        self._announcing = threading.Lock()
        threading.Thread(target=self._run, name="heartbeat", daemon=True).start()

    def expect(self, name: str, limit: float) -> None:
        """Set the time limit for this model's frames, so that each need not be announced."""
        self._frame_limits[name] = limit
        self._usual_limit = max(self._frame_limits.values())

    @contextlib.contextmanager
    def within(self, limit: float, doing: str, load: ipc.Load | None = None) -> Iterator[None]:
        """Report a hang if the block takes too long. `load` names the model that it works on."""
        thread = threading.get_ident()
        outer = self._tasks.get(thread)
        unusual = outer is not None or limit > self._usual_limit
        self._tasks[thread] = _Task(
            doing, limit, load.id if load else None, load.name if load else None
        )
        if unusual:
            self._announce()
        try:
            yield
        finally:
            if outer:
                self._tasks[thread] = outer
            else:
                del self._tasks[thread]
            if unusual:
                self._announce()

    def _run(self) -> None:
        while True:
            self._announce()
            time.sleep(BEAT)
            tasks = list(self._tasks.values())
            for task in tasks:
                task.spent += BEAT
            if hung := next((t for t in tasks if t.spent > t.limit + BEAT / 2), None):
                # On a shared chip, a frame waits for ever behind another model's frame or load.
                long = (t for t in tasks if t.spent > min(t.limit, hung.limit) / 2 + BEAT)
                stuck = frozenset(t.name for t in (hung, *long) if t.name)
                reason = f"{hung.doing} hung for over {hung.limit:.0f} s"
                self._send(ipc.Failed(reason, hung.model, stuck))

    def _announce(self) -> None:
        with self._announcing:
            idle = _Task("the worker", 0, None, None)
            task = max(list(self._tasks.values()), key=lambda t: t.limit - t.spent, default=idle)
            seconds = max(task.limit - task.spent, self._usual_limit) + BEAT
            self._send(ipc.Alive(seconds, task.doing, task.model))
