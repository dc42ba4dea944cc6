"""Removing what the broker and the dashboard keep of a retired device."""

import re
from collections.abc import Sequence

from agent.config.broker import Mqtt
from agent.errors import AgentError, SettingsError
from agent.fleet import pings, retained, seen
from agent.fleet.devices import Device, is_device_id
from agent.fleet.order_topics import ENDS
from agent.fleet.watcher import follow
from agent.protocol import mqtt

BY_SOURCE = ("counts", "presence")


async def forget(settings: Mqtt, names: Sequence[str]) -> None:
    """Nothing is removed unless every one of them is known, and none is still running."""
    for name in names:
        if not re.fullmatch(r"[^/+#\0\ud800-\udfff]{1,128}", name):
            raise SettingsError(f"--forget: {name[:80]!r} is not one device's id")
    remembered = seen.read(file := seen.file_for(settings))
    async with follow(settings, names) as watcher:
        await pings.ping(watcher, pings.unheard(watcher))
        for name, device in watcher.devices.items():
            if device.reachable and device.telemetry:
                raise AgentError(f"{name} is still running, and would come back; stop it first")
        held = {name for name, device in watcher.devices.items() if device.known or device.orders}
        if unknown := [name for name in names if name not in held and name not in remembered]:
            for name in unknown:  # A dashboard on another machine may still list it.
                await watcher.publish(watcher.topics(name)("status"), b"", retain=True)
            raise AgentError(
                f"{settings.name()} holds nothing of {unknown[0]}; check the id. "
                "If a running dashboard listed it, that has now dropped it"
            )
        async with mqtt.connect(settings) as client:  # this finds sources that it once had, too
            filters = [watcher.topics(name)(kind, "+") for name in names for kind in BY_SOURCE]
            filters += [watcher.topics(name)("models", "+", "+") for name in names]
            filters += [watcher.topics(name)("+", end) for name in names for end in ENDS]
            found = await retained.read(client, filters)
        known = [
            watcher.topics(d.name)(kind) for d in watcher.devices.values() for kind in _kinds(d)
        ]
        for topic in dict.fromkeys([*found, *known]):
            await watcher.publish(topic, b"", retain=True)
        if not await watcher.until(lambda: not any(d.status for d in watcher.devices.values()), 5):
            raise AgentError(f"{settings.name()} kept the status; check its ACL for this user")
    if remembered.keys() & set(names):
        seen.write(file, {name: entry for name, entry in remembered.items() if name not in names})


def _kinds(device: Device) -> list[str]:
    """The status comes last, so that a device half forgotten is still listed."""
    sources = filter(is_device_id, device.status["sources"] if device.status else ())
    by_source = [f"{kind}/{source}" for source in sources for kind in BY_SOURCE]
    orders = [f"{topic}/{end}" for topic in sorted({"model", *device.orders}) for end in ENDS]
    return [*by_source, *orders, "status"]
