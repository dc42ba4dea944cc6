"""Flags that several commands share."""

import contextlib
import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agent.errors import SettingsError

if TYPE_CHECKING:
    from agent.fleet.devices import Scope

T = TypeVar("T")
UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Config = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="EDGE_AGENT_CONFIG", help="A settings file.")
]
Broker = Annotated[
    str | None, typer.Option(metavar="URL", help="mqtt://host:1883 or mqtts://host:8883.")
]
Backend = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this backend, with no fallback.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Device = Annotated[list[str] | None, option("ID", "A device. Repeatable, or a,b,c.")]
Devices = Annotated[Path | None, option("FILE", "Devices, one id a line.")]
Group = Annotated[str | None, option("NAME", "Every device of this group.")]
Site = Annotated[str | None, option("NAME", "Every device at this site.")]
Db = Annotated[Path | None, option("FILE", "Read the history that `collect` keeps in this file.")]
Key = Annotated[Path | None, option("FILE", "The secret key that signs the orders.")]
Timeout = Annotated[float, option("SECONDS", "The longest wait, for each stage.")]
Expires = Annotated[str | None, option("WHEN", "Such as 12h, 7d or 2030-01-31T18:00Z.")]
TrustKey = Annotated[
    list[Path] | None, option("FILE", "Also build on settings that this key signed.")
]
Stages = Annotated[str | None, option("LIST", "Running totals, such as 1,10%,100%.")]
MaxFailures = Annotated[str | None, option("N", "Past this, or N%, all roll back.")]
IgnoreClock = Annotated[
    bool, typer.Option("--ignore-clock", help="Go on if the devices' clocks are far behind.")
]


def chosen(
    device: list[str] | None, devices: Path | None, group: str | None, site: str | None
) -> "tuple[list[str] | None, Scope]":
    """Return the named devices and the scope. The names are None if only a scope is given."""
    from agent.fleet.devices import named_devices

    if not (device or devices or group or site):
        raise SettingsError("name the devices, with --device, --devices, --group or --site")
    return named_devices(device or [], devices), scope(group, site)


def scope(group: str | None, site: str | None) -> "Scope":
    from agent.config.settings import site_name
    from agent.fleet.devices import Scope

    return Scope(group, parse("--site", site_name, site))


def parse(flag: str, parser: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else parser(text)
    except ValueError as error:
        raise SettingsError(f"{flag}: {error}") from None


def read_expiry(text: str | None) -> datetime | timedelta | None:
    when = None if text is None else span_or_time(text)
    if text is None or isinstance(when, timedelta) or (when and when > datetime.now(timezone.utc)):
        return when
    raise SettingsError(
        "--expires: give a span such as 30m, 12h or 7d, or a future time as 2030-01-31T18:00Z"
    )


def span_seconds(text: str) -> float | None:
    """Return the seconds in a span such as 90s or 1.5h, or None if the text is not a span."""
    span = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd]?)", text.strip())
    return float(span[1]) * UNITS[span[2]] if span else None


def span_or_time(text: str) -> datetime | timedelta | None:
    """Parse a span or a time, or return None. A time is local unless it says otherwise."""
    if seconds := span_seconds(text):
        return timedelta(seconds=seconds)
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text)).astimezone(timezone.utc)
    return None
