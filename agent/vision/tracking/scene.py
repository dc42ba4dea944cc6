"""From one source's detections to its tracks, events and counts."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from agent.config.hours import Hours
from agent.config.sources import Rule, Source
from agent.ipc import Event
from agent.messages import ExitReason
from agent.system import clock
from agent.vision.tracking.lines import LineCounter
from agent.vision.tracking.tracker import Measurements, Track, Tracker
from agent.vision.tracking.zones import Region, ZoneCounter
from backends.contract import Array
from decoders.results import Detections

WEAK_SCORE = 0.1  # from here up, a detection can keep a track alive


@dataclass(frozen=True)
class Observation:
    detections: Detections
    events: list[Event]
    present: dict[str, int]  # by label
    zones: dict[str, dict[str, int]]  # by zone, then by label
    alerts: dict[str, list[str]] = field(default_factory=dict)  # in force, by zone


def score_floor(source: Source, conf: float, tracking: bool) -> float:
    """The lowest score that is of use."""
    return min(conf, WEAK_SCORE if tracking else conf, *source.detect.class_conf.values())


class SceneAnalyser:
    """Call `use` before the first frame, and `observe` in capture order."""

    def __init__(self, source: Source, track_ids: Iterator[int], tracking: bool) -> None:
        self.floor = 0.0
        self.busy = False  # something is under way that a skipped frame could miss
        self.moving: Array = np.zeros((0, 4))  # the boxes of the tracks that are not at rest
        self._source = source
        self._tracker = Tracker(track_ids) if tracking else None
        self._ignored = [Region(area) for area in source.ignore.values()]
        self._hours = {
            r.active: Hours(r.active, source.timezone) for r in source.rules() if r.active
        }
        self._zones = [ZoneCounter(name, zone) for name, zone in source.zones.items()]
        self._counters: list[ZoneCounter | LineCounter] = [
            *self._zones,
            *(LineCounter(name, line) for name, line in source.lines.items()),
        ]
        self._labels: list[str] = []
        self._thresholds = np.zeros(0, np.float32)
        self._track_ids: set[int] = set()
        self._cut_short: list[Event] = []  # by new settings; the next frame reports them

    def use(self, labels: Sequence[str], conf: float) -> None:
        """Take a new model. Tracks whose label it lacks are lost at the next frame."""
        self.floor = score_floor(self._source, conf, self._tracker is not None)
        self._labels = list(labels)
        own = self._source.detect.class_conf
        self._thresholds = np.array([own.get(label, conf) for label in labels], np.float32)
        if self._tracker:
            self._tracker.use(self._labels)
        self.busy = True  # the new model must see even a still scene

    def take_over(self, earlier: "SceneAnalyser") -> None:
        """Carry on from other settings. Only a zone or line that has changed starts afresh."""
        if self._tracker and earlier._tracker:
            self._tracker, self._track_ids = earlier._tracker, earlier._track_ids
        self._cut_short = earlier._cut_short
        fresh = {(type(counter), counter.name): counter for counter in self._counters}
        for counter in earlier._counters:
            key = type(counter), counter.name
            if key in fresh and fresh[key].rule == counter.rule:
                fresh[key] = counter
            else:
                self._cut_short += counter.finish("settings")
        self._counters = list(fresh.values())
        self._zones = [each for each in self._counters if isinstance(each, ZoneCounter)]

    def observe(self, detections: Detections, now: float, size: tuple[int, int]) -> Observation:
        boxes = detections.boxes / np.array(size * 2, float)
        if self._ignored:
            kept = self._not_ignored(boxes, detections.class_ids)
            detections, boxes = detections.select(kept), boxes[kept]
        strong = detections.scores >= self._thresholds[detections.class_ids]
        if self._tracker is None:
            self.busy = False
            present = Counter(self._labels[i] for i in detections.class_ids[strong].tolist())
            return Observation(detections.select(strong), self._owed(), dict(present), {})

        found = Measurements(boxes, detections.scores, detections.class_ids, strong)
        detections = replace(detections, track_ids=self._tracker.update(found, now))
        tracks = self._tracker.tracks()
        events = self._owed() + [_in_pixels(event, size) for event in self._events(tracks, now)]
        self.moving = self._tracker.moving()
        self.busy = len(self.moving) > 0 or any(counter.undecided for counter in self._counters)
        present = Counter(track.label for track in tracks if track.confirmed)
        zones = {zone.name: zone.counts() for zone in self._zones}
        alerts = {zone.name: raised for zone in self._zones if (raised := zone.alerts())}
        return Observation(detections.select(strong), events, dict(present), zones, alerts)

    def finish(self, reason: ExitReason) -> list[Event]:
        """Lose every track, and so close every visit. More frames may follow."""
        if self._tracker:
            self._tracker.clear()
        self.busy = True
        return self._owed() + [event for each in self._counters for event in each.finish(reason)]

    def _owed(self) -> list[Event]:
        events, self._cut_short = self._cut_short, []
        return events

    def _is_active(self, rule: Rule) -> bool:
        """A false alarm does less harm than a missed one, so a clock that is not set says yes."""
        return not (rule.active and clock.is_set()) or time.time() in self._hours[rule.active]

    def _not_ignored(self, boxes: Array, class_ids: Array) -> Array:
        rows = zip(class_ids.tolist(), boxes.tolist(), strict=True)
        regions = [region for region in self._ignored if self._is_active(region.rule)]
        ignored = [any(r.holds(self._labels[i], box) for r in regions) for i, box in rows]
        return ~np.array(ignored, bool)

    def _events(self, tracks: list[Track], now: float) -> list[Event]:
        alive = {track.id for track in tracks}
        lost, self._track_ids = sorted(self._track_ids - alive), alive
        seen = [track for track in tracks if track.seen]
        events: list[Event | None] = []
        for counter in self._counters:
            if self._is_active(counter.rule):
                events += [counter.lose(track_id) for track_id in lost]
                events += counter.update(seen, now)
            else:
                events += counter.finish("inactive")
        return [event for event in events if event is not None]


def _in_pixels(event: Event, size: tuple[int, int]) -> Event:
    if event.box is None or event.score is None:
        return event
    box = [round(value * side, 1) for value, side in zip(event.box, size * 2, strict=True)]
    return replace(event, box=box, score=round(event.score, 3))
