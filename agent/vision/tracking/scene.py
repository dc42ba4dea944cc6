"""From one source's detections to its tracks, events and counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from agent.config.sources import Source
from agent.ipc import Event
from agent.vision.tracking.tracker import Measurements, Track, Tracker
from agent.vision.tracking.zones_and_lines import Area, LineCounter, ZoneCounter
from backends.contract import Array
from decoders.results import Detections

WEAK_SCORE = 0.1  # from here up, a detection can keep a track alive


@dataclass(frozen=True)
class Observation:
    detections: Detections
    events: list[Event]
    present: dict[str, int]  # by label
    zones: dict[str, dict[str, int]]  # by zone, then by label


def score_floor(source: Source, conf: float, tracking: bool) -> float:
    """The lowest score that is of use."""
    return min(conf, WEAK_SCORE if tracking else conf, *source.detect.class_conf.values())


class SceneAnalyser:
    """Call `use` before the first frame, and `observe` in capture order."""

    def __init__(self, source: Source, track_ids: Iterator[int], tracking: bool) -> None:
        self.floor = 0.0
        self.busy = False  # something is under way that a skipped frame could miss
        self._source = source
        self._tracker = Tracker(track_ids) if tracking else None
        self._ignored = [Area(zone) for zone in source.ignore.values()]
        self._zones = [ZoneCounter(name, zone) for name, zone in source.zones.items()]
        self._counters: list[ZoneCounter | LineCounter] = [
            *self._zones,
            *(LineCounter(name, line) for name, line in source.lines.items()),
        ]
        self._labels: list[str] = []
        self._thresholds = np.zeros(0, np.float32)
        self._track_ids: set[int] = set()

    def use(self, labels: Sequence[str], conf: float) -> None:
        """Take a new model. Tracks whose label it lacks are lost at the next frame."""
        self.floor = score_floor(self._source, conf, self._tracker is not None)
        self._labels = list(labels)
        own = self._source.detect.class_conf
        self._thresholds = np.array([own.get(label, conf) for label in labels], np.float32)
        if self._tracker:
            self._tracker.use(self._labels)
        self.busy = True  # the new model must see even a still scene

    def observe(self, detections: Detections, time: float, size: tuple[int, int]) -> Observation:
        boxes = detections.boxes / np.array(size * 2, float)
        if self._ignored:
            kept = self._not_ignored(boxes, detections.class_ids)
            detections, boxes = detections.select(kept), boxes[kept]
        strong = detections.scores >= self._thresholds[detections.class_ids]
        if self._tracker is None:
            self.busy = False
            present = Counter(self._labels[i] for i in detections.class_ids[strong].tolist())
            return Observation(detections.select(strong), [], dict(present), {})

        found = Measurements(boxes, detections.scores, detections.class_ids, strong)
        detections = replace(detections, track_ids=self._tracker.update(found, time))
        tracks = self._tracker.tracks()
        events = self._events(tracks, time)
        self.busy = not self._tracker.at_rest or any(
            counter.undecided for counter in self._counters
        )
        present = Counter(track.label for track in tracks if track.confirmed)
        zones = {zone.name: zone.counts() for zone in self._zones}
        return Observation(detections.select(strong), events, dict(present), zones)

    def finish(self, time: float) -> list[Event]:
        """Lose every track, and so close every visit. More frames may follow."""
        if self._tracker:
            self._tracker.clear()
        self.busy = True
        return self._events([], time)

    def _not_ignored(self, boxes: Array, class_ids: Array) -> Array:
        rows = zip(class_ids.tolist(), boxes.tolist(), strict=True)
        ignored = [any(a.holds(self._labels[i], box) for a in self._ignored) for i, box in rows]
        return ~np.array(ignored, bool)

    def _events(self, tracks: list[Track], time: float) -> list[Event]:
        alive = {track.id for track in tracks}
        lost, self._track_ids = sorted(self._track_ids - alive), alive
        events = [counter.lose(track_id) for counter in self._counters for track_id in lost]
        events += [counter.update(t, time) for counter in self._counters for t in tracks if t.seen]
        return [event for event in events if event is not None]
