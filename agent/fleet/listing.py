"""The fleet as sorted rows, with notes on what they leave out: once, or again and again."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from agent.config.broker import Mqtt
from agent.fleet import pings, retained
from agent.fleet.devices import Scope, is_device_id
from agent.fleet.summary import Row, culprits, odd_settings, summarise, unwell_first, usual_releases
from agent.fleet.table import tally
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol.mqtt import BrokerError, connect

REFRESH_SECONDS = 1


class Listing(NamedTuple):
    rows: list[Row]
    notes: list[str]


async def read(mqtt: Mqtt, names: Sequence[str] | None, scope: Scope) -> Listing:
    async with follow(mqtt, names) as watcher:
        pinging = pings.ping(watcher, pings.unheard(watcher, scope))
        await asyncio.gather(pinging, _date_counts(watcher, _absent(watcher, scope)))
        listing = _listing(watcher, scope)
        if silent := pings.unheard(watcher, scope):
            listing.notes.append(f"{len(silent):,} did not answer a ping")
        return listing


async def watch(
    mqtt: Mqtt, names: Sequence[str] | None, scope: Scope
) -> AsyncGenerator[Listing, None]:
    async with follow(mqtt, names) as watcher, contextlib.AsyncExitStack() as stack:
        stack.callback(asyncio.create_task(pings.ping_newcomers(watcher, scope)).cancel)
        dated: set[str] = set()
        while True:
            absent = _absent(watcher, scope)
            await _date_counts(watcher, absent - dated)
            dated = absent
            yield _listing(watcher, scope)
            await watcher.until(lambda: False, REFRESH_SECONDS)


def _absent(watcher: FleetWatcher, scope: Scope) -> set[str]:
    offline = (device for device in watcher.devices.values() if device.state == "offline")
    return {d.name for d in offline if scope.holds(d) and is_device_id(d.name)}


async def _date_counts(watcher: FleetWatcher, names: set[str]) -> None:
    """Read when these devices last sent their counts, which tells when they were last alive."""
    if not (names and watcher.client):
        return
    few = len(names) <= retained.FILTERS_AT_ONCE
    filters = [watcher.topics(name)("counts", "+") for name in (names if few else ["+"])]
    with contextlib.suppress(BrokerError):
        async with connect(watcher.settings) as client:
            for topic, payload in (await retained.read(client, filters)).items():
                *_, name, _, source = topic.split("/")
                if name in names and (device := watcher.devices.get(name)):
                    device.note_time(f"counts/{source}", payload)


def _listing(watcher: FleetWatcher, scope: Scope) -> Listing:
    rows = _rows(watcher, scope)
    return Listing(rows, _notes(watcher, rows, scope))


def _rows(watcher: FleetWatcher, scope: Scope) -> list[Row]:
    devices = [device for device in watcher.devices.values() if scope.holds(device)]
    usual, odd = usual_releases(devices), odd_settings(devices)
    failed = culprits(watcher.rollouts.values())
    return unwell_first(summarise(d, usual, d.name in odd, failed.get(d.name)) for d in devices)


def _notes(watcher: FleetWatcher, rows: list[Row], scope: Scope) -> list[str]:
    notes = [tally(rows)]
    if watcher.error:
        notes.append(f"out of date, {watcher.error}")
    if watcher.overflowed:
        notes.append("more were left out; use --devices FILE to see a part of the fleet")
    if not watcher.devices:
        where = f"{watcher.settings.prefix}/ on {watcher.settings.name()}"
        notes.append(f"no status is under {where}; check mqtt.prefix, or try --devices FILE")
    elif not rows:
        notes.append(f"none of {len(watcher.devices):,} is {scope}")
    return notes
