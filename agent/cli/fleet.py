"""`edge-agent fleet`"""

import asyncio
import contextlib
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError

if TYPE_CHECKING:
    from agent.config.broker import Mqtt
    from agent.fleet.summary import Row
    from agent.fleet.watcher import FleetWatcher

REFRESH_SECONDS = 1

Devices = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Only these devices, one id a line. AWS IoT Core needs it."),
]


def fleet(
    broker: options.Broker = None,
    config: options.Config = None,
    devices: Devices = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: options.Json = False,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Remove a retired device from the broker. Repeatable."),
    ] = None,
) -> None:
    """List every device with its problems, the unwell ones first."""
    from agent.config.load import load_settings
    from agent.fleet.devices import read_device_list

    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    if forget:
        if devices or group or watch or as_json:
            raise SettingsError("--forget takes ids alone; leave out the flags for listing")
        _forget(mqtt, forget)
        return
    names = read_device_list(devices) if devices else None
    if not watch:
        asyncio.run(_list(mqtt, names, group, as_json))
        return
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_watch(mqtt, names, group, as_json))


def _forget(mqtt: "Mqtt", names: list[str]) -> None:
    from agent.fleet.forget import forget

    for name in names:
        if not re.fullmatch(r"[^/+#\0\ud800-\udfff]{1,128}", name):
            raise SettingsError(f"--forget: {name[:80]!r} is not one device's id")
    asyncio.run(forget(mqtt, names))
    for name in names:
        print(f"Forgot {name}.")


async def _list(mqtt: "Mqtt", names: list[str] | None, group: str | None, as_json: bool) -> None:
    from agent.fleet import pings
    from agent.fleet.watcher import follow

    async with follow(mqtt, names) as watcher:
        await pings.ping(watcher, pings.unheard(watcher, group))
        rows, silent = _rows(watcher, group), pings.unheard(watcher, group)
        notes = _notes(watcher, rows, group)
    if silent:
        notes.append(f"{len(silent):,} did not answer a ping")
    _print(rows, notes, as_json)


async def _watch(mqtt: "Mqtt", names: list[str] | None, group: str | None, as_json: bool) -> None:
    """A terminal gets one screen, redrawn; a pipe gets the whole fleet again after each change."""
    from rich.console import Console
    from rich.text import Text

    from agent.fleet import pings, table
    from agent.fleet.watcher import follow

    console, shown = Console(), None
    async with follow(mqtt, names) as watcher, contextlib.AsyncExitStack() as stack:
        stack.callback(asyncio.create_task(pings.ping_newcomers(watcher, group)).cancel)
        redraw = console.is_terminal and not as_json
        screen = stack.enter_context(console.screen()) if redraw else None
        while True:
            rows = _rows(watcher, group)
            notes = _notes(watcher, rows, group)
            if screen:
                lines = [Text("; ".join(notes)), *table.table(rows[: console.height])]
                screen.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines))
            elif (rows, notes) != shown:
                _print(rows, notes, as_json)
            shown = rows, notes
            await watcher.until(lambda: False, REFRESH_SECONDS)


def _rows(watcher: "FleetWatcher", group: str | None) -> "list[Row]":
    from agent.fleet.summary import summarise, unwell_first

    return unwell_first(summarise(d) for d in watcher.devices.values() if group in (None, d.group))


def _notes(watcher: "FleetWatcher", rows: "list[Row]", group: str | None) -> list[str]:
    from agent.fleet.table import tally

    notes = [tally(rows)]
    if watcher.error:
        notes.append(f"out of date, {watcher.error}")
    if watcher.overflowed:
        notes.append("more were left out; use --devices FILE to see a part of the fleet")
    if not watcher.devices:
        where = f"{watcher.settings.prefix}/ on {watcher.settings.name()}"
        notes.append(f"no status is under {where}; check mqtt.prefix, or try --devices FILE")
    elif not rows:
        notes.append(f"none of {len(watcher.devices):,} is in the group {group}")
    return notes


def _print(rows: "list[Row]", notes: list[str], as_json: bool) -> None:
    from rich.console import Console
    from rich.text import Text

    from agent.fleet.table import table

    if as_json:
        print(json.dumps(rows), flush=True)
    elif rows:
        console, text = Console(), Text("\n").join(table(rows))
        if console.is_terminal:
            console.print(text, soft_wrap=True)
        else:
            encoding = sys.stdout.encoding
            print(text.plain.encode(encoding, "replace").decode(encoding), flush=True)
    print("; ".join(notes), file=sys.stderr)
