"""A device's history as rows: one for each period, rule and label, the gaps included."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from agent.fleet.report.periods import Periods
from agent.protocol.messages import PeriodSummary

ZONE_FIGURES = ("visits", "mean_dwell", "max_dwell", "mean_count", "max_count")
NOBODY = {"visits": 0, "mean_count": 0, "max_count": 0}

Rule = tuple[str | None, str | None]  # `line` or `zone`, and its name


class Row(NamedTuple):
    """A figure that is not known is None, never 0."""

    device: str
    source: str | None = None
    kind: str | None = None  # `line` or `zone`
    name: str | None = None
    label: str | None = None
    start: str | None = None
    end: str | None = None
    observed_share: float | None = None  # of the period, or of as much of it as has passed
    crossed_in: int | None = None
    crossed_out: int | None = None
    visits: int | None = None
    mean_dwell: float | None = None
    max_dwell: float | None = None
    mean_count: float | None = None
    max_count: int | None = None
    note: str | None = None


COLUMNS = [name.removeprefix("crossed_") for name in Row._fields]


class RowMaker:
    def __init__(self, periods: Periods) -> None:
        self._times = list(pairwise(periods.local_times()))
        self._seconds = [min(end, periods.now) - start for start, end in pairwise(periods.bounds)]

    def rows(self, device: str, summaries: Sequence[PeriodSummary]) -> Iterator[Row]:
        sources: dict[str | None, dict[int | None, PeriodSummary]] = {}
        for summary in summaries:
            sources.setdefault(summary["source"], {})[summary.get("period")] = summary
        for source, by_period in sorted(sources.items()) or [(None, {})]:
            for rule, labels in _labels(list(by_period.values())).items():
                for label in sorted(labels) or [None]:
                    for number, times in enumerate(self._times):
                        figures = _figures(
                            by_period.get(number), self._seconds[number], rule, label
                        )
                        yield Row(device, source, *rule, label, *times, *figures)

    def unanswered(self, device: str, reason: str) -> Row:
        start, end = self._times[0][0], self._times[-1][1]
        return Row(device, start=start, end=end, note=f"no answer: {reason}")


def _labels(summaries: Sequence[PeriodSummary]) -> dict[Rule, set[Any]]:
    """Each rule that was there at any time, with the labels that it ever counted."""
    rules: dict[Rule, set[Any]] = {}
    for summary in summaries:
        for name, ways in summary["lines"].items():
            rules.setdefault(("line", name), set()).update(*ways.values())
        for name, labels in summary["zones"].items():
            rules.setdefault(("zone", name), set()).update(labels)
    return rules or {(None, None): set()}


def _figures(summary: Any, seconds: float, rule: Rule, label: str | None) -> tuple[Any, ...]:
    """A row from `observed_share` on."""
    kind, name = rule
    unknown = [None] * 7
    if summary is None or (kind and name not in summary[f"{kind}s"]):
        return 0, *unknown, "gap: nothing was recorded"
    observed = summary.get("observed_by", {}).get(f"{kind}s.{name}", summary.get("observed", 0))
    figures, counted = unknown, False
    if kind == "line":
        crossed = [summary["lines"][name].get(way, {}).get(label, 0) for way in ("in", "out")]
        figures, counted = [*crossed, *unknown[2:]], any(crossed)
    elif kind == "zone":
        found = summary["zones"][name].get(label, NOBODY)
        figures, counted = [None, None, *map(found.get, ZONE_FIGURES)], bool(found.get("visits"))
    if not (observed or counted):
        why = "the rule was not active" if summary.get("observed") else "nothing was observed"
        return 0, *unknown, f"gap: {why}"
    notes = ["the clock was not set"] * (summary.get("clock_synced") is False)
    notes += ["an interval runs into the next period"] * summary.get("overruns", False)
    return round(min(observed / seconds, 1), 3), *figures, "; ".join(notes) or None
