"""`edge-agent report`"""

import asyncio
import io
import sys
import time
from datetime import tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError

if TYPE_CHECKING:
    from agent.fleet.report.formats import Layout
    from agent.fleet.report.rows import Report
    from agent.fleet.report.site_rows import SiteReport


def report(
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    site: options.Site = None,
    by: Annotated[str, options.option("WHAT", "device, or site to add up entrances.")] = "device",
    since: Annotated[str, options.option("WHEN", "Such as 12h, yesterday or 2030-01-31.")] = "1d",
    until: Annotated[str | None, options.option("WHEN", "Not included. Default: now.")] = None,
    every: Annotated[str, options.option("PERIOD", "Such as 15m, 1h, 1d or 1w.")] = "1h",
    hours: Annotated[
        str | None, typer.Option("--hours", metavar="HOURS", help="Such as 'Mon-Sat 09:00-18:00'.")
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option("--timezone", "--tz", metavar="ZONE", help="Such as Europe/Berlin."),
    ] = None,
    db: options.Db = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: options.Json = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Print visitors, visits and dwell by hour, day or week, for each device or site."""
    from agent.config.hours import Hours, time_zone
    from agent.config.load import load_settings
    from agent.fleet.devices import named_devices
    from agent.fleet.report import formats, sites
    from agent.fleet.report.archive import open_archive
    from agent.fleet.report.periods import Periods

    if as_csv and as_json:
        raise SettingsError("give --csv or --json, not both")
    if by not in ("device", "site"):
        raise SettingsError("--by takes device or site")
    if by == "site" and device:
        raise SettingsError("--by site needs all of a site's boards; choose with --site")
    settings = load_settings(config, {"mqtt.url": broker, "timezone": timezone})
    opening, now = options.parse("--hours", Hours, hours), time.time()
    names, scope = named_devices(device or [], devices), options.scope(group, site)

    def periods_in(zone: tzinfo | None) -> Periods:
        return Periods.parse(since, until, every, time_zone(timezone) or zone, now, opening)

    async def read() -> "Report | SiteReport":
        periods = periods_in(time_zone(settings.timezone)) if by == "device" else None
        async with open_archive(settings.mqtt, names, db) as archive:
            if periods:
                return await archive.report(periods, scope)
            chosen = await sites.chosen_sites(archive, scope)
            return await sites.site_report(archive, chosen, periods_in)

    layout = formats.BY_SITE if by == "site" else formats.BY_DEVICE
    print_report(found := asyncio.run(read()), layout, as_csv, as_json)
    if not found.is_whole:
        raise typer.Exit(1)


def print_report(
    found: "Report | SiteReport", layout: "Layout", as_csv: bool, as_json: bool
) -> None:
    from agent.fleet.report import formats
    from agent.fleet.table import plain

    if as_csv or as_json:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        (formats.write_csv if as_csv else formats.write_json)(found, sys.stdout, layout)
    else:
        sys.stdout.writelines(f"{line}\n" for line in formats.table(found, layout))
    for note in found.notes():
        print(f"edge-agent: {plain(note, 1000)}", file=sys.stderr)
    sys.stdout.flush()
