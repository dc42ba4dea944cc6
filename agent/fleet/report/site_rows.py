"""A site's entrances as rows: who came in, who went out, and how many are inside."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple, TypeVar

from agent.fleet.report.database import Stay
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.merge import observed
from agent.fleet.report.periods import DAY, Periods, daily
from agent.fleet.report.rows import remarks

TOLERATED_ERROR = 0.1  # the share of a day's visitors that may be left over at `empty_at`
# A door that missed no more than this counts as wholly observed, as frames leave small gaps.
SLACK_SECONDS, SLACK_SHARE = 2, 0.001
INACCURATE = "over 10% of the day's visitors were left over at `empty_at`"
NO_DOORS = "none of its lines has `entrance`; set that to `in` or `out`"

Number = TypeVar("Number", int, float)
Histories = Mapping[tuple[str, tuple[float, float]], DeviceHistory]  # by device and span


class Door(NamedTuple):
    """A line that is an entrance, and the time in which it should have been watched."""

    device: str
    source: str
    line: str
    way_in: str
    since: float = 0
    until: float = math.inf


class Board(NamedTuple):
    """A device's stay at a site, and the doors that it had in that time."""

    stay: Stay
    doors: list[Door]

    def history_in(self, histories: Histories) -> DeviceHistory:
        return histories[self.stay.device.name, self.stay.span]


class Site(NamedTuple):
    name: str
    timezone: str
    empty_at: str
    boards: list[Board]
    retired_at: float = math.inf  # when the last of its boards was retired or moved away
    mistake: str | None = None  # what is wrong with its settings, so that it has no figures


class SiteRow(NamedTuple):
    """A figure that is not known is None, never 0."""

    site: str
    label: str | None
    start: str
    end: str
    crossed_in: int | None = None
    crossed_out: int | None = None
    occupancy: int | None = None  # at the period's end, or now if that is sooner
    observed: float | None = None  # the share of the period, at the worst entrance
    left_over: int | None = None  # in less out at `empty_at`, in the period that this falls in
    note: str | None = None


SITE_COLUMNS = [name.removeprefix("crossed_") for name in SiteRow._fields]


class _RowParts(NamedTuple):
    """The numbers of the parts from which a row's figures are made."""

    start: str
    end: str
    open: list[int]  # for `in`, `out` and `observed`
    since_empty: range  # for `occupancy`
    ended_days: list[range]  # for `left_over`


class SiteDays:
    """A report's periods, cut into parts at each `empty_at` and at the opening hours.

    The parts begin at the `empty_at` before the first period, since occupancy is counted from then.
    """

    def __init__(self, periods: Periods, zone: tzinfo | None, empty_at: str) -> None:
        first, last = periods.bounds[0], min(periods.bounds[-1], periods.now)
        moments = daily(empty_at, zone, first - 2 * DAY, last)
        emptied = set(moments[sum(at <= first for at in moments) - 1 :])
        self.parts, self.now = periods.parts(emptied), periods.now
        self.times = periods.local_times()
        self.rows: list[_RowParts] = []
        self.ended_days: list[range] = []  # A day may end in a closed period, which has no row.
        self._seconds: dict[tuple[float, float], list[float]] = {}
        morning = 0
        for period, numbers in itertools.groupby(range(len(self.parts)), self._period):
            own, ended = list(numbers), []
            for number in own:
                morning = number if self.parts[number].start in emptied else morning
                if self.parts[number].end in emptied:
                    ended.append(range(morning, number + 1))
            self.ended_days += ended
            if counted := [number for number in own if self.parts[number].is_counted(self.now)]:
                start, end = self.times[period : period + 2]
                self.rows.append(_RowParts(start, end, counted, range(morning, own[-1] + 1), ended))

    def seconds(self, since: float, until: float) -> list[float]:
        """Return how much of each part lies between those times, and has passed."""
        if (since, until) not in self._seconds:
            last = min(until, self.now)
            lengths = (min(part.end, last) - max(part.start, since) for part in self.parts)
            self._seconds[since, until] = [max(length, 0) for length in lengths]
        return self._seconds[since, until]

    def _period(self, number: int) -> int:
        return self.parts[number].period


