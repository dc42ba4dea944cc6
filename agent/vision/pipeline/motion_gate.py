"""Skipping inference while nothing moves."""

import math

import cv2
import numpy as np

from agent.config.sources import Motion
from agent.vision.sources.frames import Frame

WIDTH, HEIGHT = 160, 90  # of the thumbnails that are compared
CHANGE = 14  # of 255, in any colour: above a camera's noise once that is averaged


class MotionGate:
    """Compares each frame with the last one let through, so that slow movement adds up."""

    def __init__(self, settings: Motion) -> None:
        self._settings = settings
        self._sample = np.zeros((2 * HEIGHT, 2 * WIDTH, 3), np.uint8)
        self._now, self._then, self._scratch = np.zeros((3, HEIGHT, WIDTH, 3), np.uint8)
        self._unchanged = np.zeros((HEIGHT, WIDTH), np.uint8)
        self._last_passed = -math.inf

    def wants(self, frame: Frame, busy: bool) -> bool:
        frame.picture.scale_into(self._sample)
        cv2.resize(self._sample, (WIDTH, HEIGHT), self._scratch, interpolation=cv2.INTER_AREA)
        cv2.blur(self._scratch, (3, 3), self._now)
        due = frame.time - self._last_passed >= self._settings.interval
        if not (busy or due or self._changed_share() >= self._settings.threshold):
            return False
        self._now, self._then, self._last_passed = self._then, self._now, frame.time
        return True

    def _changed_share(self) -> float:
        cv2.absdiff(self._now, self._then, self._scratch)
        cv2.inRange(self._scratch, (0, 0, 0), (CHANGE, CHANGE, CHANGE), self._unchanged)
        return 1 - cv2.countNonZero(self._unchanged) / self._unchanged.size
