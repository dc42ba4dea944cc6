"""Devices' histories as rows: one for each period, rule and label, the gaps included."""

import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.merge import merged
from agent.fleet.report.merge import observed as seconds_observed
from agent.fleet.report.periods import Periods
from agent.protocol.messages import PeriodSummary

ZONE_FIGURES = ("visits", "mean_dwell", "max_dwell", "mean_count", "max_count")
COUNTS = ("crossed_in", "crossed_out", "visits", "finished")
NOBODY = {"visits": 0, "mean_count": 0, "max_count": 0}

Rule = tuple[str | None, str | None]  # `line`, `zone` or `route`, and its name


class Row(NamedTuple):
    """A figure that is not known is None, never 0."""

    device: str
    source: str | None = None
    kind: str | None = None  # `line`, `zone` or `route`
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
    site: str | None = None
    finished: int | None = None  # the objects that finished a route
    mean_speed: float | None = None
    p85_speed: float | None = None
    unpaired: int | None = None  # at the route's first line, of all labels
    unpaired_share: float | None = None


COLUMNS = [name.removeprefix("crossed_").replace("finished", "count") for name in Row._fields]


class Report:
    """Iterating makes the rows one by one, since there can be millions. It can be repeated."""

    def __init__(self, periods: Periods, histories: Sequence[DeviceHistory]) -> None:
        self._periods, self._histories = periods, histories
        self._times = list(pairwise(periods.local_times()))
        parts = enumerate(periods.parts())
        self._parts = {number: part for number, part in parts if part.is_counted(periods.now)}
        self._seconds: dict[int, float] = {}  # A period outside the opening hours has no row.
        for start, end, period, _ in self._parts.values():
            self._seconds[period] = self._seconds.get(period, 0) + min(end, periods.now) - start

    def __iter__(self) -> Iterator[Row]:
        for history in self._histories:
            if history.unanswered is None:
                yield from self._rows(history)
            else:
                start, end = self._times[0][0], self._times[-1][1]
                note = f"no answer: {history.unanswered}"
                yield Row(history.device, start=start, end=end, note=note, site=history.site)

    @property
    def is_whole(self) -> bool:
        """Whether every device answered, and still has all that it recorded in this time."""
        return all(each.unanswered is None and not self._loss(each)[0] for each in self._histories)

    def notes(self) -> list[str]:
        """Say what the rows leave out."""
        notes = []
        for history in self._histories:
            if history.undated:
                notes.append(f"{history.device}: {history.undated:,} summaries have no true date")
            affected, why = self._loss(history)
            if affected:
                until = self._times[affected - 1][1]
                notes.append(f"{history.device}: counts before {until} are incomplete; {why}")
        if silent := sum(each.unanswered is not None for each in self._histories):
            notes.append(f"{silent:,} of {len(self._histories):,} devices gave no answer")
        return notes

    def _loss(self, history: DeviceHistory) -> tuple[int, str]:
        """Return how many of the first periods have lost summaries, and why."""
        until, why = history.loss()
        return bisect.bisect(self._periods.bounds[:-1], until), why

    def _by_period(self, summaries: Sequence[PeriodSummary]) -> dict[int, PeriodSummary]:
        """Add up the summaries of each period's open parts."""
        found: dict[int, list[PeriodSummary]] = {}
        for summary in summaries:
            if part := self._parts.get(summary["period"]):
                found.setdefault(part.period, []).append(summary)
        return {period: merged(own) for period, own in found.items()}

    def _rows(self, history: DeviceHistory) -> Iterator[Row]:
        affected, why = self._loss(history)
        (since, until), bounds = history.span, self._periods.bounds
        lengths = {
            number: seconds
            for number, seconds in self._seconds.items()
            if since < bounds[number + 1] and bounds[number] < until
        }
        for source, summaries in history.sources():
            by_period = self._by_period(summaries)
            for rule, labels in _labels(summaries).items():
                for label in sorted(labels) or [None]:
                    for number, seconds in lengths.items():
                        loss = why if number < affected else None
                        figures = _figures(by_period.get(number), seconds, rule, label, loss)
                        heading = history.device, source, *rule, label, *self._times[number]
                        yield Row(*heading, **figures, site=history.site)