class SiteReport:
    """Iterating makes the rows, site by site. It can be repeated."""

    def __init__(self, sites: Sequence[tuple[Site, SiteDays]], histories: Histories) -> None:
        self._sites, self._histories = sites, histories
        self._inaccurate: set[str] = set()  # the sites with too much left over, once rows are made

    def __iter__(self) -> Iterator[SiteRow]:
        for site, days in self._sites:
            if site.mistake:
                yield SiteRow(site.name, None, days.times[0], days.times[-1], note=site.mistake)
                continue
            counts = _Counts(site, days, self._histories)
            if counts.is_inaccurate():
                self._inaccurate.add(site.name)
            yield from counts.rows()

    @property
    def is_whole(self) -> bool:
        """Whether every site has figures, and every board gave all that it recorded."""
        return not any(self._faults())

    def notes(self) -> list[str]:
        """Say what the rows leave out, and which sites count badly."""
        return [*self._faults(), *(f"{name}: {INACCURATE}" for name in sorted(self._inaccurate))]

    def _faults(self) -> Iterator[str]:
        for site, days in self._sites:
            if site.mistake:
                yield f"{site.name}: {site.mistake}"
                continue
            start = days.parts[0].start
            for board in site.boards:
                why = _why_missing(board.history_in(self._histories), start)
                if why and board.doors and board.stay.until > start:
                    yield f"{site.name}: {board.stay.device.name}: {why}"


