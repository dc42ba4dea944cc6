"""Skipping inference while nothing moves, in a whole frame or in each of its tiles."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from agent.config.sources import Motion
from agent.vision.inference.tiles import Window
from agent.vision.sources.frames import Frame
from backends.contract import Array

WIDTH, HEIGHT = 160, 90  # of the thumbnails that are compared, at least
TILE_CELLS = 80  # across a tile's part of a thumbnail, so that small objects show
MAX_DETAIL = 4  # times that least size
CHANGE = 14  # of 255, in any colour: above a camera's noise once that is averaged


class _Part:
    """A window's share of the thumbnail, now and when the model last saw it."""

    def __init__(self, now: Array) -> None:
        self._now, self._then = now, np.zeros_like(now)
        self.last_passed = -math.inf

    def changed_share(self) -> float:
        unchanged = cv2.inRange(cv2.absdiff(self._now, self._then), (0, 0, 0), (CHANGE,) * 3)
        return 1 - cv2.countNonZero(unchanged) / unchanged.size

    def passed(self, time: float) -> None:
        self._then[:], self.last_passed = self._now, time


class MotionGate:
    """Compares each window with the last one let through, so that slow movement adds up."""

    def __init__(self, settings: Motion, size: tuple[int, int], windows: Sequence[Window]) -> None:
        """The first window is the whole, and any others are its tiles."""
        self._settings = settings
        detail = min(math.ceil(size[0] / windows[-1].width * TILE_CELLS / WIDTH), MAX_DETAIL)
        width, height = WIDTH * detail, HEIGHT * detail
        self._sample = np.zeros((2 * height, 2 * width, 3), np.uint8)
        self._now, self._scratch = np.zeros((2, height, width, 3), np.uint8)
        cells = np.array(windows) * (width, height, width, height) / (size * 2)
        corners = np.hstack([np.floor(cells[:, :2]), np.ceil(cells[:, 2:])]).astype(int)
        self._parts = [_Part(self._now[y1:y2, x1:x2]) for x1, y1, x2, y2 in corners]

    def choose(self, frame: Frame, busy: Sequence[bool]) -> list[int]:
        """Which windows to run. `busy` says in which something is under way."""
        frame.picture.scale_into(self._sample)
        cv2.resize(self._sample, self._now.shape[1::-1], self._scratch, 0, 0, cv2.INTER_AREA)
        cv2.blur(self._scratch, (3, 3), self._now)
        parts, settings = self._parts, self._settings
        chosen = {
            number
            for number, part in enumerate(parts)
            if busy[number]
            or part.last_passed == -math.inf
            or part.changed_share() >= settings.threshold
        }
        if chosen:
            chosen.add(0)  # or what it last found would linger
        # One for each frame. Else a board that takes `interval` for all would run all for ever.
        stalest = min(range(len(parts)), key=lambda n: (n in chosen, parts[n].last_passed))
        if frame.time - parts[stalest].last_passed >= settings.interval:
            chosen.add(stalest)
        for number in chosen:
            parts[number].passed(frame.time)
        return sorted(chosen)
