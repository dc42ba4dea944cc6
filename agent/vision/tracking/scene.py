"""From one source's detections to its tracks, events and counts."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from agent.config.hours import Hours
from agent.config.sources import Conditional, Point, Rule, Source
from agent.protocol.messages import Attributes, Event, ExitReason
from agent.system import clock
from agent.vision.tracking.activity import Activity
from agent.vision.tracking.labels import Labeller, Sightings
from agent.vision.tracking.lines import LineCounter
from agent.vision.tracking.routes import RouteCounter
from agent.vision.tracking.tracker import Measurements, Track, Tracker
from agent.vision.tracking.zones import Region, ZoneCounter
from backends.contract import Array
from decoders.results import Classes, Detections

WEAK_SCORE = 0.1  # from here up, a detection can keep a track alive

# Gives detections their attributes. It is also told the ids of all the tracks that are alive.
Describe = Callable[[Detections, Collection[int]], Detections]


@dataclass(frozen=True)
class Observation:
    detections: Detections
    events: list[Event]
    present: dict[str, int]  # by label
    zones: dict[str, dict[str, int]]  # by zone, then by label
    alerts: dict[str, list[str]] = field(default_factory=dict)  # in force, by zone


def score_floor(source: Source, conf: float, tracking: bool) -> float:
    """Return the lowest score that is of use."""
    return min(conf, WEAK_SCORE if tracking else conf, *source.detect.class_conf.values())


class SceneAnalyser:
    """Call `use` before the first frame, and `observe` in capture order."""

    def __init__(self, source: Source, track_ids: Iterator[int], tracking: bool) -> None:
        self.floor = 0.0
        self.activity = Activity()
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
        self._routes = RouteCounter(source.routes)
        self._labels: list[str] = []
        self._counted: set[str] = set()  # the labels that a rule applies to, or all with no rule
        self._thresholds = np.zeros(0, np.float32)
        self._labeller = Labeller()
        self._size = (1, 1)  # of the latest frame
        self._attributes: dict[int, Attributes] = {}  # by track
        self._cut_short: list[Event] = []  # by new settings; the next frame reports them

    def use(self, labels: Sequence[str], conf: float) -> None:
        """Take a model and its threshold. Tracks that they rule out are lost at the next frame."""
        self.floor = score_floor(self._source, conf, self._tracker is not None)
        self._labels, self._conf = list(labels), conf
        found = self._source.detect.classes or labels
        lists = [counter.rule.classes or found for counter in self._counters] or [found]
        self._counted = {label for each in lists for label in each}
        ids = {label: class_id for class_id, label in enumerate(labels)}
        self._tracked_as = np.array([ids[label] for label in labels])  # classes may share a label
        own = self._source.detect.class_conf
        self._thresholds = np.array([own.get(label, conf) for label in labels], np.float32)
        if self._tracker:
            self._tracker.use(self._labels, self._thresholds)
        self.activity = Activity()  # The new model must see even a still scene.

    def take_over(self, earlier: "SceneAnalyser") -> None:
        """Carry on from other settings. Only a zone or line that has changed starts afresh."""
        if self._tracker and earlier._tracker:
            self._tracker, self._labeller = earlier._tracker, earlier._labeller
        if self._source.classify == earlier._source.classify:
            self._attributes = earlier._attributes
        self._cut_short, self._size = earlier._cut_short, earlier._size
        fresh = {(type(counter), counter.name): counter for counter in self._counters}
        for counter in earlier._counters:
            key = type(counter), counter.name
            if key in fresh and fresh[key].rule == counter.rule:
                fresh[key] = counter
            else:
                closed = earlier._matching(counter, counter.finish("settings"))
                self._cut_short += earlier._completed(closed)
        self._counters = list(fresh.values())
        lines, before = self._source.lines, earlier._source.lines
        self._routes.take_over(earlier._routes, [n for n in lines if lines[n] == before.get(n)])
        self._zones = [each for each in self._counters if isinstance(each, ZoneCounter)]

    def reported(self, attributes: Classes) -> Classes:
        """Return the attributes that reach their own thresholds."""
        return attributes.select(attributes.scores >= self._thresholds[attributes.class_ids])

    def observe(
        self,
        detections: Detections,
        now: float,
        size: tuple[int, int],
        describe: Describe | None = None,
    ) -> Observation:
        classes = detections.class_ids.max(initial=0) + 1
        if classes > len(self._labels):  # some heads show only by a result that they have more
            self.use([*self._labels, *map(str, range(len(self._labels), classes))], self._conf)
        self._size = size
        boxes = detections.boxes / np.array(size * 2, float)
        if self._ignored:
            kept = self._not_ignored(boxes, detections.class_ids)
            detections, boxes = detections.select(kept), boxes[kept]
        strong = detections.scores >= self._thresholds[detections.class_ids]
        if self._tracker is None:
            self.activity = Activity(False, bool(strong.any()), ignored=self._ignored_polygons())
            present = Counter(self._labels[i] for i in detections.class_ids[strong].tolist())
            detections = detections.select(strong)
            detections = describe(detections, ()) if describe else detections
            return Observation(detections, self._take_cut_short(), dict(present), {})

        found = Measurements(
            boxes, detections.scores, self._tracked_as[detections.class_ids], strong
        )
        detections = replace(detections, track_ids=self._tracker.update(found, now))
        tracks = self._tracker.tracks()
        alive = {track.id for track in tracks}
        detections = detections.select(strong)
        detections = describe(detections, alive) if describe else detections
        if detections.attributes is not None and detections.track_ids is not None:
            described = zip(detections.track_ids.tolist(), detections.attributes, strict=True)
            self._attributes.update(pair for pair in described if pair[0])
        sightings, lost = self._labeller.update(tracks, now)
        events = self._events(sightings, lost)
        events += self._routes.update(events, tracks, lost)
        events = self._take_cut_short() + self._completed(events)
        for track_id in lost:
            self._attributes.pop(track_id, None)
        self.activity = self._activity(self._tracker, tracks, now)
        present = Counter(track.label for track in self._labeller.settled() if track.confirmed)
        zones = {zone.name: zone.counts() for zone in self._zones}
        alerts = {zone.name: raised for zone in self._zones if (raised := zone.alerts())}
        return Observation(detections, events, dict(present), zones, alerts)

    def hold_alerts(self, held: bool) -> None:
        """Put off `zone_dwell`, as while it is not yet known whether the picture has frozen."""
        for zone in self._zones:
            zone.alerts_held = held

    def finish(self, reason: ExitReason) -> list[Event]:
        """Lose every track, and so close every visit. More frames may follow."""
        if self._tracker:
            self._tracker.clear()
        self.activity = Activity()
        sightings, lost = self._labeller.update([], 0)
        events = self._events(sightings, [])
        for counter in self._counters:
            events += self._matching(counter, counter.finish(reason))
        events += self._routes.update(events, [], lost)
        events = self._take_cut_short() + self._completed(events)
        self._attributes.clear()
        return events

    def _take_cut_short(self) -> list[Event]:
        events, self._cut_short = self._cut_short, []
        return events

    def _is_active(self, rule: Rule) -> bool:
        if not rule.active:
            return True
        if not clock.is_set():
            # A false alarm does less harm than a missed one, so nothing is ignored and all counts.
            return isinstance(rule, Conditional)
        return time.time() in self._hours[rule.active]

    def _activity(self, tracker: Tracker, tracks: Sequence[Track], now: float) -> Activity:
        """Furniture that the model takes for something else must not keep it busy."""
        ids = {track.id for track in tracks if track.label in self._counted}
        moving, standing = tracker.moving(ids), tracker.standing_people()
        undecided = any(each.undecided for each in self._counters)
        busy = len(moving) > 0 or self._labeller.is_undecided(ids) or (bool(ids) and undecided)
        alerts = (due for zone in self._zones for due in zone.dwell_deadlines() if due > now)
        next_alert = min(alerts, default=math.inf)
        return Activity(busy, bool(ids), moving, standing, next_alert, self._ignored_polygons())

    def _ignored_polygons(self) -> list[list[Point]]:
        """Return the areas that hide, at this hour, every label that is of use."""
        return [
            area.polygon
            for area in self._source.ignore.values()
            if self._is_active(area) and self._counted <= {*(area.classes or self._counted)}
        ]

    def _not_ignored(self, boxes: Array, class_ids: Array) -> Array:
        rows = zip(class_ids.tolist(), boxes.tolist(), strict=True)
        regions = [region for region in self._ignored if self._is_active(region.rule)]
        ignored = [any(r.holds(self._labels[i], box) for r in regions) for i, box in rows]
        return ~np.array(ignored, bool)

    def _events(self, sightings: Sightings, lost: list[int]) -> list[Event]:
        events = []
        for counter in self._counters:
            if self._is_active(counter.rule):
                raised = list(filter(None, self._apply(counter, sightings, lost)))
            else:
                raised = counter.finish("inactive")
            events += self._matching(counter, raised)
        return events

    def _completed(self, events: list[Event]) -> list[Event]:
        """Complete the events of this frame."""
        self._labeller.keep(events)
        for event in events:
            if attributes := self._attributes.get(event["track_id"]):
                event["attributes"] = attributes
        return [_in_pixels(event, self._size) for event in events]

    def _apply(
        self, counter: ZoneCounter | LineCounter, sightings: Sightings, lost: list[int]
    ) -> Iterator[Event | None]:
        # Those who have gone make room first, so that they are not counted towards a crowd.
        yield from map(counter.lose, lost)
        for now, seen in sightings:
            wanted = seen
            if counter.rule.when and isinstance(counter, ZoneCounter):
                wanted = [track for track in seen if self._meets(counter.rule, track.id)]
                yield from (counter.lose(t.id, "when") for t in seen if t not in wanted)
            yield from counter.update(wanted, now)
        # A track that ended before its label was settled has only now been seen.
        yield from map(counter.lose, lost)

    def _meets(self, rule: Conditional, track_id: int) -> bool:
        """An attribute that is not known has none of the labels."""
        has = self._attributes.get(track_id, {})
        labels = {name: each.get("labels", [each["label"]]) for name, each in has.items()}
        return all(set(labels.get(name, ())) & set(rule.when[name]) for name in rule.when)

    def _matching(self, counter: ZoneCounter | LineCounter, events: Iterable[Event]) -> list[Event]:
        """A line follows every track, so that what counts is the attribute at the crossing."""
        is_zone = isinstance(counter, ZoneCounter)
        return [each for each in events if is_zone or self._meets(counter.rule, each["track_id"])]


def _in_pixels(event: Event, size: tuple[int, int]) -> Event:
    if "box" in event:
        sides = zip(event["box"], size * 2, strict=True)
        left, top, right, bottom = (round(value * side, 1) for value, side in sides)
        event["box"], event["score"] = (left, top, right, bottom), round(event["score"], 3)
    return event
