"""`edge-agent report`"""

import asyncio
import io
import sys
import time
from typing import Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError


def report(
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    since: Annotated[str, options.option("WHEN", "Such as 12h, 7d or 2030-01-31.")] = "1d",
    until: Annotated[str | None, options.option("WHEN", "Not included. Default: now.")] = None,
    every: Annotated[str, options.option("PERIOD", "Such as 15m, 1h, 1d or 1w.")] = "1h",
    timezone: Annotated[
        str | None,
        typer.Option("--timezone", "--tz", metavar="ZONE", help="Such as Europe/Berlin."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: options.Json = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Print visitors, visits and dwell by hour, day or week, from the devices' own history."""
    from agent.config.hours import time_zone
    from agent.config.load import load_settings
    from agent.fleet.devices import named_devices
    from agent.fleet.report import formats, gather
    from agent.fleet.report.periods import Periods
    from agent.fleet.report.rows import Report

    if as_csv and as_json:
        raise SettingsError("give --csv or --json, not both")
    settings = load_settings(config, {"mqtt.url": broker, "timezone": timezone})
    periods = Periods.parse(since, until, every, time_zone(settings.timezone), time.time())
    names = named_devices(device or [], devices)
    found = Report(periods, asyncio.run(gather.read(settings.mqtt, names, group, periods)))
    if as_csv or as_json:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        (formats.write_csv if as_csv else formats.write_json)(found, sys.stdout)
    else:
        sys.stdout.writelines(f"{line}\n" for line in formats.table(found))
    for note in found.notes():
        print(f"edge-agent: {note}", file=sys.stderr)
    if not found.is_whole:
        raise typer.Exit(1)
