"""Zones and lines: turning tracks into events. Points are x + yj, in fractions of the frame."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from agent.config.sources import Line, Rule, Zone
from agent.ipc import Event
from agent.vision.tracking.tracker import Track

MARGIN = 0.2  # of an object's size: how far past an edge it must go to have left it behind
ENTER_SECONDS = 0.09  # how long each change must last, so that one bad box raises no event
EXIT_SECONDS = 0.49
CROSS_SECONDS = 0.19
INSET = 1e-3  # keeps a box that the frame cuts off inside a zone drawn to the frame's edge


def anchor(rule: Rule, box: Sequence[float]) -> complex:
    x = (box[0] + box[2]) / 2
    y = box[3] if rule.anchor == "foot" else (box[1] + box[3]) / 2
    if not (INSET < x < 1 - INSET and INSET < y < 1 - INSET):
        x, y = (min(max(value, INSET), 1 - INSET) for value in (x, y))
    return complex(x, y)


def applies(rule: Rule, label: str) -> bool:
    return rule.classes is None or label in rule.classes


def _margin(box: Sequence[float]) -> float:
    return MARGIN * math.sqrt(abs((box[2] - box[0]) * (box[3] - box[1])))


class Area:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._corners = np.array(zone.polygon, np.float32)

    def depth(self, box: Sequence[float]) -> float:
        """How far inside the box's anchor is; negative outside."""
        point = anchor(self._zone, box)
        return cv2.pointPolygonTest(self._corners, (point.real, point.imag), True)

    def holds(self, label: str, box: Sequence[float]) -> bool:
        return applies(self._zone, label) and self.depth(box) >= 0


@dataclass
class Visit:
    began: float
    last_there: float
    label: str | None = None  # set when the visit is announced, so that its exit has the same
    away_since: float | None = None


class ZoneCounter:
    def __init__(self, name: str, zone: Zone) -> None:
        self.name = name
        self._area = Area(zone)
        self._visits: dict[int, Visit] = {}

    def counts(self) -> dict[str, int]:
        return dict(Counter(v.label for v in self._visits.values() if v.label is not None))

    @property
    def undecided(self) -> bool:
        return any(v.label is None or v.away_since is not None for v in self._visits.values())

    def update(self, track: Track, time: float) -> Event | None:
        visit = self._visits.get(track.id)
        if visit and visit.label is not None:
            if self._area.depth(track.box) > -_margin(track.box):
                visit.last_there, visit.away_since = time, None
            elif visit.away_since is None:
                visit.away_since = time
            elif time - visit.away_since >= EXIT_SECONDS:
                return self.lose(track.id)
        elif not self._area.holds(track.label, track.box):
            self._visits.pop(track.id, None)
        elif visit is None:
            self._visits[track.id] = Visit(time, time)
        elif track.confirmed and time - visit.began >= ENTER_SECONDS:
            visit.label, visit.last_there = track.label, time
            return Event("zone_enter", self.name, track.label, track.id)
        return None

    def lose(self, track_id: int) -> Event | None:
        visit = self._visits.pop(track_id, None)
        if visit is None or visit.label is None:
            return None
        dwell = round(visit.last_there - visit.began, 3)
        return Event("zone_exit", self.name, visit.label, track_id, dwell=dwell)


@dataclass
class Passage:
    """A track, in a line's own terms: along it from 0 to 1, and to its right in the imaginary."""

    track: Track
    place: complex
    home: bool  # whether it belongs on the right
    came_from_afar: bool = False  # it has been clear of the line, on that side
    through: bool = False  # it last changed sides between the line's ends, not around them
    over_since: float | None = None


class LineCounter:
    def __init__(self, name: str, line: Line) -> None:
        self.name = name
        self._line = line
        self._start, end = (complex(*point) for point in line.points)
        self._way = end - self._start
        self._passages: dict[int, Passage] = {}

    @property
    def undecided(self) -> bool:
        return any(passage.over_since is not None for passage in self._passages.values())

    def update(self, track: Track, time: float) -> Event | None:
        place = (anchor(self._line, track.box) - self._start) / self._way
        right = place.imag > 0
        passage = self._passages.get(track.id)
        if passage is None:
            passage = self._passages[track.id] = Passage(track, place, right)
        before, passage.place, passage.track = passage.place, place, track
        if right != (before.imag > 0):
            share = before.imag / (before.imag - place.imag)
            passage.through = 0 <= (before + share * (place - before)).real <= 1
        clear = abs(place.imag * self._way) > _margin(track.box)
        if right == passage.home or not clear:
            passage.came_from_afar |= clear
            passage.over_since = None
        elif passage.over_since is None:
            passage.over_since = time
        elif track.confirmed and time - passage.over_since >= CROSS_SECONDS:
            passage.home, passage.came_from_afar, passage.over_since = right, True, None
            return self._crossing(passage)
        return None

    def lose(self, track_id: int) -> Event | None:
        """Someone who vanishes just past the line, as through a door, has crossed it."""
        passage = self._passages.pop(track_id, None)
        if passage is None or passage.home == (passage.place.imag > 0):
            return None
        decisive = passage.came_from_afar or passage.over_since is not None
        return self._crossing(passage) if decisive else None

    def _crossing(self, passage: Passage) -> Event | None:
        track = passage.track
        if not (passage.through and track.confirmed and applies(self._line, track.label)):
            return None
        inward = passage.place.imag > 0
        return Event("line_cross", self.name, track.label, track.id, "in" if inward else "out")
