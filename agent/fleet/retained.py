"""Reading what the broker has retained, once."""

import asyncio
import time
from collections.abc import Sequence

from paho.mqtt.client import topic_matches_sub

from agent.fleet.watcher import QUIET_SECONDS, subscribe
from agent.protocol import mqtt

FILTERS_AT_ONCE = 40  # AWS IoT Core allows a client 50 subscriptions
PAUSE_SECONDS = 0.05


async def read(client: mqtt.Client, filters: Sequence[str]) -> dict[str, bytes]:
    """Payloads by topic. Nothing else may be reading the client's messages."""
    found: dict[str, bytes] = {}
    for start in range(0, len(filters), FILTERS_AT_ONCE):
        batch = list(filters[start : start + FILTERS_AT_ONCE])
        await subscribe(client, batch)
        found |= await _collect(client, batch)
        await client.unsubscribe(batch)
    return found


async def _collect(client: mqtt.Client, filters: list[str]) -> dict[str, bytes]:
    """MQTT marks no end to retained messages: wait for each exact topic, or else for a lull."""
    found: dict[str, bytes] = {}
    heard = time.monotonic()
    while True:
        # A round trip, so that a stalled link or a busy machine is not taken for a lull.
        asked = time.monotonic()
        await client.unsubscribe([f"{filters[0]}/none"])
        while client.unread:
            topic, payload, retained = await client.receive()
            if any(topic_matches_sub(pattern, topic) for pattern in filters):
                found[topic] = payload
                heard = time.monotonic() if retained else heard
        if found.keys() >= set(filters) or asked - heard > QUIET_SECONDS:
            return {topic: payload for topic, payload in found.items() if payload}
        await asyncio.sleep(PAUSE_SECONDS)
