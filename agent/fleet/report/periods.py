"""Dividing a stretch of time into hours, days or weeks, as a time zone counts them."""

import bisect
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from agent.config.hours import Hours
from agent.errors import SettingsError
from agent.protocol.messages import MAX_PERIODS

HOUR, DAY, WEEK = 3600, 86_400, 604_800
UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": WEEK}
WORDS = {"hour": "1h", "day": "1d", "week": "1w"}
DAYS_AGO = {"today": 0, "yesterday": 1}


class Part(NamedTuple):
    """A piece of a period that is wholly inside the opening hours, or wholly outside."""

    start: int
    end: int
    period: int  # the number of the period that it lies in, or -1 before the first
    is_open: bool

    def is_counted(self, now: float) -> bool:
        return self.is_open and self.period >= 0 and self.start < now


@dataclass(frozen=True)
class Periods:
    bounds: list[int]  # the start of each, and the end of the last
    zone: tzinfo | None  # None stands for this machine's.
    now: float
    hours: Hours | None = None  # None stands for all hours.

    @classmethod
    def parse(
        cls,
        since: str,
        until: str | None,
        every: str,
        zone: tzinfo | None,
        now: float,
        hours: Hours | None = None,
    ) -> "Periods":
        """Return whole periods that cover that time. Weeks begin on Monday."""
        step = _duration(WORDS.get(every, every))
        if not step or (step != WEEK and DAY % step):
            raise SettingsError(f"--every takes 1d, 1w or a part of a day, such as 1h: {every!r}")
        first = _moment("--since", since, zone, now)
        last = min(_moment("--until", until, zone, now), now) if until else now
        if first >= last:
            raise SettingsError("--since must be in the past, and before --until")
        bounds: list[int] = []
        for bound in _bounds(datetime.fromtimestamp(first, zone).date(), step, zone):
            if bound <= first:
                bounds.clear()
            bounds.append(bound)
            if len(bounds) > MAX_PERIODS + 1:
                raise SettingsError(f"that is over {MAX_PERIODS:,} periods; raise --every")
            if bound >= last:
                break
        return cls(bounds, zone, now, hours)

    def parts(self, cuts: Iterable[int] = ()) -> list[Part]:
        """Cut the periods where the opening hours start and end, and at further moments."""
        bounds = sorted({*self.bounds, *cuts, *self._edges()})
        return [
            Part(start, end, bisect.bisect(self.bounds, start) - 1, self._is_open(start))
            for start, end in itertools.pairwise(bounds)
        ]

    def _edges(self) -> Iterator[int]:
        """Yield each moment at which the opening hours start or end."""
        if not self.hours:
            return
        first, last = self.bounds[0], self.bounds[-1]
        for day in _days(self.zone, first, last):
            start, end = _midnight(day, self.zone), _midnight(day + timedelta(1), self.zone)
            moments: Iterable[int] = (start + 60 * n for n in self.hours.edges(day.weekday()))
            if end - start != DAY:  # The clocks change, so a time may be skipped or come twice.
                moments = range(start, end + 1, 60)
            for moment in moments:
                if first < moment < last and self._is_open(moment) != self._is_open(moment - 1):
                    yield moment

    def _is_open(self, moment: int) -> bool:
        return not self.hours or self.hours.include(datetime.fromtimestamp(moment, self.zone))

    def local_times(self) -> list[str]:
        """Return the bounds in ISO 8601, each with its offset from UTC."""
        return [datetime.fromtimestamp(b).astimezone(self.zone).isoformat() for b in self.bounds]


def bounds_of(parts: Sequence[Part]) -> list[int]:
    return [parts[0].start, *(part.end for part in parts)]


def runs(bounds: Sequence[int]) -> list[tuple[int, int]]:
    """Return pairs of a length in seconds and how many periods in a row have it."""
    lengths = (end - start for start, end in itertools.pairwise(bounds) if start < end)
    return [(length, len(list(same))) for length, same in itertools.groupby(lengths)]


def daily(time_of_day: str, zone: tzinfo | None, first: float, last: float) -> list[int]:
    """Return the moment in each day at which the clocks show that time, from `first` to `last`."""
    wall = time.fromisoformat(time_of_day)
    moments = (datetime.combine(day, wall, zone).timestamp() for day in _days(zone, first, last))
    return [int(moment) for moment in moments if first <= moment <= last]


def _days(zone: tzinfo | None, first: float, last: float) -> list[date]:
    start, end = (datetime.fromtimestamp(moment, zone).toordinal() for moment in (first, last))
    return list(map(date.fromordinal, range(start, end + 1)))


def _midnight(day: date, zone: tzinfo | None) -> int:
    return int(datetime.combine(day, time(), zone).timestamp())


def _bounds(day: date, step: int, zone: tzinfo | None) -> Iterator[int]:
    """Yield the start of each period from that day on, without end."""
    days = timedelta(7 if step == WEEK else 1)
    day -= timedelta(day.weekday() if step == WEEK else 0)
    while True:
        start, end = _midnight(day, zone), _midnight(day + days, zone)
        if step >= DAY:
            yield start
        elif HOUR % step == 0 and (end - start) % step == 0:  # an hour that repeats comes twice
            yield from range(start, end, step)
        else:
            yield from sorted({start, *_by_the_wall_clock(day, step, zone)})
        day += days


def _by_the_wall_clock(day: date, step: int, zone: tzinfo | None) -> Iterator[int]:
    """Yield each multiple of `step` after midnight, except those that the clocks skip."""
    midnight = datetime.combine(day, time(), zone)
    for seconds in range(step, DAY, step):
        wall = midnight + timedelta(seconds=seconds)
        if datetime.fromtimestamp(moment := int(wall.timestamp()), zone).time() == wall.time():
            yield moment


def _duration(text: str) -> int | None:
    found = re.fullmatch(r"(\d{1,6})\s*([smhdw])", text.strip().lower())
    return int(found[1]) * UNITS[found[2]] if found else None


def _moment(flag: str, text: str, zone: tzinfo | None, now: float) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if (ago := _duration(text)) is not None:
            return max(now - ago, WEEK)
        if (days := DAYS_AGO.get(text.strip().lower())) is not None:
            text = str(datetime.fromtimestamp(now, zone).date() - timedelta(days))
        moment = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
        return max(moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), WEEK)
    examples = "12h, 7d, today, yesterday, 2030-01-31 or 2030-01-31T18:00"
    raise SettingsError(f"{flag} takes such as {examples}: {text!r}")
