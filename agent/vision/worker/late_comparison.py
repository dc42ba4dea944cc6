"""Comparing a serving model with the one before it, on frames that come after the switch.

A blind model finds nothing, so only the previous one can tell which frames show something.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agent.config.sources import Motion, Source
from agent.errors import BlindModelError, ModelError
from agent.protocol import ipc
from agent.vision.checks.recent_frames import RecentFrames, finds_objects
from agent.vision.inference.model import Guard, Model
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.per_source import SourceContext, TrackIds
from agent.vision.sources.frames import Frame, Picture
from decoders.results import Detections, Result, Thresholds

SHARE = 0.1  # of the time, for which the previous model may run
ON_CHANGE = Motion(interval=3600)


@dataclass
class _Pace:
    due: float = 0  # by the monotonic clock
    queued: bool = False
    confirming: bool = False  # its last frame showed something, which a second has to show too


class LateComparison:
    """`claim` is called from the sources' threads, and all else from the one that loads models."""

    def __init__(
        self,
        request: ipc.Compare,
        sources: Mapping[str, Source],
        load: Callable[[], tuple[Model, Guard]],
    ) -> None:
        self.id = request.id
        self.frames = RecentFrames(sources)
        self._load = load
        self._previous: tuple[Model, Guard] | None = None
        self._contexts: dict[str, SourceContext] = {}
        self._paces: dict[str, _Pace] = {}

    def claim(self, frame: Frame) -> bool:
        """Tell whether to call `advance` with this frame. Each source queues one at a time."""
        pace = self._paces.setdefault(frame.source, _Pace())
        rested = pace.confirming or time.monotonic() >= pace.due
        if pace.queued or not (rested and self.frames.is_due(frame)):
            return False
        pace.queued = True
        return True

    def advance(self, frame: Frame | None, serving: Model, guard: Guard) -> ipc.Compared | None:
        """Try a frame, and return the answer if there is one yet.

        With no frame, it only loads the previous model.
        """
        before = self.frames.kept()
        try:
            previous = self._previous or self._open(serving)
            if frame:
                self._sample(frame, *previous)
        except Exception as error:  # no fault of the previous model is worth a restart
            return ipc.Compared(note=f"not compared: {error}", id=self.id)
        try:
            if self.frames.kept() == before or self.frames.compare(serving, guard):
                return None
        except BlindModelError as error:
            return ipc.Compared(blind=str(error), id=self.id)
        self.frames.switch(serving, passed=True)
        return ipc.Compared(id=self.id)

    def release(self) -> Model | None:
        """Hand the previous model over to be closed. The next frame loads it again."""
        previous, self._previous, self._contexts = self._previous, None, {}
        return previous[0] if previous else None

    def _open(self, serving: Model) -> tuple[Model, Guard]:
        self._previous = model, guard = self._load()
        if not (labels := self.frames.shared_labels(serving, model)):
            raise ModelError("it has no label of use in common with the previous model")
        with guard():
            if finds_objects(model.lanes[0].infer(model.warm_up_picture, Thresholds())):
                raise ModelError("the previous model finds objects even in an empty picture")
        for name, source in self.frames.sources().items():
            detect = source.detect.model_copy(update={"classes": sorted(labels)})
            changes = {"detect": detect, "motion": ON_CHANGE, "track": False, "classify": {}}
            changes["pace"] = False  # It has its own share of the time, however busy the board is.
            self._contexts[name] = SourceContext(source.model_copy(update=changes), TrackIds())
            self._contexts[name].use(model)
        return model, guard

    def _sample(self, frame: Frame, model: Model, guard: Guard) -> None:
        pace, started = self._paces[frame.source], time.monotonic()
        if context := self._contexts.get(frame.source):  # new settings may have removed it
            context.analyser.activity = context.analyser.activity._replace(busy=pace.confirming)
            pace.confirming = self.frames.add(_infer(frame, context, model, guard))
        # The sources share the time evenly, and a confirming frame is paid for afterwards.
        cost = (time.monotonic() - started) * len(self._contexts) / SHARE
        pace.due, pace.queued = max(pace.due, started) + cost, False


def _infer(frame: Frame, context: SourceContext, model: Model, guard: Guard) -> Outcome:
    """Run the model as the pipeline would, with the source's crop, tiles and ignored areas."""

    def infer(picture: Picture) -> Result:
        with guard():
            return model.lanes[0].infer(picture, context.thresholds)

    scan = context.scanner.plan(frame, context.analyser.activity)
    scan.run(frame.picture, infer)
    result = context.scanner.result(scan)
    if isinstance(result, Detections):
        size = frame.picture.width, frame.picture.height
        result = context.analyser.observe(result, frame.time, size).detections
    return Outcome(frame, model, result=result, windows=scan.windows)
