"""Frames in, results out: one thread for each slot of a model, and capture order per source."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from agent.config.sources import Source
from agent.protocol.ipc import SourceState
from agent.protocol.messages import Event
from agent.protocol.topics import DEFAULT_MODEL
from agent.vision.inference.model import Guard, Lane, Model
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.per_source import SourceContext, TrackIds
from agent.vision.pipeline.starvation import Starvation
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.frames import Frame, Picture
from agent.vision.sources.manager import SourceManager
from agent.vision.sources.reader import Tap
from agent.vision.sources.view.memory import ViewMemory
from agent.vision.tracking.activity import Activity
from backends.contract import Array
from decoders import BOX_TASKS
from decoders.results import Classes, Detections, Result, Thresholds


class Sink(Protocol):
    """Receives a pipeline's work. Many threads call it, but one at a time for each source."""

    def frame(self, outcome: Outcome) -> None: ...

    def look(self, outcome: Outcome) -> None:
        """A second stage has classified a crop, which is the picture of the outcome's frame."""

    def state(self, source: str, state: SourceState) -> None: ...

    def detections_stopped(self, source: str, events: Sequence[Event]) -> None:
        """No more detections are coming for now. The events close the open zone visits."""

    def failure(self, error: Exception, model: Model | None = None) -> None:
        """The pipeline is broken, and must not be used again."""


