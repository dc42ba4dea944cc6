"""The worker's signs of life, which stop when a call hangs."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agent import ipc

BEAT = 1.0  # seconds


@dataclass
class _Task:
    doing: str
    limit: float
    model: int | None
    spent: float = 0


class Heartbeat:
    """A call that hangs without the GIL is reported from here; with it, the silence tells.

    Time is counted in beats, so a long load that holds the GIL is not held against other threads.
    """

    def __init__(self, send: Callable[[ipc.Report], None], usual_limit: float) -> None:
        self.usual_limit = usual_limit  # covers the tasks that begin between two beats
        self._send = send
        self._tasks: dict[int, _Task] = {}  # the innermost of each thread
        self._announcing = threading.Lock()
        threading.Thread(target=self._run, name="heartbeat", daemon=True).start()

    @contextlib.contextmanager
    def within(self, limit: float, doing: str, model: int | None = None) -> Iterator[None]:
        thread = threading.get_ident()
        outer = self._tasks.get(thread)
        unusual = outer is not None or limit > self.usual_limit
        self._tasks[thread] = _Task(doing, limit, model)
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
            for task in list(self._tasks.values()):
                task.spent += BEAT
                if task.spent > task.limit + BEAT / 2:
                    reason = f"{task.doing} hung for over {task.limit:.0f} s"
                    self._send(ipc.Failed(reason, task.model))

    def _announce(self) -> None:
        with self._announcing:
            idle = _Task("the worker", 0, None)
            task = max(list(self._tasks.values()), key=lambda t: t.limit - t.spent, default=idle)
            seconds = max(task.limit - task.spent, self.usual_limit) + BEAT
            self._send(ipc.Alive(seconds, task.doing, task.model))
