"""Times of day and time zones, as the settings give them."""

import re
from datetime import datetime, tzinfo
from typing import Annotated

from pydantic import AfterValidator

from agent.config.fields import unknown

_TIME = r"\s*([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)\s*"


def time_zone(name: str | None) -> tzinfo | None:
    """None stands for the machine's own, as it does in `datetime`."""
    if name is None:
        return None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        if known := sorted(zoneinfo.available_timezones()):
            raise ValueError(unknown("time zone", name[:64], known)) from None
        raise ValueError("this machine has no time zones; install the package tzdata") from None


class Hours:
    """A part of each day, by the clock on the wall. Its end is not included."""

    def __init__(self, text: str, zone: str | None = None) -> None:
        if not (times := re.fullmatch(f"{_TIME}[-\N{EN DASH}]{_TIME}", text)):
            raise ValueError('must be two times of day, such as "20:00-06:00"')
        numbers = list(map(int, times.groups()))
        self._start, self._end, self._zone = numbers[:2], numbers[2:], time_zone(zone)
        if self._start == self._end:
            raise ValueError("starts when it ends; leave it out for the whole day")

    def __contains__(self, seconds: float) -> bool:
        moment = datetime.fromtimestamp(seconds, self._zone)
        now = [moment.hour, moment.minute]
        if self._start < self._end:
            return self._start <= now < self._end
        return now >= self._start or now < self._end


def _check_hours(text: str) -> str:
    Hours(text)
    return text


def _check_time_zone(name: str) -> str:
    time_zone(name)
    return name


HoursText = Annotated[str, AfterValidator(_check_hours)]
TimeZoneName = Annotated[str, AfterValidator(_check_time_zone)]
