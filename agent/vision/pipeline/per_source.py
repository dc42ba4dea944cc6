"""What the pipeline keeps for each source, from frame to frame and from model to model."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent.config.sources import Source
from agent.protocol.ipc import SourceState
from agent.vision.inference.model import Model
from agent.vision.inference.requirements import conf_in_force, is_tracked
from agent.vision.pipeline.scanner import Scanner
from agent.vision.pipeline.starvation import Starvation
from agent.vision.tracking.scene import SceneAnalyser
from decoders.results import Thresholds

if TYPE_CHECKING:
    from agent.vision.pipeline.second_stage import SecondStage


class TrackIds:
    """Counts up, for all sources at once, and can say how far it has got."""

    def __init__(self, first: int = 1) -> None:
        self.upcoming = first
        self._lock = threading.Lock()

    def __iter__(self) -> "TrackIds":
        return self

    def __next__(self) -> int:
        with self._lock:
            self.upcoming += 1
            return self.upcoming - 1


class CaptureOrder:
    """Lets frames that are worked on side by side through one step in capture order."""

    def __init__(self) -> None:
        self._passed: float = 0
        self._moved = threading.Condition()

    @contextlib.contextmanager
    def in_order(self, sequence: int) -> Iterator[None]:
        with self.after(sequence):
            yield
            self._passed += 1
            self._moved.notify_all()

    @contextlib.contextmanager
    def after(self, count: int) -> Iterator[None]:
        """Hold the step between two frames, once so many have passed."""
        with self._moved:
            self._moved.wait_for(lambda: self._passed >= count)
            yield

    def release_all(self) -> None:
        with self._moved:
            self._passed = math.inf
            self._moved.notify_all()


class SourceContext:
    def __init__(self, source: Source, track_ids: TrackIds) -> None:
        self.source, self._track_ids = source, track_ids
        self.analyser = SceneAnalyser(source, track_ids, is_tracked(source))
        self.second_stage = _second_stage(source)
        self.entry, self.exit = CaptureOrder(), CaptureOrder()
        self.thresholds = Thresholds()
        self.frozen = False  # Its rules see nothing while the camera has `source_frozen`.
        self.starvation = Starvation()
        self.camera = self.reported = SourceState("down")

    @property
    def state(self) -> SourceState:
        """A fault of the camera's own matters more than a want of frames."""
        is_working = self.camera.state == "up" and not self.camera.fault
        return (is_working and self.starvation.state) or self.camera

    def change(self, source: Source) -> None:
        """Take new settings, with no frame in flight. Call `use` next."""
        earlier = self.analyser
        self.source = source
        self.analyser = SceneAnalyser(source, self._track_ids, is_tracked(source))
        self.analyser.take_over(earlier)
        self.second_stage = _second_stage(source, self.second_stage)

    def abandon(self) -> None:
        """A frame will never arrive, so nobody is to wait for it."""
        self.entry.release_all()
        self.exit.release_all()

    def use(self, model: Model) -> None:
        detect = self.source.detect
        self.scanner, self.starvation = Scanner(self.source, model), Starvation()
        self.analyser.use(model.labels, conf_in_force(self.source, model))
        wanted = None
        if detect.classes:
            wanted = frozenset(i for i, label in enumerate(model.labels) if label in detect.classes)
        self.thresholds = Thresholds(self.analyser.floor, detect.iou, wanted)


def _second_stage(source: Source, earlier: "SecondStage | None" = None) -> "SecondStage | None":
    if not source.classify:
        return None
    from agent.vision.pipeline.second_stage import SecondStage

    return SecondStage(source, earlier)
