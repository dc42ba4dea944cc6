"""Zones: turning tracks into visits and alerts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from agent.config.sources import Area, Zone
from agent.protocol.messages import (
    Event,
    ExitReason,
    Subject,
    ZoneCrowded,
    ZoneDwell,
    ZoneEnter,
    ZoneExit,
)
from agent.vision.tracking.anchors import anchor, margin, may_count
from agent.vision.tracking.tracker import Track

ENTER_SECONDS = 0.09  # how long each change must last, so that one bad box raises no event
EXIT_SECONDS = 0.49


class Region:
    def __init__(self, rule: Area) -> None:
        self.rule = rule
        self._corners = np.array(rule.polygon, np.float32)

    def depth(self, box: Sequence[float]) -> float:
        """How far inside the box's anchor is; negative outside."""
        point = anchor(self.rule, box)
        return cv2.pointPolygonTest(self._corners, (point.real, point.imag), True)

    def holds(self, label: str, box: Sequence[float]) -> bool:
        applies = not self.rule.classes or label in self.rule.classes
        return applies and self.depth(box) >= 0


@dataclass
class Visit:
    label: str
    began: float
    last_there: float
    away_since: float | None = None
    alerted: bool = False

    @property
    def dwell(self) -> float:
        return round(self.last_there - self.began, 3)


class ZoneCounter:
    def __init__(self, name: str, zone: Zone) -> None:
        self.name, self.rule = name, zone
        self._region = Region(zone)
        self._arriving: dict[int, float] = {}  # since when, by track
        self.alerts_held = False
        self._visits: dict[int, Visit] = {}

    def counts(self) -> dict[str, int]:
        return dict(Counter(visit.label for visit in self._visits.values()))

    def alerts(self) -> list[str]:
        """The types of those in force."""
        raised = {
            "zone_dwell": any(visit.alerted for visit in self._visits.values()),
            "zone_crowded": 0 < (self.rule.alert_count or 0) <= len(self._visits),
        }
        return [kind for kind, in_force in raised.items() if in_force]

    def dwell_deadlines(self) -> list[float]:
        """When each visit is due its `zone_dwell`."""
        after = self.rule.alert_after
        return [visit.began + after for visit in self._visits.values()] if after else []

    @property
    def undecided(self) -> bool:
        return bool(self._arriving) or any(v.away_since is not None for v in self._visits.values())

    def update(self, seen: Sequence[Track], now: float) -> Iterator[Event]:
        # Arrivals come first, so that one who takes another's place raises no second alert.
        for track in seen:
            if track.id not in self._visits:
                yield from self._arrive(track, now)
        for track in seen:
            if visit := self._visits.get(track.id):
                yield from self._stay(track, visit, now)

    def lose(self, track_id: int, reason: ExitReason = "lost") -> Event | None:
        self._arriving.pop(track_id, None)
        if (visit := self._visits.pop(track_id, None)) is None:
            return None
        if reason == "lost" and visit.away_since is not None:
            reason = "left"  # it was last seen outside
        who = Subject(name=self.name, label=visit.label, track_id=track_id)
        return ZoneExit(type="zone_exit", **who, dwell=visit.dwell, reason=reason)

    def finish(self, reason: ExitReason) -> list[Event]:
        self._arriving.clear()
        return [event for track_id in list(self._visits) if (event := self.lose(track_id, reason))]

    def _arrive(self, track: Track, now: float) -> Iterator[Event]:
        wanted = may_count(self.rule, track) and (track.moved or not self.rule.moving_only)
        if not (wanted and self._region.depth(track.steady) >= 0):
            self._arriving.pop(track.id, None)
        elif now - self._arriving.setdefault(track.id, now) >= ENTER_SECONDS and track.confirmed:
            visit = self._visits[track.id] = Visit(track.label, self._arriving.pop(track.id), now)
            yield ZoneEnter(type="zone_enter", **self._in_sight(track, visit))
            if len(self._visits) == self.rule.alert_count:
                yield ZoneCrowded(
                    type="zone_crowded", **self._in_sight(track, visit), count=len(self._visits)
                )

    def _stay(self, track: Track, visit: Visit, now: float) -> Iterator[Event]:
        if self._region.depth(track.steady) > -margin(track.steady):
            visit.last_there, visit.away_since = now, None
            is_due = self.rule.alert_after and visit.dwell >= self.rule.alert_after
            if is_due and not (visit.alerted or self.alerts_held):
                visit.alerted = True
                yield ZoneDwell(
                    type="zone_dwell", **self._in_sight(track, visit), dwell=visit.dwell
                )
        elif visit.away_since is None:
            visit.away_since = now
        elif now - visit.away_since >= EXIT_SECONDS:
            del self._visits[track.id]
            yield ZoneExit(
                type="zone_exit", **self._in_sight(track, visit), dwell=visit.dwell, reason="left"
            )

    def _in_sight(self, track: Track, visit: Visit) -> Subject:
        return Subject(
            name=self.name,
            label=visit.label,
            track_id=track.id,
            box=track.corners,
            score=track.score,
        )
