"""Bundles as retained chunks on the broker.

Chunks are published first to last and cleared last to first. So whatever is interrupted, the
broker holds an unbroken run from chunk 0, by which the next sweep finds it.
"""

import contextlib
import re
from datetime import datetime, timezone
from pathlib import Path

from agent.config.broker import Mqtt
from agent.fleet import parse, retained
from agent.fleet.orders.outcomes import has_verdict
from agent.protocol import mqtt
from agent.protocol.messages import ModelState
from agent.protocol.topics import CHUNK_BYTES, Topics, chunk_topic
from agent.signing.orders import MAX_BUNDLE_BYTES, BundleRef, OrderError, claimed
from agent.system.logs import log

POWERS_OF_TWO = [1 << n for n in range((MAX_BUNDLE_BYTES // CHUNK_BYTES).bit_length())]


class ChunkTopics:
    """One bundle's place on the broker."""

    def __init__(
        self, settings: Mqtt, bundle: BundleRef, archive: Path, named: bool = False
    ) -> None:
        self._named = named
        self._settings, self._bundle, self._archive = settings, bundle, archive
        self._published = 0

    async def upload(self) -> None:
        """Publish what the broker lacks: the rest after a cut link, or all after a restart."""
        async with mqtt.connect(self._settings) as client:
            if self._published:
                ends = list({self._topic(0), self._topic(self._published - 1)})
                if len(await retained.read(client, ends)) < len(ends):
                    self._published = 0
            with self._archive.open("rb") as stream:
                if (done := stream.seek(self._published * CHUNK_BYTES)) < self._bundle.size:
                    log.info("sending the bundle to the broker", bytes=self._bundle.size - done)
                while chunk := stream.read(CHUNK_BYTES):
                    await _retain(client, self._topic(self._published), chunk)
                    self._published += 1

    def _topic(self, number: int) -> str:
        return chunk_topic(self._settings.prefix, self._bundle.sha256, number, self._named)


async def sweep(settings: Mqtt, named: bool = False) -> None:
    """Clear each bundle that no device has yet to fetch: the named models', or the default's.

    A broker that gives wildcards no retained messages shows no bundles, and so keeps them all.
    """
    async with mqtt.connect(settings) as client:
        firsts = await retained.read(client, [chunk_topic(settings.prefix, "+", 0, named)])
        uploaded = {topic.split("/")[-2] for topic in firsts}
        uploaded = {sha256 for sha256 in uploaded if re.fullmatch(r"[0-9a-f]{64}", sha256)}
        if uploaded:
            for sha256 in uploaded - await _needed(client, settings.prefix, named):
                await _clear(client, settings.prefix, sha256, named)


async def _needed(client: mqtt.Client, prefix: str, named: bool) -> set[str]:
    every, levels = Topics(prefix, "+"), "models/+" if named else "model"
    found = await retained.read(client, [every(levels, "desired"), every(levels, "state")])
    now, needed = datetime.now(timezone.utc), set()
    for topic, payload in found.items():
        with contextlib.suppress(OrderError):
            order = claimed(payload)
            state = parse.read(ModelState, found.get(f"{topic.rpartition('/')[0]}/state", b""))
            begun = state is not None and state["serial"] == order.serial
            lapsed = order.expires is not None and order.expires < now and not begun
            open_ = order.action == "install" and not (lapsed or has_verdict(state, order, payload))
            if open_ and order.bundle and not order.bundle.url:
                needed.add(order.bundle.sha256)
    return needed


async def _clear(client: mqtt.Client, prefix: str, sha256: str, named: bool) -> None:
    """A few samples bound how many chunks there are, without fetching them all."""
    samples = {chunk_topic(prefix, sha256, number, named): number for number in POWERS_OF_TWO}
    present = [samples[topic] for topic in await retained.read(client, list(samples))]
    for number in reversed(range(2 * max(present, default=0) or 1)):
        await _retain(client, chunk_topic(prefix, sha256, number, named), b"")


async def _retain(client: mqtt.Client, topic: str, payload: bytes) -> None:
    if not client.limits.retain:
        raise mqtt.RefusedError("it retains no messages, so it cannot hold a bundle; use --url")
    try:
        await client.put(topic, payload, retain=True)
    except mqtt.RefusedError as error:
        raise mqtt.RefusedError(
            f"it refused {topic} ({error}); check its ACL and its limit on size, or use --url"
        ) from None
