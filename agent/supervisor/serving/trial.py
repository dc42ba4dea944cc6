"""A new release's trial: it is checked, switched to, and kept on probation until its verdict."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agent.supervisor.serving.release import Release

MIN_INFERENCES = 20
MAX_ATTEMPTS = 3  # that were cut short, as by a model that takes the whole board down


class Terms(NamedTuple):
    probation: float  # seconds
    min_fps: float | None = None
    update: bool = False  # it is new, and so must suit the zones and lines
    compare: bool = False  # with the model that serves


class Verdict(NamedTuple):
    state: Literal["active", "rejected", "rolled_back"]
    reason: str | None
    crashed: bool = False


@dataclass
class Trial:
    """The release goes first until its verdict. It gets no second chances."""

    release: Release
    terms: Terms
    backend_in_use: str | None
    notes: dict[str, None] = field(default_factory=dict)  # for the operator, in order
    ends: float | None = None  # of probation, once that has begun
    verdict: Verdict | None = None
    in_doubt: bool = False  # it may have lost a worker, so its probation starts again
    _inferences: int = 0
    _busy: float = 0  # seconds in which at least one frame was being worked on
    _last_finish: float = 0

    @property
    def note(self) -> str | None:
        return "; ".join(self.notes) or None

    def begin_probation(self, now: float) -> None:
        if self.ends is None or self.in_doubt:
            self.ends, self.in_doubt = now + self.terms.probation, False

    def progress(self, now: float) -> float | None:
        """The share of probation that has passed, in quarters, since each step costs a message."""
        if self.ends is None or not self.terms.probation:
            return None
        quarters = int(4 * (1 - (self.ends - now) / self.terms.probation))
        return min(quarters, 3) / 4 or None

    def fail(self, reason: str, crashed: bool = False) -> None:
        if self.verdict is None:
            state: Literal["rejected", "rolled_back"]
            state = "rejected" if self.ends is None else "rolled_back"
            self.verdict = Verdict(state, reason, crashed)

    def count_inference(self, started: float, finished: float) -> None:
        """Only an inference can end probation, as silence may be a death not yet noticed."""
        self._inferences += 1
        self._busy += max(0, finished - max(started, self._last_finish))
        self._last_finish = max(finished, self._last_finish)
        if self.ends is None or finished < self.ends or self._inferences < MIN_INFERENCES:
            return
        # The rate that it could sustain: a slow or absent camera is not held against it.
        fps, least = self._inferences / max(self._busy, 1e-9), self.terms.min_fps
        if least and fps < least:
            self.fail(f"it runs at {fps:.1f} frames a second, below min_fps {least:g}")
        self.verdict = self.verdict or Verdict("active", self.note)