def _labels(summaries: Sequence[PeriodSummary]) -> dict[Rule, set[Any]]:
    """Return every rule in these summaries, with all the labels that it counted."""
    rules: dict[Rule, set[Any]] = {}
    for summary in summaries:
        for name, ways in summary["lines"].items():
            rules.setdefault(("line", name), set()).update(*ways.values())
        for name, labels in summary["zones"].items():
            rules.setdefault(("zone", name), set()).update(labels)
        for name, finished in summary.get("routes", {}).items():
            rules.setdefault(("route", name), set()).update(finished)
    return rules or {(None, None): set()}


def _figures(
    summary: Any, seconds: float, rule: Rule, label: str | None, loss: str | None
) -> dict[str, Any]:
    """Return a row's figures and its note, by field."""
    kind, name = rule
    if summary is None or (kind and name not in summary.get(f"{kind}s", ())):
        return {"observed_share": 0, "note": f"gap: {loss or 'nothing was recorded'}"}
    observed = seconds_observed(summary, f"{kind}s", name) if name else summary.get("observed", 0)
    figures, causes = _of_rule(summary, rule, label), _causes(summary, seconds)
    if not (observed or any(map(figures.get, COUNTS))):
        why = "nothing was observed" + (f" ({causes})" if causes else "")
        if summary.get("observed"):
            why = "the rule was not active"
        return {"observed_share": 0, "note": f"gap: {loss or why}"}
    notes = [f"not observed: {causes}"] if causes else []
    notes += remarks(summary, f"{kind}s.{name}")
    if loss:
        notes.append(f"in part, {loss}")
    share = round(min(observed / seconds, 1), 3)
    return figures | {"observed_share": share, "note": "; ".join(notes) or None}


def _of_rule(summary: Any, rule: Rule, label: str | None) -> dict[str, Any]:
    kind, name = rule
    if kind == "line":
        came, went = (summary["lines"][name].get(way, {}).get(label, 0) for way in ("in", "out"))
        return {"crossed_in": came, "crossed_out": went}
    if kind == "zone":
        found = summary["zones"][name].get(label, NOBODY)
        return {key: found.get(key) for key in ZONE_FIGURES}
    if kind == "route":
        found = summary["routes"][name].get(label) or {"count": 0}
        first_line = summary.get("routes_from", {}).get(name)
        return {
            "finished": found.get("count"),
            "mean_speed": found.get("mean_speed"),
            "p85_speed": found.get("p85_speed"),
            "unpaired": summary.get("unpaired", {}).get(first_line),
            "unpaired_share": summary.get("unpaired_share", {}).get(first_line),
        }
    return {}


def remarks(summary: PeriodSummary, rule: str) -> list[str]:
    """Say why the counts of a rule, such as `lines.exit`, may be in the wrong period."""
    notes = []
    if summary.get("clock_synced") is False:
        notes.append("the clock was not set")
    if rule in summary.get("hours_ignored", ()):
        notes.append("`active` hours were ignored while the clock was not set")
    if summary.get("overruns"):
        notes.append("an interval runs into the next period")
    return notes


def _causes(summary: PeriodSummary, seconds: float) -> str:
    """Say why time was not observed, the longest cause first. Moments go unmentioned."""
    causes = dict(summary.get("unobserved", {}))
    if causes:
        causes["not running"] = seconds - summary["observed"] - sum(causes.values())
    longest = sorted(causes.items(), key=lambda each: -each[1])
    return ", ".join(f"{cause} {n:.0f} s" for cause, n in longest if n >= max(1, seconds / 1000))
