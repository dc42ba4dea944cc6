"""The device's connection to the broker. Nothing here makes a caller wait for the network."""

import asyncio
import contextlib
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

import aiomqtt
from paho.mqtt.client import topic_matches_sub

from agent import compat, messages, mqtt
from agent.config.broker import Mqtt
from agent.logs import log
from agent.system import clock
from agent.tasks import Signal, backoff, first_of

STEADY_SECONDS = 15  # a connection that lasted this long resets the back-off
GOODBYE_SECONDS = 1

Handler = Callable[[str, bytes, bool], None]  # topic, payload, whether it was retained
Fields = Mapping[str, Any]


class BrokerConnection:
    def __init__(self, settings: Mqtt, device: str) -> None:
        self.topics = messages.Topics(settings.prefix, device)
        self.boots = deque([secrets.token_hex(6)], maxlen=16)  # this process's latest
        self.client: mqtt.Client | None = None
        self.failure: str | None = None  # why there is no connection
        self.changed = Signal()
        self._settings = settings
        self._identity = {"schema": messages.SCHEMA, "device": device, "boot": self.boot}
        self._sequence: Counter[str] = Counter()
        self._retained: dict[str, Fields | bytes] = {}
        self._stale: dict[str, None] = {}  # retained topics to publish, in order
        self._handlers: dict[str, Handler] = {}
        self._will_is_old = False

    @property
    def boot(self) -> str:
        return self.boots[-1]

    def new_boot(self) -> None:
        self.boots.append(secrets.token_hex(6))
        self._identity["boot"] = self.boot
        self._sequence.clear()
        self.renew_will()

    def renew_will(self) -> None:
        """A will is fixed for a connection, so say goodbye, which sends none, and connect again."""
        self._will_is_old = True
        self.changed.fire()

    def stamp(self, topic: str, at: float | None = None) -> messages.Envelope:
        """The envelope of the next message on a topic."""
        self._sequence[topic] += 1
        envelope: Any = self._identity | {
            "seq": self._sequence[topic],
            "ts": messages.timestamp(time.time() if at is None else at),
        }
        if not clock.is_synced():
            envelope["clock_synced"] = False
        return envelope  # type: ignore[no-any-return]

    def has_sent(self, topic: str) -> bool:
        return self._sequence[topic] > 0

    def send(self, topic: str, *parts: Fields | bytes, at: float | None = None) -> bool:
        """Publish at QoS 0. False if it was dropped, which leaves a gap in `seq`."""
        payload = messages.encode(self.stamp(topic, at), *parts)
        return self.client is not None and self.client.post(topic, payload)

    def reply(self, request: str, fields: Fields) -> None:
        # All replies share one sequence, since each has a topic of its own.
        payload = messages.encode(self.stamp("reply"), {"id": request}, fields)
        if self.client:
            self.client.post(self.topics("reply", request), payload, qos=1)

    def retain(self, topic: str, content: Fields | bytes, again: bool = False) -> None:
        """Keep this on the broker, across reconnections. Bytes go with no envelope."""
        if again or self._retained.get(topic) != content:
            self._retained[topic] = content
            self._stale[topic] = None
            self.changed.fire()

    def listen(self, topic: str, handler: Handler) -> None:
        """Subscribe for good. Call it before `run`."""
        self._handlers[topic] = handler

    @contextlib.asynccontextmanager
    async def listening(self, topics: Sequence[str], handler: Handler) -> AsyncIterator[None]:
        """Subscribe for a while, across reconnections."""
        self._handlers |= dict.fromkeys(topics, handler)
        try:
            if self.client:
                with contextlib.suppress(aiomqtt.MqttError):
                    await self.client.subscribe([(topic, 1) for topic in topics])
            yield
        finally:
            for topic in topics:
                del self._handlers[topic]
            if self.client:
                self.client.leave(topics)

    async def run(self, offline: Callable[[], Fields]) -> None:
        """Stay connected until cancelled. `offline` gives the status to leave behind."""
        client_id = self._settings.client_id or self.topics.device
        waits = backoff(2, 10)
        while True:
            started, self._will_is_old = time.monotonic(), False
            payload = messages.encode(self._identity, offline())
            will = aiomqtt.Will(self.topics("status"), payload, qos=1, retain=True)
            try:
                async with mqtt.connect(self._settings, client_id, will) as client:
                    log.info("connected", broker=self._settings.name())
                    await self._converse(client, offline)
                continue  # with a new will
            except mqtt.BrokerError as error:
                self.failure = str(error)
                self.changed.fire()
            if time.monotonic() - started > STEADY_SECONDS:
                waits = backoff(8, 10)  # the whole fleet may have been dropped with us
            await asyncio.sleep(next(waits))

    async def _converse(self, client: mqtt.Client, offline: Callable[[], Fields]) -> None:
        client.deliver_to(self._dispatch)
        self.client, self.failure = client, None
        self.changed.fire()
        try:
            renewal = self.changed.until(lambda: self._will_is_old)
            await first_of(client.lost(), self._keep_retained(client), renewal)
        except asyncio.CancelledError:
            with contextlib.suppress(aiomqtt.MqttError, asyncio.TimeoutError):
                async with compat.timeout(GOODBYE_SECONDS):  # failing that, the will says it
                    await self._publish_retained(client, self.topics("status"), offline())
                    await client.__aexit__(None, None, None)
            raise
        finally:
            self.client = None

    async def _keep_retained(self, client: mqtt.Client) -> None:
        topics = list(self._handlers)
        for start in range(0, len(topics), mqtt.MAX_FILTERS):
            await client.subscribe([(t, 1) for t in topics[start : start + mqtt.MAX_FILTERS]])
        self._stale = dict.fromkeys(self._retained)
        while await self.changed.until(lambda: self._stale):
            topic = next(iter(self._stale))
            del self._stale[topic]
            await self._publish_retained(client, topic, self._retained[topic])

    async def _publish_retained(
        self, client: mqtt.Client, topic: str, content: Fields | bytes
    ) -> None:
        if not isinstance(content, bytes):
            content = messages.encode(self.stamp(topic), content)
        try:
            # On a slow link this waits behind results; keep-alive finds a dead one sooner.
            await client.publish(topic, content, 1, True, timeout=3 * self._settings.keepalive)
        except mqtt.RefusedError as error:
            log.warning(
                "the broker refused a message; check its ACL", topic=topic, cause=str(error)
            )

    def _dispatch(self, topic: str, payload: bytes, retained: bool) -> None:
        for pattern, handler in list(self._handlers.items()):
            if pattern == topic or (pattern.endswith("+") and topic_matches_sub(pattern, topic)):
                try:
                    handler(topic, payload, retained)
                except Exception:  # a retained message would otherwise end every connection
                    log.exception("cannot handle a message", topic=topic)
