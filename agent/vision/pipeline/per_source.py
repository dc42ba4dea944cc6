"""What the pipeline keeps for each source, from frame to frame and from model to model."""

import contextlib
import math
import threading
from collections.abc import Iterator

from agent.config.sources import Source
from agent.vision.inference.model import Model
from agent.vision.inference.requirements import conf_in_force, is_tracked
from agent.vision.pipeline.motion_gate import MotionGate
from agent.vision.tracking.scene import SceneAnalyser
from decoders.results import Thresholds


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
        self.source = source
        self.analyser = SceneAnalyser(source, track_ids, is_tracked(source))
        self.gate = MotionGate(source.motion) if source.motion else None
        self.entry, self.exit = CaptureOrder(), CaptureOrder()
        self.thresholds = Thresholds()

    def abandon(self) -> None:
        """A frame will never arrive, so nobody is to wait for it."""
        self.entry.release_all()
        self.exit.release_all()

    def use(self, model: Model) -> None:
        detect = self.source.detect
        self.analyser.use(model.labels, conf_in_force(self.source, model))
        wanted = None
        if detect.classes:
            wanted = frozenset(i for i, label in enumerate(model.labels) if label in detect.classes)
        self.thresholds = Thresholds(self.analyser.floor, detect.iou, wanted)
