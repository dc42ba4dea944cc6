"""Which model should be serving: the first candidate that is not marked failed."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent.ipc import Candidate
from agent.tasks import Signal

RETRY_WHEN_BLIND = 10  # seconds, with nothing serving
FIRST_RETRY, LAST_RETRY = 30, 1800  # seconds, doubling, while something else serves
FORGIVEN_AFTER = 2 * LAST_RETRY

Kind = Literal["absent", "building", "failed", "crashed"]


@dataclass(frozen=True)
class Release:
    """One model, with every way to run it, best first."""

    candidates: Sequence[Candidate]
    folder: Path
    shown_as: str  # stands for `folder` in messages, as the store's paths mean nothing to users
    name: str | None = None  # these two win over the model's own
    version: str | None = None
    known_answers: Path | None = None
    error: str | None = None  # why it has no candidates


@dataclass(frozen=True)
class Failure:
    kind: Kind
    reason: str
    count: int = 1
    at: float = field(default_factory=time.monotonic)

    def retry_at(self, blind: bool) -> float:
        if self.kind == "building":
            return math.inf
        if blind:
            return self.at + RETRY_WHEN_BLIND
        return self.at + min(FIRST_RETRY << min(self.count - 1, 10), LAST_RETRY)


@dataclass
class Trial:
    """A release that goes first until it is kept or fails. It gets no second chances."""

    release: Release
    backend_in_use: str | None
    failure: Failure | None = None


class Lineup:
    def __init__(self) -> None:
        self.releases: Sequence[Release] | None = None  # the current one, then the previous
        self.trial: Trial | None = None
        self.changed = Signal()
        self._failures: dict[Candidate, Failure] = {}
        self._last_failures: dict[Candidate, Failure] = {}  # also of those that loaded since

    def set_releases(self, releases: Sequence[Release]) -> None:
        self.releases = releases
        listed = {candidate for _, candidate in self._ranked()}
        self._failures = {c: failure for c, failure in self._failures.items() if c in listed}
        self._last_failures = {c: last for c, last in self._last_failures.items() if c in listed}
        self.changed.fire()

    @contextlib.contextmanager
    def trying(self, release: Release, backend_in_use: str | None) -> Iterator[Trial]:
        self.trial = Trial(release, backend_in_use)
        if release.error:
            self.trial.failure = Failure("failed", release.error)
        for candidate in release.candidates:
            self._failures.pop(candidate, None)
        self.changed.fire()
        try:
            yield self.trial
        finally:
            self.trial = None
            self.set_releases(self.releases or [])

    def best(self, blind: bool) -> tuple[Release, Candidate] | None:
        """`blind` says that nothing is serving, when failures are retried sooner."""
        now = time.monotonic()
        for release, candidate in self._ranked():
            if self._retry_at(release, candidate, blind) <= now:
                return release, candidate
        return None

    def has_hope(self) -> bool:
        """Whether any candidate is not known to fail."""
        return any(candidate not in self._failures for _, candidate in self._ranked())

    def mark(self, release: Release, candidate: Candidate, kind: Kind, reason: str) -> None:
        before = self._last_failures.get(candidate)
        again = before and time.monotonic() - before.at < FORGIVEN_AFTER
        reason = reason.replace(str(release.folder), release.shown_as)
        failure = Failure(kind, reason, before.count + 1 if before and again else 1)
        self._failures[candidate] = self._last_failures[candidate] = failure
        if (trial := self.trial) and candidate in trial.release.candidates and not trial.failure:
            # Passing on the CPU would hide a broken file for the accelerator.
            unfit = kind == "failed" and candidate.backend == trial.backend_in_use
            if unfit or kind == "crashed":
                trial.failure = failure
            elif all(c in self._failures for c in release.candidates):
                verdicts = [self._failures[c] for c in release.candidates]
                if not any(verdict.kind == "building" for verdict in verdicts):
                    trial.failure = Failure("failed", _explain(verdicts))
        self.changed.fire()

    def absolve(self, candidate: Candidate) -> None:
        self._failures.pop(candidate, None)
        self.changed.fire()

    def shortfall(self, serving: Candidate | None) -> Failure | None:
        """Why something better than this candidate is not serving."""
        if self.trial and serving in self.trial.release.candidates:
            releases: Sequence[Release] = [self.trial.release]
        else:
            releases = self.releases or []
        passed: list[Failure] = []
        for release in releases:
            passed += [Failure("failed", release.error)] if release.error else []
            for candidate in release.candidates:
                if candidate == serving or candidate not in self._failures:
                    return next((failure for failure in passed if failure.kind != "absent"), None)
                passed.append(self._failures[candidate])
            if release.candidates:
                passed = [Failure("failed", _explain(passed))]
        return passed[0] if passed else None

    def _ranked(self) -> Iterator[tuple[Release, Candidate]]:
        on_trial = [self.trial.release] if self.trial and not self.trial.failure else []
        for release in [*on_trial, *(self.releases or [])]:
            for candidate in release.candidates:
                yield release, candidate

    def _retry_at(self, release: Release, candidate: Candidate, blind: bool) -> float:
        if (failure := self._failures.get(candidate)) is None:
            return -math.inf
        if self.trial and self.trial.release is release:
            return math.inf
        return failure.retry_at(blind and not self.has_hope())


def _explain(failures: Sequence[Failure]) -> str:
    """The first real failure or, if there was none, what each file would need."""
    real = [failure.reason for failure in failures if failure.kind != "absent"]
    return real[0] if real else "; ".join(failure.reason for failure in failures)
