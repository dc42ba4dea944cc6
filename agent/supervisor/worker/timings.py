"""Counts and total durations of the worker's work, by stage or by model."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Timings:
    """The totals only ever rise; readers take differences."""

    counts: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, seconds: float) -> None:
        self.counts[name] += 1
        self.seconds[name] = self.seconds.get(name, 0) + seconds

    def copy(self) -> "Timings":
        return Timings(self.counts.copy(), self.seconds.copy())

    def mean_milliseconds(self, before: "Timings") -> dict[str, float]:
        return {
            name: round(1000 * (seconds - before.seconds.get(name, 0)) / count, 3)
            for name, seconds in self.seconds.items()
            if (count := self.counts[name] - before.counts[name])
        }
