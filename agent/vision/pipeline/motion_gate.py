"""Deciding whether a frame, or which of its tiles, is worth the model's time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from agent.config.sources import Motion, Source
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.movement import Part, Thumbnail
from agent.vision.sources.frames import Frame
from agent.vision.tracking.activity import Activity
from backends.contract import Array

CHECK_EVERY = 0.09  # seconds between two frames of a still scene that are compared
EMPTY_INTERVALS = 5  # A scene with no object in view is looked at this many times more rarely.
MAX_BACKLOG = 0.2  # seconds. Counts hardly improve above five frames a second.
MAX_POSTPONED = 60.0  # seconds for which a routine look may wait for time to be left over
NEAR = 0.1  # of the frame's width. The size of what moves is added to it.


class Choice(NamedTuple):
    windows: Sequence[int] = ()  # to run
    urgent: bool = False  # Something is happening that a rule may count.


class MotionGate:
    """Movement near a rule, and a moving track, always get the model.

    Other movement, and the routine look at a still scene, get only time that is left over.
    """

    def __init__(
        self, source: Source, settings: Motion, size: tuple[int, int], windows: Sequence[Window]
    ) -> None:
        """The first window is the whole, and any others are its tiles."""
        self._settings, self._can_wait = settings, not source.pace
        self._thumbnail = Thumbnail(windows[-1].width / size[0])
        self._corners = np.array(windows) / (size * 2)
        self._parts = [Part(self._thumbnail, corners) for corners in self._corners]
        self._distances = _distances_to_rules(source, self._thumbnail)
        self._next_check = -math.inf

    def choose(self, frame: Frame, activity: Activity) -> Choice:
        """Call it in capture order."""
        busy = self._busy(activity, frame.time)
        if frame.time < self._next_check and not busy:
            return Choice()
        self._thumbnail.update(frame.picture)
        chosen, urgent = set(busy), bool(busy)
        for number, part in enumerate(self._parts):
            if number not in busy:
                least = self._settings.threshold * part.cells
                moved = part.movement(least, activity.ignored)
                if moved is not None:
                    chosen.add(number)
                    urgent = urgent or self._is_near_a_rule(part, moved, least, activity)
        has_time = self._can_wait or frame.backlog < MAX_BACKLOG
        if not (urgent or has_time):
            chosen.clear()
        if chosen:
            chosen.add(0)  # or what it last found would linger
        chosen.update(self._routine_look(frame.time, chosen, activity, has_time))
        for number in chosen:
            self._parts[number].remember(frame.time, learn=not busy)
        self._next_check = frame.time + (0 if chosen else CHECK_EVERY)
        return Choice(sorted(chosen), urgent)

    def _busy(self, activity: Activity, now: float) -> set[int]:
        """The windows in which something is under way, and those that were never run."""
        busy = {n for n, part in enumerate(self._parts) if part.remembered_at == -math.inf}
        if activity.busy or now >= activity.next_alert:
            busy.add(0)
            boxes, corners = activity.moving[:, None], self._corners
            holds = (boxes[..., :2] < corners[:, 2:]) & (boxes[..., 2:] > corners[:, :2])
            busy.update(np.flatnonzero(holds.all(axis=2).any(axis=0)).tolist())
        return busy

    def _is_near_a_rule(self, part: Part, moved: Array, least: float, activity: Activity) -> bool:
        part.blank_boxes(moved, activity.standing)  # Someone who fidgets goes nowhere.
        reach = NEAR * self._thumbnail.width + math.sqrt(cv2.countNonZero(moved))
        return bool(np.count_nonzero(moved[part.of(self._distances) <= reach]) >= least)

    def _routine_look(
        self, now: float, chosen: set[int], activity: Activity, has_time: bool
    ) -> list[int]:
        """One window at most, or a board that takes `interval` for all would run all for ever."""
        wait = self._settings.interval * (1 if activity.occupied else EMPTY_INTERVALS)
        wait += 0 if has_time else MAX_POSTPONED
        times = [part.remembered_at for part in self._parts]
        stalest = min(range(len(times)), key=lambda n: (n in chosen, times[n]))
        return [stalest] if now - times[stalest] >= wait else []


def _distances_to_rules(source: Source, thumbnail: Thumbnail) -> Array:
    """For each cell of the thumbnail, in cells. With no rule, every place matters."""
    away = np.full((thumbnail.height, thumbnail.width), bool(source.counters()), np.uint8)
    for zone in source.zones.values():
        cv2.fillPoly(away, [thumbnail.cells_at(zone.polygon)], 0)
    for line in source.lines.values():
        cv2.polylines(away, [thumbnail.cells_at(line.points)], False, 0)
    return cv2.convertScaleAbs(cv2.distanceTransform(away, cv2.DIST_L2, 3))
