"""What has gone wrong with each candidate, and when to try it again."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from agent.protocol.ipc import Candidate

RETRY_WHEN_BLIND = 10  # seconds, with nothing serving
FIRST_RETRY, LAST_RETRY = 30, 1800  # seconds, doubling, while something else serves
COUNT_RESETS_AFTER = 2 * LAST_RETRY
MAX_CRASHES, CRASH_WINDOW_SECONDS = 3, 600  # a candidate that loses so many workers is set aside

Kind = Literal["absent", "building", "failed", "unsuited", "blind", "crashed"]


@dataclass(frozen=True)
class Failure:
    kind: Kind
    reason: str
    at: float = 0
    count: int = 1

    def retry_at(self, blind: bool, shared: bool = False) -> float:
        """Return when to try again. It is later in a shared worker, where a try costs others."""
        if self.kind == "building":
            return math.inf
        if blind and (self.kind == "absent" or not shared):
            return self.at + RETRY_WHEN_BLIND
        return self.at + min(FIRST_RETRY << min(self.count - 1, 10), LAST_RETRY)


@dataclass
class History:
    failure: Failure | None = None  # why it is set aside now
    latest: dict[Kind, Failure] = field(default_factory=dict)  # These are kept even after it loads.
    crashes: Sequence[float] = ()
    # Until then, it takes turns with other suspects, to show which of them crashes.
    suspected_until: float = -math.inf
    built: bool = False  # its engine was built since it last failed
    restarted_for: bool = False  # it has had a new worker to make room

    def fail(self, kind: Kind, reason: str, now: float) -> Failure:
        """Count a failure by its kind, so that an absent chip does not lengthen a crash's wait."""
        before = self.latest.get(kind)
        count = before.count + 1 if before and now - before.at < COUNT_RESETS_AFTER else 1
        self.failure = self.latest[kind] = Failure(kind, reason, now, count)
        self.built = False
        return self.failure

    def count_crash(self, now: float) -> bool:
        """Count a lost worker, and return whether that makes too many."""
        self.crashes = [at for at in self.crashes if now - at < CRASH_WINDOW_SECONDS] + [now]
        return len(self.crashes) >= MAX_CRASHES


class Histories(dict[Candidate, History]):
    def __missing__(self, candidate: Candidate) -> History:
        return self.setdefault(candidate, History())

    def keep_only(self, candidates: Collection[Candidate]) -> None:
        for candidate in self.keys() - candidates:
            del self[candidate]


def explain(failures: Sequence[Failure]) -> str:
    """Return the first failure's reason or, if only hardware is absent, what each file needs."""
    real = [failure.reason for failure in failures if failure.kind != "absent"]
    return real[0] if real else "; ".join(failure.reason for failure in failures)
