"""Times of day and time zones, as the settings give them."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from agent.config.fields import unknown

DAY, WEEK = 24 * 60, 7 * 24 * 60  # in minutes
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
EXAMPLE = 'must be such as "20:00-06:00" or "Mon-Fri 09:00-12:30,14:00-18:00; Sat 09:00-13:00"'
_TIME = r"\s*([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)\s*"


def time_zone(name: str | None) -> tzinfo | None:
    """Look up a time zone. None stands for the machine's own, as it does in `datetime`."""
    if name is None:
        return None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        if known := sorted(zoneinfo.available_timezones()):
            raise ValueError(unknown("time zone", name[:64], known)) from None
        raise ValueError("this machine has no time zones; install the package tzdata") from None


def own_time_zone() -> str | None:
    """Return the name of this machine's zone. A copy of a zone's file has none."""
    given = os.environ.get("TZ") or str(Path("/etc/localtime").resolve())
    with contextlib.suppress(ValueError):
        return _check_time_zone(given.rpartition("zoneinfo/")[2].removeprefix(":"))
    return None if time.timezone or time.daylight else "UTC"


class Hours:
    """Parts of each week, by the clock on the wall, such as `Mon-Fri 09:00-18:00; Sat 09:00-13:00`.

    A span's end is not included. One that runs past midnight belongs to the day of its start.
    """

    def __init__(self, text: str, zone: str | None = None) -> None:
        self._zone = time_zone(zone)
        clauses = text.replace("\N{EN DASH}", "-").strip().removesuffix(";").split(";")
        self._spans = [span for clause in clauses for span in _spans(clause)]

    def __contains__(self, seconds: float) -> bool:
        return self.include(datetime.fromtimestamp(seconds, self._zone))

    def include(self, wall: datetime) -> bool:
        minute = wall.weekday() * DAY + wall.hour * 60 + wall.minute
        return any((minute - start) % WEEK < length for start, length in self._spans)

    def edges(self, weekday: int) -> set[int]:
        """Return the minutes after midnight at which a span starts or ends on that day."""
        edges = (edge % WEEK for start, length in self._spans for edge in (start, start + length))
        return {edge % DAY for edge in edges if edge // DAY == weekday}


def _spans(clause: str) -> Iterator[tuple[int, int]]:
    """Yield each span's first minute of the week, and its length. Days alone are whole days."""
    first_digit = len(re.split(r"\d", clause)[0])
    days, times = clause[:first_digit].strip(" :"), clause[first_digit:]
    if not (days or times):
        raise ValueError(EXAMPLE)
    for span in (times or "00:00-24:00").split(","):
        if not (found := re.fullmatch(f"{_TIME}-{_TIME}", span)):
            raise ValueError(EXAMPLE)
        start, end = (60 * int(found[n]) + int(found[n + 1]) for n in (1, 3))
        if not (length := end - start if end >= start else end + DAY - start):
            raise ValueError("starts when it ends; leave it out for the whole day")
        yield from ((day * DAY + start, length) for day in _days(days or "Mon-Sun"))


def _days(text: str) -> Iterator[int]:
    for part in text.split(","):
        first, dash, last = part.partition("-")
        start, end = _weekday(first), _weekday(last if dash else first)
        yield from ((start + later) % 7 for later in range((end - start) % 7 + 1))


def _weekday(text: str) -> int:
    text = text.strip()
    for number, name in enumerate(WEEKDAYS):
        if len(text) >= 2 and name.startswith(text.lower()):
            return number
    raise ValueError(f"`{text[:20]}` is no day of the week; it {EXAMPLE}")


def _check_time_of_day(text: str) -> str:
    if not (found := re.fullmatch(_TIME, text)):
        raise ValueError('must be a time of day, such as "04:00"')
    return f"{int(found[1]) % 24:02}:{found[2]}"


def _check_hours(text: str) -> str:
    Hours(text)
    return text


def _check_time_zone(name: str) -> str:
    time_zone(name)
    return name


HoursText = Annotated[str, Field(max_length=1000), AfterValidator(_check_hours)]
TimeOfDay = Annotated[str, AfterValidator(_check_time_of_day)]
TimeZoneName = Annotated[str, AfterValidator(_check_time_zone)]
