"""The worker's main loop: it does as the supervisor tells it, and reports."""

import contextlib
import faulthandler
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from agent.protocol import ipc
from agent.system import logs, memory
from agent.system.logs import log
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.per_source import TrackIds
from agent.vision.pipeline.runner import Pipeline
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.view.memory import ViewMemory
from agent.vision.worker.crash_isolation import CrashIsolation
from agent.vision.worker.heartbeat import Heartbeat
from agent.vision.worker.model_swap import ModelSwapper
from agent.vision.worker.reporter import Reporter
from backends.contract import Accelerator
from backends.table import BACKENDS, import_backend

if TYPE_CHECKING:
    from agent.vision.worker.clips import ClipRecorder
    from agent.vision.worker.late_comparison import LateComparison


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._incoming = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def send(self, report: ipc.Report) -> None:
        packed = ipc.pack(report)
        with self._sending, contextlib.suppress(OSError):  # `receive` sees the supervisor go
            self._socket.sendall(packed)

    def receive(self) -> Any:
        """Return the next request, or None when it is time to stop."""
        try:
            header = self._incoming.read(ipc.HEADER.size)
        except OSError:
            return None
        return pickle.loads(self._incoming.read(*ipc.HEADER.unpack(header))) if header else None


class Worker:
    def __init__(self, setup: ipc.Setup, send: Callable[[ipc.Report], None]) -> None:
        self._send = send
        self._setup = setup
        self._heartbeat = Heartbeat(send, setup.hang_timeout)
        track_ids = TrackIds(setup.next_track_id)
        self._isolation = CrashIsolation(send)
        self._swappers: dict[str, ModelSwapper] = {}  # by the model's name
        self._reporter = Reporter(setup.sources, track_ids, send, self._remember)
        certificates = Certificates(
            dict(setup.certificates), lambda *accepted: send(ipc.CertificateAccepted(*accepted))
        )
        views = ViewMemory(dict(setup.views), lambda *changed: send(ipc.ViewsChanged(*changed)))
        self._pipeline = Pipeline(
            setup.sources,
            self._reporter,
            track_ids,
            resume=setup.resume,
            certificates=certificates,
            views=views,
        )
        # Models are touched by one thread at a time, while the main one stays free to listen.
        self._model_thread = ThreadPoolExecutor(1, "models")
        self._recorders: dict[str, ClipRecorder] = {}  # by source
        self._backends: list[str] | None = None

    def handle(self, request: ipc.Request) -> None:
        match request:
            case ipc.Watch(sources, seconds):
                self._reporter.watch(sources, seconds)
            case ipc.TakeSnapshot(source, annotated):
                jpeg = self._reporter.snapshot(source, annotated)
                self._send(ipc.Snapshot(source, jpeg, id=request.id))
            case ipc.TakeSample(source):
                self._send(replace(self._reporter.sample(source), id=request.id))
            case ipc.RecordClip() | ipc.StopClip():
                self._record_clip(request)
            case _:
                self._model_thread.submit(self._handle_on_model_thread, request)

    def close(self) -> None:
        """Close the sources and the models. If that hangs, the supervisor kills this process."""
        self._pipeline.close()
        self._model_thread.submit(self._unload_all).result()

    def _record_clip(self, request: ipc.RecordClip | ipc.StopClip) -> None:
        from agent.vision.worker.clips import ClipRecorder

        if earlier := self._recorders.pop(request.source, None):
            earlier.stop()
            self._pipeline.tap(request.source, None)
        if isinstance(request, ipc.RecordClip):
            recorder = self._recorders[request.source] = ClipRecorder(request, self._send)
            self._pipeline.tap(request.source, recorder.offer)

    def _unload_all(self) -> None:
        for swapper in self._swappers.values():
            swapper.unload()

    def _swapper(self, name: str) -> ModelSwapper:
        if name not in self._swappers:
            parts = self._pipeline, self._heartbeat, self._isolation, self._send
            self._swappers[name] = ModelSwapper(name, self._setup, *parts)
        return self._swappers[name]

    def _remember(self, outcome: Outcome) -> None:
        if (request := outcome.model.request) is None:
            return
        swapper = self._swappers[request.name]
        if swapper.recent:
            swapper.recent.add(outcome)
        if (late := swapper.late) and late.claim(outcome.frame):
            self._model_thread.submit(self._advance_comparison, swapper, late, outcome)

    def _advance_comparison(
        self, swapper: ModelSwapper, late: "LateComparison", outcome: Outcome
    ) -> None:
        try:
            swapper.advance_comparison(late, outcome.frame)
        except Exception as error:
            self._reporter.failure(error, outcome.model)

    def _handle_on_model_thread(self, request: ipc.Request) -> None:
        try:
            if isinstance(request, ipc.Load | ipc.Configure):  # either may need the room
                for swapper in self._swappers.values():
                    swapper.close_previous()
            match request:
                case ipc.Load():
                    self._swapper(request.name).swap(request)
                case ipc.Compare(previous):
                    self._swapper(previous.name).start_comparison(request)
                case ipc.Unload(name):
                    self._swapper(name).unload()
                    self._isolation.leave(name)
                case ipc.Configure():
                    self._configure(request)
                case ipc.Exercise(name):
                    started = time.monotonic()
                    self._pipeline.exercise(name)
                    self._send(ipc.Exercised(started, time.monotonic(), id=request.id))
                case ipc.ReadHealth():
                    self._send(replace(self._health(), id=request.id))
        except Exception as error:
            about = (
                self._pipeline.model(request.name) if isinstance(request, ipc.Exercise) else None
            )
            self._reporter.failure(error, about)

    def _configure(self, request: ipc.Configure) -> None:
        def switched() -> None:
            self._reporter.use(request.sources)
            for swapper in self._swappers.values():
                swapper.use(request.sources)
            self._send(ipc.Configured(id=request.id))

        self._setup = replace(self._setup, sources=request.sources)
        self._pipeline.reconfigure(request.sources, switched)
        for swapper in self._swappers.values():
            swapper.follow_thresholds()

    def _health(self) -> ipc.Health:
        memory.trim_heap()  # so that a past peak does not read as growth
        if self._backends is None:
            with self._heartbeat.within(self._setup.load_timeout, "looking for accelerators"):
                self._backends = [name for name in BACKENDS if import_backend(name).probe() is None]
        readings: dict[str, float] = {}
        in_use = {model.info.backend for model in self._pipeline.models.values()}
        for name in (name for name in BACKENDS if name in in_use and BACKENDS[name].accelerator):
            try:
                with self._heartbeat.within(2 * self._setup.hang_timeout, "reading sensors"):
                    readings |= cast(Accelerator, import_backend(name)).health()
            except Exception as error:  # a sensor is not worth a restart
                log.warning("cannot read the accelerator's sensors", cause=str(error))
        return ipc.Health(self._backends, readings)


def main() -> None:
    logs.as_json, logs.threshold = True, "debug"  # The supervisor filters the lines by level.
    faulthandler.enable(all_threads=False)  # so that a crash says where it was
    memory.tune_allocator()
    channel = Channel(int(sys.argv[1]))
    if setup := channel.receive():
        worker = Worker(setup, channel.send)
        while request := channel.receive():
            worker.handle(request)
        worker.close()
    os._exit(0)  # a reader may be deep in a network call
