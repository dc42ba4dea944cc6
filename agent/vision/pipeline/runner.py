"""Frames in, results out: one thread for each slot of the model, and capture order per source."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from agent.config.sources import Source
from agent.ipc import Event, SourceState
from agent.vision.inference.model import Lane, Model
from agent.vision.pipeline.per_source import SourceContext, TrackIds
from agent.vision.pipeline.scanner import Scan
from agent.vision.sources.frames import Frame, Picture
from agent.vision.sources.manager import SourceManager
from agent.vision.tracking.scene import Observation
from backends.contract import Array
from decoders.objects import TASKS
from decoders.results import Detections, Result, Thresholds


@dataclass
class Outcome:
    frame: Frame
    model: Model
    started: float = field(default_factory=time.monotonic)
    stages: dict[str, float] = field(default_factory=dict)  # seconds
    result: Result | None = None  # None if the motion gate skipped the frame
    observation: Observation | None = None  # for tasks that give detections
    scan: Scan | None = None

    def lap(self, stage: str) -> None:
        """Add to a stage all the time that no stage has yet."""
        spent = time.monotonic() - self.started - sum(self.stages.values())
        self.stages[stage] = self.stages.get(stage, 0) + spent


class Sink(Protocol):
    """Where a pipeline's work goes. It is called from many threads, one at a time per source."""

    def frame(self, outcome: Outcome) -> None: ...

    def state(self, source: str, state: SourceState) -> None: ...

    def detections_stopped(self, source: str, events: Sequence[Event]) -> None:
        """No more detections are coming for now. The events close the open zone visits."""

    def failure(self, error: Exception, model: Model | None = None) -> None:
        """The pipeline is broken, and must not be used again."""


