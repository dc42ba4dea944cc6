"""Asking devices for their telemetry, which the broker does not keep."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from agent.fleet.devices import Device
from agent.fleet.watcher import FleetWatcher

BATCH = 20
RATE = 1000  # pings a second
LISTED_RATE = 80  # the brokers that need a list of devices also allow a client 100 messages
PATIENCE_SECONDS = 2  # after the last answer
RETRY_SECONDS = 60


def unheard(watcher: FleetWatcher, group: str | None = None) -> list[Device]:
    """The devices that say they are there, but whose telemetry has not come."""
    return [
        device
        for device in watcher.devices.values()
        if device.reachable and not device.telemetry and group in (None, device.group)
    ]


async def send(
    watcher: FleetWatcher,
    devices: Sequence[Device],
    sending: Callable[[Device], None] | None = None,
) -> None:
    """At a rate that the broker allows. `sending` is told of each device as its turn comes."""
    for number, device in enumerate(devices, 1):
        if sending:
            sending(device)
        await watcher.ask(device.name, "ping")
        if number % BATCH == 0:
            await asyncio.sleep(BATCH / (LISTED_RATE if watcher.listed else RATE))


async def ping(watcher: FleetWatcher, devices: Sequence[Device]) -> None:
    """Return when all have answered, or when the answers have stopped coming."""
    await send(watcher, devices)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while devices and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        silent = [device for device in devices if not device.telemetry]
        if len(silent) < len(devices):
            devices, deadline = silent, time.monotonic() + PATIENCE_SECONDS


async def ping_newcomers(watcher: FleetWatcher, group: str | None = None) -> NoReturn:
    """Each is asked once, as its own reports follow; a silent one is asked again now and then."""
    asked: dict[str, float] = {}
    while True:
        now = time.monotonic()
        waiting = unheard(watcher, group) if watcher.client else []
        asked = {d.name: asked[d.name] for d in waiting if now < asked.get(d.name, 0)}
        due = [device for device in waiting if device.name not in asked]
        asked |= {device.name: now + RETRY_SECONDS for device in due}
        await ping(watcher, due)
        await asyncio.sleep(0.5)
