"""Noticing a camera that keeps sending, but sends a picture that cannot be counted by."""

import math
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from agent.config.sources import Source
from agent.errors import SourceError
from agent.protocol.ipc import SourceState
from agent.vision.sources.raw_frame import RawFrame
from agent.vision.sources.view.memory import ViewMemory

if TYPE_CHECKING:
    from agent.vision.sources.view.check import ViewCheck

CHECK_EVERY = 1.0  # seconds
SAMPLE = (72, 96, 3)

BLACK_AFTER = 10.0  # seconds
BLACK_LEVEL = 8  # of 255; a night scene has more noise than this
BLACK_SHARE = 0.98  # leaves room for a clock drawn on the picture

FROZEN_AFTER = 20.0  # seconds
FROZEN_KEY_FRAMES = 3
MOVEMENT = 32  # of 255; more than an encoder changes a pixel of a fixed picture

HEALTHY = SourceState("up", None, "")
BLACK = SourceState(
    "up", "source_black", "the picture is black; check the lens, the light and the video input"
)
FROZEN = SourceState("up", "source_frozen", "the camera repeats one picture; restart it")


class PictureHealth:
    """Looks at a few thousand pixels a second.

    Between key frames an encoder repeats a still scene exactly, so that proves nothing. But each
    key frame holds fresh sensor noise, and only a frozen camera sends the same one twice.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._state: SourceState | None = None
        self._sample, self._previous = np.zeros(SAMPLE, np.uint8), np.zeros(SAMPLE, np.uint8)
        self._next_check = {True: -math.inf, False: -math.inf}  # at a key frame; at any other
        self._key_frames: deque[int] = deque(maxlen=8)  # rate control cycles among a few
        self._repeats = 0
        self._last_lit = self._last_changed = self._unreadable_since = math.inf

    @property
    def repeating(self) -> bool:
        """Whether a key frame has come twice, and nothing has changed since."""
        return self._repeats > 0

    def check(self, raw: RawFrame) -> SourceState | None:
        """Judge the picture, once one is readable. Raises SourceError if none is for too long."""
        now = raw.captured
        if now < self._next_check[raw.key]:
            return self._state
        try:
            raw.decode().scale_into(self._sample)
        except SourceError:
            self._unreadable_since = min(self._unreadable_since, now)
            if now - self._unreadable_since > self._timeout:
                raise
            return self._state
        self._unreadable_since = math.inf
        self._next_check[raw.key] = now + CHECK_EVERY
        black, frozen = self._is_black(now), self._is_frozen(now, raw.key)
        state = BLACK if black else FROZEN if frozen else HEALTHY
        onset = self._last_changed if self.repeating else None
        if self._last_lit < now and (black or not frozen):
            onset = self._last_lit
        self._state = replace(state, onset=onset)
        self._sample, self._previous = self._previous, self._sample
        return self._state

    def _is_black(self, now: float) -> bool:
        dark = np.count_nonzero(self._sample <= BLACK_LEVEL) >= BLACK_SHARE * self._sample.size
        self._last_lit = min(self._last_lit, now) if dark else now
        return now - self._last_lit >= BLACK_AFTER

    def _is_frozen(self, now: float, key: bool) -> bool:
        changed = cv2.norm(self._sample, self._previous, cv2.NORM_INF) > MOVEMENT
        if key:
            checksum = zlib.crc32(self._sample.data)
            self._repeats += 1
            if checksum not in self._key_frames:
                self._key_frames.append(checksum)
                changed = True
        if changed:
            self._last_changed, self._repeats = now, 0
        return self._repeats >= FROZEN_KEY_FRAMES and now - self._last_changed >= FROZEN_AFTER


class ViewHealth:
    """Combines the view check with `PictureHealth`, so that one fault gives one problem code."""

    def __init__(self, name: str, memory: ViewMemory | None) -> None:
        self._name, self._memory = name, memory
        self._check: ViewCheck | None = None
        self._view = HEALTHY
        self._source: Source | None = None
        self._is_wanted = False

    def check(self, raw: RawFrame, source: Source, picture: SourceState = HEALTHY) -> SourceState:
        """`picture` is what `PictureHealth` has found."""
        if source is not self._source:
            self._source, self._is_wanted = source, bool(source.health_after())
        if not (self._memory and self._is_wanted):
            self._check = None
            return picture
        if self._check is None:
            from agent.vision.sources.view.check import ViewCheck

            self._check, self._view = ViewCheck(self._name, source, self._memory), HEALTHY
        with suppress(SourceError):  # Whoever else decodes the frame reports the damage.
            self._view = self._check.check(raw, source)
        if self._view.problem or (picture.problem is None and picture.onset is None):
            return self._view
        # A "no signal" screen repeats one picture too, but restarting the camera is not its cure.
        is_screen = picture.problem == FROZEN.problem and self._check.suspects_no_detail
        if picture.problem and not is_screen:
            self._check.monitor.drop_suspicion()
            return picture
        onsets = (state.onset for state in (picture, self._view) if state.onset is not None)
        return SourceState("up", onset=min(onsets, default=None))
