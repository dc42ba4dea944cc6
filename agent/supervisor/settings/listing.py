"""Answering `cmd/config`: the settings in force, key by key, with no secret."""

import asyncio
import hashlib
import itertools
from collections.abc import Callable
from typing import Any

from agent.config import overlay as overlays
from agent.config.overlay import Overlay
from agent.config.public import public
from agent.config.settings import Settings
from agent.protocol import messages
from agent.supervisor.broker.commands import page
from agent.supervisor.broker.connection import BrokerConnection, Fields
from agent.supervisor.settings.live import LiveSettings


async def answer(
    live: LiveSettings,
    connection: BrokerConnection,
    locked: Callable[[], list[str]],
    request: Fields,
) -> Fields:
    after = request.get("after", 0)
    if type(after) is not int or not 0 <= after < 1 << 31:
        raise ValueError("`after` must be the `next` of the page before")
    updates = live.settings.updates.model_copy(update={"locked": locked()})
    settings = live.settings.model_copy(update={"mqtt": connection.settings, "updates": updates})
    overlay = live.overlay

    def list_them() -> Fields:
        if request.get("own") is True:
            items = _items(live.resolve({})[0], {})
        else:
            items = _items(settings, overlay, *live.local.overrides(overlay))
        revision = hashlib.sha256(messages.encode({"": items})).hexdigest()[:8]
        return page(itertools.islice(enumerate(items, 1), after, None)) | {"revision": revision}

    return await asyncio.to_thread(list_them)


def _items(settings: Settings, overlay: Overlay, *overridden: Any) -> list[messages.Setting]:
    values: dict[overlays.KeyPath, Any] = dict(overlays.leaves(public(settings)))
    remote = {p: v for p, v in overlays.leaves(overlays.expanded(overlay)) if p not in overridden}
    for path in remote:
        if remote[path] is None:  # it was removed from afar
            values.setdefault(path, None)
    return [
        {
            "key": list(path),
            "value": value,
            "remote": any(path[:depth] in remote for depth in range(1, len(path) + 1)),
        }
        for path, value in values.items()
    ]
