"""`edge-agent collect`"""

import asyncio
import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.fleet import Devices


def collect(
    db: Annotated[Path, options.option("FILE", "The SQLite file. It is made if it is missing.")],
    notify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", envvar="APPRISE_URLS", help="Tell this Apprise address. Repeatable."
        ),
    ] = None,
    notify_after: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long a fault must last first.")
    ] = 60,
    devices: Devices = None,
    broker: options.Broker = None,
    config: options.Config = None,
) -> None:
    """Keep every device's summaries in one file, and tell a person of alerts and faults."""
    from agent.config.load import load_settings
    from agent.fleet import collect as collecting
    from agent.fleet.devices import read_device_list
    from agent.system.tasks import first_of

    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    names = read_device_list(devices) if devices else None

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):  # on Windows
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await first_of(stop.wait(), collecting.collect(mqtt, db, names, notify or (), notify_after))

    asyncio.run(run())
