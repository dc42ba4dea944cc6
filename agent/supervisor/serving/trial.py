"""A new release's trial: it is checked, switched to, and has to keep running."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.config.requirements import Requirement
from agent.supervisor.serving.release import Release

MIN_INFERENCES = 20


@dataclass
class Trial:
    """A release that ranks above all others until it fails. It is never tried again."""

    release: Release
    seconds: float = 0  # for which it must serve
    min_fps: float | None = None
    # The model must meet all the requirements of at least one of these lists.
    required: Sequence[Sequence[Requirement]] = ()
    compare: bool = False  # with the model that serves
    may_fall_back: bool = False  # to another backend than the one in use

    backend_in_use: str | None = None
    notes: dict[str, None] = field(default_factory=dict)  # for the operator, in order
    uncompared: bool = False  # there were no frames to compare it on yet
    ends: float | None = None  # when the trial's time is up, once it serves
    suspected_crashes: int = 0  # lost workers that it may have been the cause of
    is_proven: bool = False
    failure: str | None = None
    code: str | None = None  # of the failure
    _inferences: int = 0
    _busy: float = 0  # seconds in which at least one frame was being worked on
    _last_finish: float = 0

    def begin_serving(self, now: float) -> None:
        """Start the trial's clock. Only the first crash resets it, or the trial might never end."""
        if self.ends is None or self.suspected_crashes == 1:
            self.ends = now + self.seconds

    def fail(self, reason: str, code: str | None = None) -> None:
        if self.failure is None:
            self.failure, self.code = reason, code

    def count_inference(self, started: float, finished: float) -> None:
        """Count an inference. Time alone proves nothing, as the worker may have died."""
        self._inferences += 1
        self._busy += max(0, finished - max(started, self._last_finish))
        self._last_finish = max(finished, self._last_finish)
        if self.ends is None or finished < self.ends or self._inferences < MIN_INFERENCES:
            return
        # The rate that it could sustain: a slow or absent camera is not held against it.
        fps = self._inferences / max(self._busy, 1e-9)
        if self.min_fps and fps < self.min_fps:
            self.fail(f"it runs at {fps:.1f} frames a second, below min_fps {self.min_fps:g}")
        self.is_proven = True
