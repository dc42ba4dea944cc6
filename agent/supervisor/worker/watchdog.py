"""Keeping a worker alive. A crash, a hang and creeping memory all have one remedy: a new one."""

import asyncio
import dataclasses
import itertools
import os
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import psutil

from agent.config.known_certificates import KnownCertificates
from agent.config.settings import Settings
from agent.protocol import ipc
from agent.supervisor.worker.process import Worker, WorkerLostError
from agent.supervisor.worker.views import StoredViews
from agent.system import memory
from agent.system.logs import log
from agent.system.tasks import backoff, first_of
from backends import host

STEADY_SECONDS = 30  # a worker that lasted this long resets the back-off
MEMORY_CHECK_SECONDS = 2

StartWorker = Callable[[], Awaitable[Worker]]
AnswerT = TypeVar("AnswerT", bound=ipc.Numbered)
Question = ipc.ReadHealth | ipc.TakeSnapshot | ipc.TakeSample | ipc.RecordClip | ipc.Configure


class Listener(Protocol):
    def report(self, report: ipc.Report) -> None: ...

    def worker_lost(self, lost: WorkerLostError) -> None: ...


class WorkerWatchdog:
    def __init__(self, settings: Settings, start_worker: StartWorker) -> None:
        self.worker: Worker | None = None
        self.listeners: list[Listener] = []
        self.on_start: list[Callable[[], None]] = []
        self.on_settings: list[Callable[[Settings], None]] = []  # told of each live change
        self.ids = itertools.count(1)  # for requests
        self.restarts = 0
        self.last_checked = time.monotonic()  # when the worker was last checked
        budget_mb = settings.memory.budget_mb
        self.budget = budget_mb * memory.MB if budget_mb else _memory_limit() * 9 // 10
        self.settings = settings
        self._upcoming: Settings | None = None
        self._start_worker = start_worker
        self._resume: dict[str, tuple[int, float]] = {}
        self._next_track_id = 1
        self._certificates = KnownCertificates(settings.state_dir)
        self._views = StoredViews(settings.state_dir)
        self._last_alive = ipc.Alive(0, "")
        self._silent_seconds = 0
        self._at_work: frozenset[str] = frozenset()
        self._asked: dict[int, asyncio.Future[object]] = {}
        # These loads are under way. Two models may then be in memory, so the worker checks the
        # budget.
        self._loads: set[int] = set()
        self._replace: asyncio.Future[str] | None = None

    async def run(self) -> None:
        waits = backoff(0.4, 8)
        while True:
            started = self.last_checked = time.monotonic()
            try:
                worker = await self._start_worker()
            except WorkerLostError as lost:
                self._announce(lost)
            else:
                await self._run_worker(worker)
            if time.monotonic() - started > STEADY_SECONDS:
                waits = backoff(0.4, 8)
            await asyncio.sleep(next(waits))

    def send(self, request: ipc.Request) -> None:
        if self.worker:
            self.worker.send(request)
            if isinstance(request, ipc.Load):
                self._loads.add(request.id)
                file, backend = str(request.candidate.file), request.candidate.backend
                log.debug("loading", file=file, backend=backend)

    def replace(self, reason: str) -> None:
        if self._replace and not self._replace.done():
            self._replace.set_result(reason)

    async def ask(
        self, request: Question, kind: type[AnswerT], seconds: float | None
    ) -> AnswerT | None:
        """Ask the worker a question. Return None if there is no worker or no answer in time."""
        if self.worker is None:
            return None
        number, answer = next(self.ids), asyncio.get_running_loop().create_future()
        self._asked[number] = answer
        self.worker.send(dataclasses.replace(request, id=number))
        await asyncio.wait([answer], timeout=seconds)
        self._asked.pop(number, None)
        return answer.result() if answer.done() and isinstance(answer.result(), kind) else None

    async def reconfigure(self, settings: Settings) -> None:
        """Change the live keys, one call at a time. It succeeds with or without a worker."""
        self._upcoming = settings
        if (sources := settings.effective_sources()) != self.settings.effective_sources():
            await self.ask(ipc.Configure(sources), ipc.Configured, None)
        self._adopt_settings()

    def _adopt_settings(self) -> None:
        new, self._upcoming = self._upcoming, None
        if new is None:
            return
        for name, source in self.settings.sources.items():
            if name not in new.sources or new.sources[name].url != source.url:
                self._resume.pop(name, None)
        self.settings = new
        for listener in self.on_settings:
            listener(new)

    def room(self) -> int:
        """Return what the worker may take up, in bytes."""
        return self.budget - memory.usage(os.getpid()).pss

    async def _run_worker(self, worker: Worker) -> None:
        log.debug("started a worker", pid=worker.pid)
        limits = self.settings.worker
        self._last_alive, self._silent_seconds = ipc.Alive(limits.load_timeout, "starting"), 0
        self._at_work = frozenset()
        self.worker, self._replace = worker, asyncio.get_running_loop().create_future()
        sources, next_id = self.settings.effective_sources(), self._next_track_id
        worker.send(
            ipc.Setup(
                sources,
                dict(self._resume),
                next_id,
                limits.hang_timeout,
                limits.load_timeout,
                keep_frames=self.settings.updates.compare,
                certificates=self._certificates.read(),
                views=self._views.read(sources),
            )
        )
        for listener in self.on_start:
            listener()
        lost = None
        try:
            await first_of(
                self._read(worker),
                self._watch_silence(),
                self._watch_memory(worker),
                _raise_when(self._replace),
            )
        except WorkerLostError as error:
            lost = error
        finally:
            self.worker = None
            self._loads.clear()
            while self._asked:
                self._asked.popitem()[1].set_result(None)
            if lost:  # This comes first, as a process stuck in a driver is slow to die.
                self._announce(lost)
            await worker.stop(politely=lost is None)

    def _announce(self, lost: WorkerLostError) -> None:
        self.restarts += 1
        for listener in self.listeners:
            listener.worker_lost(lost)

    async def _read(self, worker: Worker) -> None:
        while True:
            try:
                report = await worker.receive()
            except WorkerLostError as lost:
                raise WorkerLostError(str(lost), lost.model, self._at_work) from None
            match report:
                case ipc.Alive():
                    self._last_alive, self._silent_seconds = report, 0
                case ipc.AtWork(names):
                    self._at_work = names
                case ipc.Failed(reason, model, suspects):
                    raise WorkerLostError(reason, model, suspects or self._at_work)
                case ipc.CertificateAccepted() | ipc.ViewsChanged():
                    self._store(report)
                case ipc.Processed():
                    self._resume[report.source] = (report.index, report.time)
                    self._next_track_id = max(self._next_track_id, report.next_track_id)
                case ipc.Numbered(id=number):
                    self._loads.discard(number)
                    if isinstance(report, ipc.Configured):  # before the next report is read
                        self._adopt_settings()
                    if answer := self._asked.pop(number, None):
                        answer.set_result(report)
            for listener in self.listeners:
                listener.report(report)

    def _store(self, learnt: ipc.CertificateAccepted | ipc.ViewsChanged) -> None:
        if isinstance(learnt, ipc.ViewsChanged):
            self._views.write(learnt.source, learnt.views)
        else:
            self._certificates.remember(learnt.address, learnt.fingerprint)

    async def _watch_silence(self) -> None:
        # Counted in ticks, so that time in which we were stopped is not held against the worker.
        while self._silent_seconds <= self._last_alive.seconds:
            await asyncio.sleep(1)
            self._silent_seconds += 1
            self.last_checked = time.monotonic()
        reason = f"{self._last_alive.doing} hung for {self._silent_seconds} s"
        raise WorkerLostError(reason, self._last_alive.model, self._at_work)

    async def _watch_memory(self, worker: Worker) -> None:
        while True:
            await asyncio.sleep(MEMORY_CHECK_SECONDS)
            if worker.pid is None or self._loads:
                continue
            if memory.resident(worker.pid) + memory.resident(os.getpid()) <= self.budget:
                continue
            if (excess := memory.usage(worker.pid).pss - self.room()) > 0:
                used, budget = (self.budget + excess) // memory.MB, self.budget // memory.MB
                raise WorkerLostError(f"memory grew to {used} MB, over the budget of {budget} MB")


async def _raise_when(reason: Awaitable[str]) -> None:
    raise WorkerLostError(await reason, suspects=())  # it was asked for, so no model is to blame


def _memory_limit() -> int:
    """Return the board's memory or, if less, what our cgroup may use."""
    files = [f / name for f in host.cgroups() for name in ("memory.max", "memory.limit_in_bytes")]
    return int(min(psutil.virtual_memory().total, *filter(None, map(host.number, files)), 1 << 62))
