"""Bundles as retained chunks on the broker.

Chunks are published first to last and cleared last to first. So whatever is interrupted, the
broker holds an unbroken run from chunk 0, by which the next sweep finds it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from agent.config.broker import Mqtt
from agent.fleet import retained
from agent.fleet.order_topics import OrderTopics, claimed_or_none
from agent.fleet.orders.outcomes import has_verdict
from agent.protocol import mqtt
from agent.protocol.topics import CHUNK_BYTES, Topics, chunk_topic
from agent.signing.orders import MAX_BUNDLE_BYTES, AgentOrder, BundleOrder, BundleRef, Order
from agent.system.logs import log

SHARING = ["model", "agent"]  # These kinds keep their chunks under the same topic.
POWERS_OF_TWO = [1 << n for n in range((MAX_BUNDLE_BYTES // CHUNK_BYTES).bit_length())]


class ChunkTopics:
    """One bundle's place on the broker."""

    def __init__(self, bundle: BundleRef, archive: Path, named: bool = False) -> None:
        self._bundle, self._archive, self._named = bundle, archive, named
        self._published = 0

    async def upload(self, settings: Mqtt) -> None:
        """Publish what the broker lacks: the rest after a cut link, or all after a restart."""
        topic = partial(chunk_topic, settings.prefix, self._bundle.sha256, named=self._named)
        async with mqtt.connect(settings) as client:
            if self._published:
                ends = list({topic(0), topic(self._published - 1)})
                if len(await retained.read(client, ends)) < len(ends):
                    self._published = 0
            with self._archive.open("rb") as stream:
                if (done := stream.seek(self._published * CHUNK_BYTES)) < self._bundle.size:
                    log.info("sending the bundle to the broker", bytes=self._bundle.size - done)
                while chunk := stream.read(CHUNK_BYTES):
                    await _retain(client, topic(self._published), chunk)
                    self._published += 1


async def sweep(settings: Mqtt, named: bool = False) -> None:
    """Clear each bundle that no device needs: the named models', or all others.

    A broker that gives wildcards no retained messages shows no bundles, and so keeps them all.
    """
    try:
        async with mqtt.connect(settings) as client:
            firsts = await retained.read(client, [chunk_topic(settings.prefix, "+", 0, named)])
            uploaded = {topic.split("/")[-2] for topic in firsts}
            uploaded = {sha256 for sha256 in uploaded if re.fullmatch(r"[0-9a-f]{64}", sha256)}
            if uploaded:
                for sha256 in uploaded - await _needed(client, settings.prefix, named):
                    await _clear(client, settings.prefix, sha256, named)
    except mqtt.BrokerError as error:
        log.warning("old chunks stay on the broker until the next deploy", cause=str(error))


async def _needed(client: mqtt.Client, prefix: str, named: bool) -> set[str | None]:
    every = [Topics(prefix, "+")(kind, "+") for kind in (["models/+"] if named else SHARING)]
    held: defaultdict[str, OrderTopics] = defaultdict(OrderTopics)
    for topic, payload in (await retained.read(client, every)).items():
        levels, _, end = topic.rpartition("/")
        held[levels].take("model" if named else levels.rpartition("/")[2], end, payload)
    return {
        sha256
        for topics in held.values()
        for kind in (Order, AgentOrder)
        for sha256 in _needed_by(topics, kind)
    }


def _needed_by(topics: OrderTopics, kind: type[BundleOrder]) -> Iterator[str | None]:
    """Name the bundles to keep, so that a damaged or a spare board can fetch what it ran."""
    state = topics.state or {}
    yield from (state.get("bundle"), state.get("previous"))
    if (order := claimed_or_none(kind, topics.in_force)) and order.bundle:
        yield order.bundle.sha256
    if (order := topics.standing(kind)) and order.bundle and order.action == "install":
        begun = state.get("serial") == order.serial
        lapsed = order.expires and order.expires < datetime.now(timezone.utc) and not begun
        may_reopen = begun and state.get("code") == "unsuited"
        if may_reopen or not (lapsed or has_verdict(topics.state, order, topics.desired)):
            yield order.bundle.sha256


async def _clear(client: mqtt.Client, prefix: str, sha256: str, named: bool) -> None:
    """Clear a bundle. A few of its chunks are fetched, to learn how many there may be."""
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
