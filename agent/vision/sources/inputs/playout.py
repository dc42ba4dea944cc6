"""Frames that arrive in bursts, as over Wi-Fi, get their own times back and are spaced out."""

from collections import deque
from typing import NamedTuple

MAX_DELAY = 10.0  # seconds for which a frame is believed to have been held up
CATCH_UP = 1.25  # A burst is played this much faster than it was filmed.
RATE_WINDOW = 128  # frames


class Timing(NamedTuple):
    """A frame's two times, by the monotonic clock."""

    captured: float
    due: float  # when to pass the frame on


class Playout:
    """A jitter buffer's clock, which delays no frame of a camera that sends evenly.

    Cameras' clocks drift, jump and lie, so a time stamp only gives the step from the frame before.
    A frame is late by as much as the pause before it was longer than that step. Those that follow
    it sooner than their steps make up the delay again.
    """

    def __init__(self) -> None:
        self._arrivals: deque[float] = deque(maxlen=RATE_WINDOW)
        self._stamp: float | None = None
        self._delay = 0.0
        self._last: Timing | None = None

    def schedule(self, arrived: float, stamp: float | None = None) -> Timing:
        timing = Timing(arrived, arrived)
        if self._last:
            gap = arrived - self._arrivals[-1]
            pause = gap - (self._step(stamp) or gap)
            if pause < 0:
                self._delay = max(0, self._delay + pause)
            else:  # What an earlier burst has not made up by now was lost, and not held up.
                self._delay = min(max(pause, self._delay / 2), MAX_DELAY)
            captured = arrived - self._delay
            spaced = self._last.due + (captured - self._last.captured) / CATCH_UP
            timing = Timing(captured, max(arrived, spaced))
        self._arrivals.append(arrived)
        self._stamp, self._last = stamp, timing
        return timing

    def _step(self, stamp: float | None) -> float:
        """Without usable stamps, as in MJPEG, the camera's average interval stands in."""
        if stamp is not None and self._stamp is not None and 0 < stamp - self._stamp <= MAX_DELAY:
            return stamp - self._stamp
        return (self._arrivals[-1] - self._arrivals[0]) / max(1, len(self._arrivals) - 1)