class _Counts:
    """One site's figures, each as a list with a value for every part."""

    def __init__(self, site: Site, days: SiteDays, histories: Histories) -> None:
        self._site, self._days = site, days
        self._doors = {door: b.history_in(histories) for b in site.boards for door in b.doors}
        self._size = len(days.parts)
        self._crossed: dict[str, tuple[list[int], list[int]]] = {}  # in and out, by label
        self._remarks: dict[int, set[str]] = {}
        self._observed = {door: [0.0] * self._size for door in self._doors}
        for board in site.boards:
            for source, summaries in board.history_in(histories).sources():
                self._take(summaries, [door for door in board.doors if door.source == source])
        self._due = {door: days.seconds(door.since, door.until) for door in self._doors}
        self._missed: dict[Door, list[float]] = {
            door: [max(due - seen, 0) for due, seen in zip(self._due[door], own, strict=True)]
            for door, own in self._observed.items()
        }
        # Between one board's leaving and another's coming, there is no door to be missed.
        self._passed = days.seconds(0, math.inf)
        gaps = [days.seconds(*gap) for gap in _times_without(self._doors)]
        self._doorless = [sum(seconds) for seconds in zip(*gaps, strict=True)]

    def _take(self, summaries: Sequence[Any], doors: Sequence[Door]) -> None:
        """Add one source's crossings, each by the `entrance` that its line had at the time.

        A crossing that was counted before its line had an `entrance` goes by the door's.
        """
        summaries = [each for each in summaries if 0 <= each["period"] < self._size]
        for door in doors:
            line, seen, rule = door.line, self._observed[door], f"lines.{door.line}"
            for summary in summaries:
                part = summary["period"]
                self._add(part, summary["lines"].get(line, {}), door.way_in)
                seen[part] += observed(summary, "lines", line)
                if found := remarks(summary, rule):
                    self._remarks.setdefault(part, set()).update(found)
        # All were added by the door's way in. Correct those that were counted under another.
        ways = {door.line: door.way_in for door in doors}
        for summary in summaries:
            for way_in, lines in summary.get("by_entrance", {}).items():
                for line, crossed in lines.items():
                    if ways.get(line) != way_in:
                        self._add(summary["period"], crossed, way_in)
                        if line in ways:
                            self._add(summary["period"], crossed, ways[line], sign=-1)

    def _add(self, part: int, crossed: Any, way_in: str, sign: int = 1) -> None:
        for direction, labels in crossed.items():
            for label, count in labels.items():
                if label not in self._crossed:
                    self._crossed[label] = [0] * self._size, [0] * self._size
                came, went = self._crossed[label]
                (came if direction == way_in else went)[part] += sign * count

    def is_inaccurate(self) -> bool:
        return any(
            _is_too_much_left_over(_sum(came, day), _sum(went, day))
            for came, went in self._crossed.values()
            for day in self._days.ended_days
        )

    def rows(self) -> Iterator[SiteRow]:
        coverage = [self._coverage(row) for row in self._days.rows]
        nobody = [0] * self._size
        for label, (came, went) in sorted(self._crossed.items()) or [("", (nobody, nobody))]:
            for row, (share, notes) in zip(self._days.rows, coverage, strict=True):
                inside = left_over = None
                if day := self._flow(came, went, row.since_empty):
                    inside = max(day[0] - day[1], 0)
                if ended := [flow for d in row.ended_days if (flow := self._flow(came, went, d))]:
                    left_over = max((entered - left for entered, left in ended), key=abs)
                    if any(_is_too_much_left_over(*flow) for flow in ended):
                        notes = [*notes, INACCURATE]
                entered, left = self._flow(came, went, row.open) or (None, None)
                figures = entered, left, inside, share, left_over, "; ".join(notes) or None
                yield SiteRow(self._site.name, label or None, row.start, row.end, *figures)

    def _flow(
        self, came: list[int], went: list[int], parts: Sequence[int]
    ) -> tuple[int, int] | None:
        """Return how many came in and went out, or None if no door was watched."""
        flow = _sum(came, parts), _sum(went, parts)
        is_known = any(flow) or any(seen[n] for seen in self._observed.values() for n in parts)
        return flow if is_known else None

    def _coverage(self, row: _RowParts) -> tuple[float, list[str]]:
        """Return the worst door's share of the period, and all that there is to say of it."""
        worst, notes, earlier = 1.0, [], False
        if self._doorless and (worst := _share(self._doorless, self._passed, row.open)) < 1:
            notes.append(f"the site had no entrance for {'part' if worst else 'all'} of this time")
        for door, history in self._doors.items():
            if (share := _share(self._missed[door], self._due[door], row.open)) < 1:
                start = self._days.parts[row.open[0]].start
                why = _why_missing(history, start)
                how = f"observed for {int(share * 100) or 'under 1'}%" if share else "not observed"
                notes.append(f"{'/'.join(door[:3])} was {how}" + (f" ({why})" if why else ""))
                worst = min(worst, share)
            elif not earlier:
                days = row.since_empty, *row.ended_days
                earlier = any(_share(self._missed[door], self._due[door], day) < 1 for day in days)
        if self._doorless and worst == 1:
            earlier = earlier or _share(self._doorless, self._passed, row.since_empty) < 1
        if earlier:
            notes.append("a door was not wholly observed since `empty_at`")
        notes += sorted({text for number in row.open for text in self._remarks.get(number, ())})
        return math.floor(worst * 1000) / 1000, notes


def _share(missed: Sequence[float], due: Sequence[float], parts: Sequence[int]) -> float:
    """Return the share of the seconds that were due in these parts, and were not missed."""
    if not (lost := _sum(missed, parts)):
        return 1
    whole = _sum(due, parts)
    is_whole = lost <= min(max(SLACK_SECONDS, SLACK_SHARE * whole), whole / 2)
    return 1 if is_whole else 1 - lost / whole


def _times_without(doors: Iterable[Door]) -> Iterator[tuple[float, float]]:
    """Yield the start and the end of each time in which none of these doors was in use."""
    covered = 0.0
    for since, until in sorted((door.since, door.until) for door in doors):
        if covered < since:
            yield covered, since
        covered = max(covered, until)
    if covered < math.inf:
        yield covered, math.inf


def _is_too_much_left_over(entered: int, left: int) -> bool:
    return abs(entered - left) > TOLERATED_ERROR * entered


def _sum(values: Sequence[Number], parts: Sequence[int]) -> Number:
    return sum(map(values.__getitem__, parts))


def _why_missing(history: DeviceHistory, start: float) -> str | None:
    if history.unanswered is not None:
        return f"no answer: {history.unanswered}"
    until, why = history.loss()
    return why if start <= until else None
