"""Keeping a worker alive. A crash, a hang and creeping memory all have one remedy: a new one."""

import asyncio
import os
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar, cast

import psutil

from agent import ipc
from agent.config.settings import Settings
from agent.supervisor.worker.process import Worker, WorkerLostError
from agent.system import memory
from agent.tasks import backoff, first_of
from backends import host

STEADY_SECONDS = 30  # a worker that lasted this long resets the back-off
MEMORY_CHECK_SECONDS = 2

StartWorker = Callable[[], Awaitable[Worker]]
AnswerT = TypeVar("AnswerT", ipc.Exercised, ipc.Health, ipc.Snapshot)


class Listener(Protocol):
    def report(self, report: ipc.Report) -> None: ...

    def worker_lost(self, reason: str) -> None: ...


class WorkerWatchdog:
    def __init__(self, settings: Settings, start_worker: StartWorker) -> None:
        self.worker: Worker | None = None
        self.listeners: list[Listener] = []
        self.restarts = 0
        self.attended = time.monotonic()  # when the worker was last looked after
        self.loading = False  # two models may then be in memory, and the worker minds the budget
        budget_mb = settings.memory.budget_mb
        self.budget = budget_mb * memory.MB if budget_mb else _memory_limit() * 9 // 10
        self._settings = settings
        self._start_worker = start_worker
        self._resume: dict[str, tuple[int, float]] = {}
        self._next_track_id = 1
        self._promise = ipc.Alive(0, "")
        self._silent_seconds = 0
        self._asked: defaultdict[type, deque[asyncio.Future[object]]] = defaultdict(deque)

    async def run(self) -> None:
        waits = backoff(0.4, 8)
        while True:
            started = self.attended = time.monotonic()
            try:
                await self._run_worker()
            except WorkerLostError as lost:
                self.restarts += 1
                for listener in self.listeners:
                    listener.worker_lost(str(lost))
            if time.monotonic() - started > STEADY_SECONDS:
                waits = backoff(0.4, 8)
            await asyncio.sleep(next(waits))

    def send(self, request: ipc.Request) -> None:
        if self.worker:
            self.worker.send(request)

    async def ask(
        self, request: ipc.Request, kind: type[AnswerT], seconds: float
    ) -> AnswerT | None:
        """None if there is no worker, or no answer in time."""
        if self.worker is None:
            return None
        answer = asyncio.get_running_loop().create_future()
        self._asked[kind].append(answer)
        self.worker.send(request)
        await asyncio.wait([answer], timeout=seconds)
        return cast(AnswerT, answer.result()) if answer.done() else None

    def room(self) -> int:
        """What the worker may take up, in bytes."""
        return self.budget - memory.usage(os.getpid()).pss

    async def _run_worker(self) -> None:
        limits = self._settings.worker
        self._promise, self._silent_seconds = ipc.Alive(limits.load_timeout, "starting"), 0
        worker = self.worker = await self._start_worker()
        sources, next_id = self._settings.effective_sources(), self._next_track_id
        worker.send(
            ipc.Setup(
                sources, dict(self._resume), next_id, limits.hang_timeout, limits.load_timeout
            )
        )
        politely = True
        try:
            await first_of(self._read(worker), self._watch_silence(), self._watch_memory(worker))
        except WorkerLostError:
            politely = False
            raise
        finally:
            self.worker = None
            while self._asked:
                for answer in self._asked.popitem()[1]:
                    answer.set_result(None)
            await worker.stop(politely)

    async def _read(self, worker: Worker) -> None:
        while True:
            match report := await worker.receive():
                case ipc.Alive():
                    self._promise, self._silent_seconds = report, 0
                case ipc.Failed(reason):
                    raise WorkerLostError(reason)
                case ipc.Processed():
                    self._resume[report.source] = (report.index, report.time)
                    self._next_track_id = max(self._next_track_id, report.next_track_id)
                case _ if waiting := self._asked.get(type(report)):
                    waiting.popleft().set_result(report)
            for listener in self.listeners:
                listener.report(report)

    async def _watch_silence(self) -> None:
        # Counted in ticks, so that time in which we were stopped is not held against the worker.
        while self._silent_seconds <= self._promise.seconds:
            await asyncio.sleep(1)
            self._silent_seconds += 1
            self.attended = time.monotonic()
        raise WorkerLostError(f"{self._promise.doing} hung for {self._silent_seconds} s")

    async def _watch_memory(self, worker: Worker) -> None:
        while True:
            await asyncio.sleep(MEMORY_CHECK_SECONDS)
            if worker.pid is None or self.loading:
                continue
            if memory.resident(worker.pid) + memory.resident(os.getpid()) <= self.budget:
                continue
            if (excess := memory.usage(worker.pid).pss - self.room()) > 0:
                used, budget = (self.budget + excess) // memory.MB, self.budget // memory.MB
                raise WorkerLostError(f"memory grew to {used} MB, over the budget of {budget} MB")


def _memory_limit() -> int:
    """The board's memory or, if less, what our cgroup may use."""
    files = [f / name for f in host.cgroups() for name in ("memory.max", "memory.limit_in_bytes")]
    return int(min(psutil.virtual_memory().total, *filter(None, map(host.number, files)), 1 << 62))
