"""Copying to a new broker what devices and spare boards will look for there."""

import itertools
from collections.abc import Mapping, Sequence

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import retained
from agent.fleet.order_topics import ORDER_ENDS
from agent.fleet.watcher import FleetWatcher
from agent.protocol import mqtt
from agent.system.logs import log

CHUNKS_AT_ONCE = retained.FILTERS_AT_ONCE


async def check(new: Mqtt) -> None:
    try:
        async with mqtt.connect(new):
            pass
    except mqtt.BrokerError as error:
        advice = "no device was moved; if the desk needs another login there, give --new-config"
        raise AgentError(f"{error}; {advice}") from None


async def copy_orders(watcher: FleetWatcher, new: Mqtt, names: Sequence[str]) -> None:
    """Copy these devices' orders, and every bundle. The devices publish all else themselves."""
    prefix, wanted = watcher.settings.prefix, set(names)
    filters = [
        watcher.topics(name)(kind, end)
        for name in (names if watcher.listed else ["+"])
        for kind in ("+", "models/+")
        for end in ORDER_ENDS
    ]
    async with mqtt.connect(watcher.settings) as old:
        firsts = await retained.read(old, [f"{prefix}-models/+/0", f"{prefix}-models/+/+/0"])
        log.info("copying to the new broker", devices=len(names), bundles=len(firsts))
        for first in firsts:
            await _copy_bundle(old, new, first.removesuffix("0"))
        found = await retained.read(old, filters)
    ours = (topic for topic in found if topic[len(prefix) + 1 :].split("/")[0] in wanted)
    await retain(new, {topic: found[topic] for topic in ours})


async def retain(broker: Mqtt, payloads: Mapping[str, bytes]) -> None:
    async with mqtt.connect(broker) as client:
        for topic, payload in payloads.items():
            await client.put(topic, payload, retain=True)


async def _copy_bundle(old: mqtt.Client, new: Mqtt, folder: str) -> None:
    for start in itertools.count(0, CHUNKS_AT_ONCE):
        topics = [f"{folder}{start + number}" for number in range(CHUNKS_AT_ONCE)]
        chunks = await retained.read(old, topics)
        await retain(new, {topic: chunks[topic] for topic in topics if topic in chunks})
        if len(chunks) < CHUNKS_AT_ONCE:
            return
