"""`edge-agent fleet`"""

import asyncio
import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError

if TYPE_CHECKING:
    from agent.config.broker import Mqtt
    from agent.fleet.devices import Scope
    from agent.fleet.summary import Row

Devices = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Only these devices, one id a line. AWS IoT Core needs it."),
]


def fleet(
    broker: options.Broker = None,
    config: options.Config = None,
    devices: Devices = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group.")] = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: options.Json = False,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Remove a retired device from the broker. Repeatable."),
    ] = None,
) -> None:
    """List every device with its problems, the unwell ones first."""
    from agent.config.load import load_settings
    from agent.fleet import listing
    from agent.fleet.devices import read_device_list

    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    if forget:
        if devices or group or site or watch or as_json:
            raise SettingsError("--forget takes ids alone; leave out the flags for listing")
        _forget(mqtt, forget)
        return
    names, scope = read_device_list(devices) if devices else None, options.scope(group, site)
    if not watch:
        _print(*asyncio.run(listing.read(mqtt, names, scope)), as_json)
        return
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_watch(mqtt, names, scope, as_json))


def _forget(mqtt: "Mqtt", names: list[str]) -> None:
    from agent.fleet.forget import forget

    asyncio.run(forget(mqtt, names))
    for name in names:
        print(f"Forgot {name}.")


async def _watch(mqtt: "Mqtt", names: list[str] | None, scope: "Scope", as_json: bool) -> None:
    """A terminal gets one screen, redrawn; a pipe gets the whole fleet again after each change."""
    from rich.console import Console
    from rich.text import Text

    from agent.fleet import listing, table

    console, shown = Console(), None
    redraw = console.is_terminal and not as_json
    async with contextlib.aclosing(listing.watch(mqtt, names, scope)) as listings:
        with console.screen() if redraw else contextlib.nullcontext() as screen:
            async for rows, notes in listings:
                if screen:
                    lines = [Text("; ".join(notes)), *table.table(rows[: console.height])]
                    screen.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines))
                elif (rows, notes) != shown:
                    _print(rows, notes, as_json)
                shown = rows, notes


def _print(rows: "list[Row]", notes: list[str], as_json: bool) -> None:
    from rich.console import Console
    from rich.text import Text

    from agent.fleet.table import limits, table

    if as_json:
        print(json.dumps(rows), flush=True)
    elif rows:
        console, text = Console(), Text("\n").join(table(rows))
        if console.is_terminal:
            console.print(text, soft_wrap=True)
        else:
            encoding = sys.stdout.encoding
            print(text.plain.encode(encoding, "replace").decode(encoding), flush=True)
    print("; ".join(notes), *([] if as_json else limits(rows)), sep="\n", file=sys.stderr)
