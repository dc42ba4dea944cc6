"""Dividing a stretch of time into hours, days or weeks, as a time zone counts them."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

from agent.errors import SettingsError
from agent.protocol.messages import MAX_PERIODS

HOUR, DAY, WEEK = 3600, 86_400, 604_800
UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": WEEK}
WORDS = {"hour": "1h", "day": "1d", "week": "1w"}


@dataclass(frozen=True)
class Periods:
    bounds: list[int]  # the start of each, and the end of the last
    zone: tzinfo | None  # None: this machine's
    now: float

    @classmethod
    def parse(
        cls, since: str, until: str | None, every: str, zone: tzinfo | None, now: float
    ) -> "Periods":
        """Whole periods that cover that time. A day begins at midnight, and a week on Monday."""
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
        return cls(bounds, zone, now)

    def runs(self) -> list[tuple[int, int]]:
        """Return pairs of a length in seconds and how many periods in a row have it."""
        lengths = (end - start for start, end in itertools.pairwise(self.bounds))
        return [(length, len(list(same))) for length, same in itertools.groupby(lengths)]

    def local_times(self) -> list[str]:
        """The bounds in ISO 8601, each with its offset from UTC."""
        return [datetime.fromtimestamp(b).astimezone(self.zone).isoformat() for b in self.bounds]


def _bounds(day: date, step: int, zone: tzinfo | None) -> Iterator[int]:
    def midnight(day: date) -> int:
        return int(datetime.combine(day, time(), zone).timestamp())

    days = timedelta(7 if step == WEEK else 1)
    day -= timedelta(day.weekday() if step == WEEK else 0)
    while True:
        start, end = midnight(day), midnight(day + days)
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
        moment = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
        return max(moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), WEEK)
    raise SettingsError(f"{flag} takes such as 12h, 7d, 2030-01-31 or 2030-01-31T18:00: {text!r}")
