"""Noticing that a source with movement gets too few frames to count by."""

import time

from agent.protocol.ipc import SourceState
from agent.vision.sources.frames import Frame

MAX_GAP = 1.0  # seconds between two frames; with longer ones, crossings are missed
STARVED_AFTER = 2.0  # seconds of such gaps in a row
RECOVERED_AFTER = 5.0  # seconds without one
MESSAGE = (
    "it gets less than a frame a second while something moves, so its counts may be wrong; "
    "`edge-agent doctor --config` says what would help most"
)


class Starvation:
    """Only gaps in which frames were dropped count. A camera that is slow by choice is no fault."""

    def __init__(self) -> None:
        self.state: SourceState | None = None  # while it is starved
        self._last: float | None = None  # the time of the frame before
        self._was_urgent = False
        self._lost = 0.0  # seconds of long gaps in a row
        self._recovers_at = 0.0

    def observe(self, frame: Frame, urgent: bool) -> None:
        """Call it in capture order, also with the frames that the motion gate skips."""
        gap = 0 if self._last is None else frame.time - self._last
        if gap > MAX_GAP and frame.dropped and (urgent or self._was_urgent):
            self._lost += gap
            self._recovers_at = frame.time + RECOVERED_AFTER
            if self._lost >= STARVED_AFTER and not self.state:
                onset = time.monotonic() - self._lost
                self.state = SourceState("up", "source_starved", MESSAGE, onset)
        else:
            self._lost = 0
            if frame.time >= self._recovers_at:
                self.state = None
        self._last, self._was_urgent = frame.time, urgent