@dataclass
class _Serving:
    """A model, and the threads that take its sources' frames through it."""

    model: Model
    guard: Guard
    sources: frozenset[str]
    stop: threading.Event = field(default_factory=threading.Event)
    lanes: list[tuple[threading.Thread, threading.Lock]] = field(default_factory=list)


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
        certificates: Certificates | None = None,
        views: ViewMemory | None = None,
        on_outputs: Callable[[Frame, Lane, Sequence[Array]], None] | None = None,
    ) -> None:
        self.used_backends: set[str] = set()  # whose chips may hold what only a restart frees
        self._serving: dict[str, _Serving] = {}  # by the name that sources know it by
        self._sink, self._track_ids = sink, track_ids
        self._on_outputs = on_outputs
        self._contexts = {
            name: SourceContext(source, track_ids) for name, source in sources.items()
        }
        self._changes = ThreadPoolExecutor(1, "source states")
        self._opened = threading.Event()
        self._sources = SourceManager(
            sources,
            self._on_state,
            resume=resume or {},
            retry=retry,
            certificates=certificates,
            views=views,
        )
        self._opened.set()

    def model(self, name: str) -> Model | None:
        serving = self._serving.get(name)
        return serving.model if serving else None

    @property
    def models(self) -> dict[str, Model]:
        return {name: serving.model for name, serving in self._serving.items()}

    def serve(self, model: Model, guard: Guard = nullcontext, name: str = DEFAULT_MODEL) -> None:
        """Start on a model, with none of that name serving. `guard` goes around each frame."""
        contexts = {n: each for n, each in self._contexts.items() if each.source.model == name}
        serving = self._serving[name] = _Serving(model, guard, frozenset(contexts))
        self.used_backends.add(model.info.backend)
        for source, context in contexts.items():
            with context.exit.after(0):
                context.use(model)
                if model.info.task not in BOX_TASKS:
                    self._sink.detections_stopped(source, context.analyser.finish("settings"))
        for lane in model.lanes:
            in_use = threading.Lock()
            thread = threading.Thread(target=self._run, args=(serving, lane, in_use), daemon=True)
            serving.lanes.append((thread, in_use))
            thread.start()

    def pause(self, name: str = DEFAULT_MODEL) -> Model | None:
        """Finish the model's frames in flight, and hand it back. The others carry on."""
        if (serving := self._serving.get(name)) is None:
            return None
        serving.stop.set()
        self._sources.wake()
        for thread, in_use in serving.lanes:
            thread.join()
            with in_use:  # another model's source may be having a crop classified
                pass
        return self._serving.pop(name).model

    def pause_all(self) -> None:
        for serving in self._serving.values():
            serving.stop.set()
        for name in list(self._serving):
            self.pause(name)

    def reconfigure(self, sources: Mapping[str, Source], switched: Callable[[], None]) -> None:
        """Apply the difference. `switched` is called between the old reports and the new."""
        paused = dict(self._serving)
        self.pause_all()
        before = {name: each.source for name, each in self._contexts.items()}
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
                self._sources.change(name, source)
                with self._contexts[name].exit.after(0):
                    self._contexts[name].change(source)
                    if source.model not in paused:  # it may never come
                        events = self._contexts[name].analyser.finish("settings")
                        self._sink.detections_stopped(name, events)
        for name, serving in paused.items():
            self.serve(serving.model, serving.guard, name)

    @contextmanager
    def between_frames(self, name: str) -> Iterator[None]:
        """Lend out the first lane of a serving model, under its guard."""
        serving = self._serving[name]
        with serving.lanes[0][1], serving.guard():
            yield

    def exercise(self, name: str = DEFAULT_MODEL) -> Result | None:
        """Infer once on the warm-up picture, between two frames."""
        if (serving := self._serving.get(name)) is None:
            return None
        with self.between_frames(name):
            return serving.model.lanes[0].infer(serving.model.warm_up_picture, Thresholds())

    def classify(self, name: str, crop: Frame) -> Outcome | None:
        """Run a model for another's source, between its own frames. None while it is away."""
        if (serving := self._serving.get(name)) is None or not serving.lanes:
            return None
        locks = [in_use for _, in_use in serving.lanes]
        number = next((n for n, in_use in enumerate(locks) if not in_use.locked()), 0)
        with locks[number]:
            if serving.stop.is_set():
                return None
            try:
                with serving.guard():
                    look = Outcome(crop, serving.model)
                    look.result = serving.model.lanes[number].infer(crop.picture, Thresholds(0))
                    look.lap("infer")
            except Exception as error:
                self._sink.failure(error, serving.model)
                return None
            self._sink.look(look)  # under the lock, or the model could be closed meanwhile
        return look

    def tap(self, source: str, tap: Tap | None) -> None:
        self._sources.tap(source, tap)

    def close(self) -> None:
        self._sources.close()
        self._changes.shutdown(wait=False)

    def _run(self, serving: _Serving, lane: Lane, in_use: threading.Lock) -> None:
        try:
            while frame := self._sources.take(serving.stop, serving.sources):
                self._process(Outcome(frame, serving.model), lane, in_use, serving.guard)
                del frame  # or each waiting lane would hold megabytes of pixels
        except Exception as error:
            self._sink.failure(error, serving.model)
            for context in self._contexts.values():
                context.abandon()

    def _process(self, outcome: Outcome, lane: Lane, in_use: threading.Lock, guard: Guard) -> None:
        frame, context = outcome.frame, self._contexts[outcome.frame.source]
        with context.entry.in_order(frame.sequence):
            scan = context.scanner.plan(frame, context.analyser.activity)
            self._sources.set_quiet(frame.source, scan.is_quiet)
        outcome.windows = scan.windows
        infer = partial(self._infer, lane, in_use, guard, outcome, context.thresholds)
        scan.run(frame.picture, infer)
        with context.exit.in_order(frame.sequence):
            merging = time.monotonic()
            outcome.result = context.scanner.result(scan)
            if context.source.tiles:
                outcome.stages["merge"] = time.monotonic() - merging
                ran = len(scan.chosen)
                outcome.work.update(tiles_run=ran, tiles_skipped=len(scan.windows) - ran)
            self._observe(context, outcome)
            if context.source.zones or context.source.lines:
                context.starvation.observe(frame, scan.urgent)
            self._report_state(frame.source, context)
            self._sink.frame(outcome)

    def _infer(
        self,
        lane: Lane,
        in_use: threading.Lock,
        guard: Guard,
        outcome: Outcome,
        thresholds: Thresholds,
        picture: Picture,
    ) -> Result:
        """One window of a frame. Each has the guard's whole time."""
        with in_use, guard():
            placement = lane.prepare(picture)
            outcome.lap("prepare")
            outputs = lane.run()
            outcome.lap("infer")
            result = lane.decode(outputs, placement, thresholds)
            outcome.lap("decode")
            if self._on_outputs:
                self._on_outputs(outcome.frame, lane, outputs)
            return result

    def _observe(self, context: SourceContext, outcome: Outcome) -> None:
        frame, started = outcome.frame, time.monotonic()
        if isinstance(outcome.result, Detections):
            if context.frozen:  # Whoever is in that picture may have left long ago.
                outcome.result = outcome.result.select(np.zeros(len(outcome.result), bool))
            context.analyser.hold_alerts(frame.repeated)
            size = (frame.picture.width, frame.picture.height)
            stage = context.second_stage
            describe = partial(stage.describe, self, outcome) if stage else None
            observe = context.analyser.observe
            outcome.observation = observe(outcome.result, frame.time, size, describe)
            outcome.result = outcome.observation.detections
            outcome.stages["track"] = time.monotonic() - started - outcome.stages.get("classify", 0)
        elif isinstance(outcome.result, Classes) and outcome.result.independent:
            outcome.result = context.analyser.reported(outcome.result)

    def _on_state(self, source: str, state: SourceState) -> None:
        # On a thread of its own, as it waits for frames that the caller may be holding.
        self._opened.wait()
        self._changes.submit(self._change_state, source, state, self._sources.taken(source))

    def _change_state(self, source: str, state: SourceState, frames_before: int) -> None:
        context = self._contexts[source]
        try:
            context.frozen = state.problem == "source_frozen" and bool(context.source.counters())
            if state.state == "up" and not context.frozen:
                with context.exit.after(0):
                    if context.camera.problem == "source_frozen":  # Whoever is there is real now.
                        context.analyser.activity = Activity()
                    context.camera = state
                    self._report_state(source, context)
                return
            with context.exit.after(frames_before):
                self._sink.detections_stopped(source, context.analyser.finish("source_down"))
                context.camera, context.starvation = state, Starvation()
                self._report_state(source, context)
        except Exception as error:
            self._sink.failure(error)

    def _report_state(self, source: str, context: SourceContext) -> None:
        """The caller must hold the context's exit."""
        if context.state != context.reported:
            context.reported = context.state
            self._sink.state(source, context.reported)
