"""Asking devices for the settings that they have in force."""

from collections.abc import Sequence

from pydantic_core import to_json

from agent.config.broker import Mqtt
from agent.fleet import parse
from agent.fleet.devices import Scope
from agent.fleet.orders.run import choose
from agent.fleet.requests import RequestError, Requests, from_each
from agent.fleet.watcher import follow
from agent.protocol.messages import Setting

ATTEMPTS = 3


async def read(
    mqtt: Mqtt, names: Sequence[str] | None, scope: Scope
) -> dict[str, list[Setting] | RequestError]:
    async with follow(mqtt, names) as watcher:
        chosen = [device.name for device in choose(watcher, scope)]
        return await from_each(chosen, lambda name: settings_of(watcher.requests, name))


async def settings_of(requests: Requests, name: str, own: bool = False) -> list[Setting]:
    """Fetch a device's settings, or with `own` only its local ones. Raises RequestError."""
    for _ in range(ATTEMPTS):
        pages = [page async for page in requests.pages(name, "config", own=own)]
        if all(page.get("revision") == pages[0].get("revision") for page in pages):
            items = (parse.read(Setting, to_json(item)) for page in pages for item in page["items"])
            return [
                {
                    "key": item["key"],
                    "value": item.get("value"),
                    "remote": item.get("remote", False),
                }
                for item in items
                if item and item["key"]
            ]
    raise RequestError("its settings kept changing while they were read")