class Pipeline:
    """Opens the sources at once, and keeps them open while models come and go."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        sink: Sink,
        track_ids: TrackIds,
        *,
        resume: Mapping[str, tuple[int, float]] | None = None,
        retry: bool = True,
        on_outputs: Callable[[Frame, Lane, Sequence[Array]], None] | None = None,
    ) -> None:
        self.model: Model | None = None
        self._sink, self._track_ids = sink, track_ids
        self._on_outputs = on_outputs
        self._guard: Callable[[], AbstractContextManager[Any]] = nullcontext
        self._contexts = {
            name: SourceContext(source, track_ids) for name, source in sources.items()
        }
        self._stop = threading.Event()
        self._lanes: list[tuple[threading.Thread, threading.Lock]] = []
        self._changes = ThreadPoolExecutor(1, "source states")
        self._opened = threading.Event()
        self._sources = SourceManager(sources, self._on_state, resume=resume or {}, retry=retry)
        self._opened.set()

    def serve(
        self, model: Model, guard: Callable[[], AbstractContextManager[Any]] = nullcontext
    ) -> None:
        """Start on a model, with none serving. `guard` goes around the work on each frame."""
        self.model, self._guard = model, guard
        self._stop.clear()
        for name, context in self._contexts.items():
            with context.exit.after(0):
                context.use(model)
                if model.info.task not in TASKS:
                    self._sink.detections_stopped(name, context.analyser.finish("settings"))
        for lane in model.lanes:
            in_use = threading.Lock()
            thread = threading.Thread(target=self._run, args=(model, lane, in_use), daemon=True)
            self._lanes.append((thread, in_use))
            thread.start()

    def pause(self) -> Model | None:
        """Finish the frames in flight, and hand back the model."""
        self._stop.set()
        self._sources.wake()
        while self._lanes:
            self._lanes.pop()[0].join()
        model, self.model = self.model, None
        return model

    def reconfigure(self, sources: Mapping[str, Source], switched: Callable[[], None]) -> None:
        """Apply the difference. `switched` is called between the old reports and the new."""
        model, before = self.pause(), {name: each.source for name, each in self._contexts.items()}
        kept = {
            n for n, source in before.items() if n in sources and source.captures_like(sources[n])
        }
        reached = {name: self._sources.stop(name) for name in before.keys() - kept}
        self._changes.submit(lambda: None).result()  # their last states have now been reported
        for name in reached:
            events = self._contexts.pop(name).analyser.finish("settings")
            self._sink.detections_stopped(name, events)
            self._sink.state(name, SourceState("down"))
        switched()
        for name, source in sources.items():
            if name not in kept:
                self._contexts[name] = SourceContext(source, self._track_ids)
                same_url = name in before and before[name].url == source.url
                self._sources.start(name, source, reached[name] if same_url else None)
            elif source != before[name]:
                with self._contexts[name].exit.after(0):
                    self._contexts[name].change(source, self._sources.taken(name))
        if model:
            self.serve(model, self._guard)

    def exercise(self) -> Result | None:
        """Infer once on the warm-up picture, between two frames."""
        if self.model is None:
            return None
        with self._lanes[0][1], self._guard():
            return self.model.lanes[0].infer(self.model.warm_up_picture, Thresholds())

    def close(self) -> None:
        self._sources.close()
        self._changes.shutdown(wait=False)

    def _run(self, model: Model, lane: Lane, in_use: threading.Lock) -> None:
        try:
            while frame := self._sources.take(self._stop):
                self._process(Outcome(frame, model), lane, in_use)
                del frame  # or each waiting lane would hold megabytes of pixels
        except Exception as error:
            self._sink.failure(error, model)
            for context in self._contexts.values():
                context.abandon()

    def _process(self, outcome: Outcome, lane: Lane, in_use: threading.Lock) -> None:
        frame, context = outcome.frame, self._contexts[outcome.frame.source]
        with context.entry.in_order(frame.sequence) if context.source.motion else nullcontext():
            scan = outcome.scan = context.scanner.plan(frame, context.analyser)
        scan.run(frame.picture, partial(self._infer, lane, in_use, outcome, context.thresholds))
        with context.exit.in_order(frame.sequence):
            merging = time.monotonic()
            outcome.result = context.scanner.result(scan)
            if context.source.tiles:
                outcome.stages["merge"] = time.monotonic() - merging
            self._observe(context, outcome)
            self._sink.frame(outcome)

    def _infer(
        self,
        lane: Lane,
        in_use: threading.Lock,
        outcome: Outcome,
        thresholds: Thresholds,
        picture: Picture,
    ) -> Result:
        """One window of a frame. Each has the guard's whole time."""
        with in_use, self._guard():
            placement = lane.prepare(picture)
            outcome.lap("prepare")
            outputs = lane.run()
            outcome.lap("infer")
            result = lane.decode(outputs, placement, thresholds)
            outcome.lap("decode")
            if self._on_outputs:
                self._on_outputs(outcome.frame, lane, outputs)
            return result

    @staticmethod
    def _observe(context: SourceContext, outcome: Outcome) -> None:
        frame, started = outcome.frame, time.monotonic()
        if isinstance(outcome.result, Detections):
            size = (frame.picture.width, frame.picture.height)
            outcome.observation = context.analyser.observe(outcome.result, frame.time, size)
            outcome.result = outcome.observation.detections
            outcome.stages["track"] = time.monotonic() - started

    def _on_state(self, source: str, state: SourceState) -> None:
        # On a thread of its own, as it waits for frames that the caller may be holding.
        self._opened.wait()
        self._changes.submit(self._change_state, source, state, self._sources.taken(source))

    def _change_state(self, source: str, state: SourceState, frames_before: int) -> None:
        context = self._contexts[source]
        try:
            if state.state == "up":
                self._sink.state(source, state)
                return
            with context.exit.after(frames_before):
                self._sink.detections_stopped(source, context.analyser.finish("source_down"))
                self._sink.state(source, state)
        except Exception as error:
            self._sink.failure(error)
