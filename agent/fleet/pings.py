"""Asking devices for their telemetry, which the broker does not keep."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from agent.fleet.devices import MAX_DEVICES, WHOLE_FLEET, Device, Scope
from agent.fleet.requests import from_each
from agent.fleet.watcher import FleetWatcher

ANSWER_SECONDS = 3
RETRY_SECONDS = 60


def unheard(watcher: FleetWatcher, scope: Scope = WHOLE_FLEET) -> list[Device]:
    """The devices that say they are there, but whose telemetry has not come."""
    return [
        device
        for device in watcher.devices.values()
        if device.reachable and not device.telemetry and scope.holds(device)
    ]


async def ping(watcher: FleetWatcher, devices: Sequence[Device]) -> None:
    """Return when each has answered or had its time. The watcher takes in what they say."""
    ask = partial(watcher.requests.ask, command="ping", waits=[ANSWER_SECONDS])
    await from_each([device.name for device in devices], ask, at_once=MAX_DEVICES)


async def ping_newcomers(watcher: FleetWatcher, scope: Scope = WHOLE_FLEET) -> NoReturn:
    """Ping each device that has not been heard yet, and try a silent one again now and then."""
    asked: dict[str, float] = {}
    while True:
        now = time.monotonic()
        waiting = unheard(watcher, scope) if watcher.client else []
        asked = {d.name: asked[d.name] for d in waiting if now < asked.get(d.name, 0)}
        due = [device for device in waiting if device.name not in asked]
        asked |= {device.name: now + RETRY_SECONDS for device in due}
        await ping(watcher, due)
        await asyncio.sleep(0.5)
