"""`edge-agent occupancy`"""

import asyncio
import contextlib
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.fleet import Devices
from agent.cli.report import print_report

REFRESH_SECONDS = 5


def occupancy(
    site: options.Site = None,
    group: options.Group = None,
    devices: Devices = None,
    db: options.Db = None,
    watch: Annotated[bool, typer.Option("--watch", help="Print it again as it changes.")] = False,
    as_json: options.Json = False,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Print how many are inside each site now."""
    from agent.config.load import load_settings
    from agent.fleet.devices import read_device_list
    from agent.fleet.report import formats, sites
    from agent.fleet.report.archive import open_archive

    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    names, scope = read_device_list(devices) if devices else None, options.scope(group, site)

    async def run() -> bool:
        async with open_archive(mqtt, names, db) as archive:
            chosen, shown = await sites.chosen_sites(archive, scope), None
            while True:
                if (rows := list(found := await sites.occupancy(archive, chosen))) != shown:
                    print_report(found, formats.OCCUPANCY, False, as_json)
                if not watch:
                    return found.is_whole
                await asyncio.sleep(REFRESH_SECONDS)
                chosen, shown = await sites.find_sites(archive, scope), rows

    with contextlib.suppress(KeyboardInterrupt):
        raise typer.Exit(0 if asyncio.run(run()) else 1)
