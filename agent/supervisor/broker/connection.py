"""The device's connection to the broker. Nothing here makes a caller wait for the network."""

import asyncio
import contextlib
import math
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import aiomqtt
from paho.mqtt.client import topic_matches_sub

from agent.config.broker import Mqtt
from agent.protocol import messages, mqtt
from agent.protocol.topics import Topics
from agent.supervisor.broker.sender import Message, Priority, Sender
from agent.system import clock, compat
from agent.system.logs import log
from agent.system.tasks import Signal, backoff, first_of

STEADY_SECONDS = 15  # a connection that lasted this long resets the back-off
GOODBYE_SECONDS = 1
LULL_SECONDS = 0.2  # for a broker that looks up retained messages after it has answered
EVICTIONS = 3  # short connections in a row, which suggest that another client has our id
REPEAT_SECONDS = 60  # between copies of what a broker will not retain
URGENT = ("/status", "/state")  # the ends of the retained topics that go before events
RETAINED_PRIORITIES = (Priority.STATUS, Priority.ROUTINE)
EXPENDABLE = ("warnings", "problems", "lines", "zones", "present", "labels", "sources")

Handler = Callable[[str, bytes, bool], None]  # topic, payload, whether it was retained
Fields = Mapping[str, Any]


class BrokerConnection:
    def __init__(self, settings: Mqtt, device: str, event_rate: float = math.inf) -> None:
        self.topics = Topics(settings.prefix, device)
        self.boots = deque([secrets.token_hex(6)], maxlen=16)  # this process's latest
        self.client: mqtt.Client | None = None
        self.failure: str | None = None  # why there is no connection
        self.last_disconnect: messages.Disconnect | None = None
        self.rivalry: str | None = None  # why another client seems to have our id
        self.changed = Signal()
        self.sender = Sender(event_rate, self.changed.fire)
        self._settings = settings
        self._client_id = settings.client_id or device
        self._evictions = 0
        self._identity = {"schema": messages.SCHEMA, "device": device, "boot": self.boot}
        self._sequence: Counter[str] = Counter()
        self._retained: dict[str, Fields | bytes] = {}
        self._handlers: dict[str, Handler] = {}
        self._passing: list[str] = []  # the topics of `listening`
        self._will_is_old = False
        self._subscribed: mqtt.Client | None = None  # the last that has subscribed to all topics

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

    def send(self, topic: str, fields: Fields) -> None:
        """Publish at QoS 0, unless a newer one overtakes it or there is no connection."""
        if self.client:
            message = Message(topic, lambda: messages.encode(self.stamp(topic), fields), qos=0)
            self.sender.replace(message, Priority.ROUTINE)

    def send_result(self, topic: str, *parts: Fields | bytes, at: float) -> None:
        """Publish at QoS 0 if the link has room to spare. One that is dropped leaves a gap."""
        self.sender.add_result(topic, messages.encode(self.stamp(topic, at), *parts))

    def reply(
        self, request: str, fields: Fields, cut: Callable[[int], Fields] | None = None
    ) -> None:
        """`cut` gives a shorter answer, for a broker that takes only so many bytes."""
        # All replies share one sequence, since each has a topic of its own.
        heading = {**self.stamp("reply"), "id": request}

        def shorten(payload: bytes, limit: int) -> bytes:
            if cut and len(shorter := messages.encode(heading, cut(limit))) <= limit:
                return shorter
            error = f"the reply has {len(payload):,} bytes, and the broker takes {limit:,}"
            tag = {"tag": fields["tag"]} if "tag" in fields else {}
            return messages.encode(heading, tag, {"ok": False, "error": error})

        topic = self.topics("reply", request)
        self.sender.add_reply(Message(topic, messages.encode(heading, fields), shorten=shorten))

    def retain(self, topic: str, content: Fields | bytes, again: bool = False) -> None:
        """Keep this on the broker, across reconnections. Bytes go with no envelope."""
        if again or self._retained.get(topic) != content:
            self._retained[topic] = content
            self._queue_retained(topic)

    def introduce(self) -> None:
        """Tell a newcomer the states that it would get from a broker that retained them."""
        if self.client and not self.client.limits.retain:
            for topic in filter(_is_urgent, self._retained):
                self._queue_retained(topic)

    def warnings(self) -> dict[str, str | None]:
        """By code, with None for those that do not apply."""
        forgetful = self.client and not self.client.limits.retain
        refused = ", ".join(filter(None, map(self.sender.refusals, RETAINED_PRIORITIES)))
        return {
            "broker_retains_nothing": (
                "the broker retains no messages, so orders reach this device only while it is "
                "online, and bundles only by URL"
                if forgetful
                else None
            ),
            "topics_refused": f"the broker refuses {refused}; check its ACL" if refused else None,
            "broker_size_limit": self.sender.oversize,
        }

    def listen(self, topic: str, handler: Handler) -> None:
        """Subscribe for good. Call it before `run`."""
        self._handlers[topic] = handler

    @contextlib.asynccontextmanager
    async def listening(self, topics: Sequence[str], handler: Handler) -> AsyncIterator[None]:
        """Subscribe for a while, across reconnections."""
        self._handlers |= dict.fromkeys(topics, handler)
        self._passing += topics
        try:
            if self.client:
                self.client.join(topics)
            yield
        finally:
            for topic in topics:
                self._passing.remove(topic)
                if topic not in self._passing:
                    del self._handlers[topic]
            if self.client:
                self.client.leave([topic for topic in topics if topic not in self._passing])

    async def catch_up(self) -> None:
        """Wait for a connection, and for what the broker retains on the topics listened to."""
        is_answered = False
        while not is_answered:
            await self.changed.until(lambda: self.client and self.client is self._subscribed)
            assert self.client
            with contextlib.suppress(aiomqtt.MqttError):
                await self.client.unsubscribe(self.topics("none"))  # answered after all before it
                is_answered = True
            await asyncio.sleep(LULL_SECONDS)

    async def run(self, offline: Callable[[], Fields]) -> None:
        """Stay connected until cancelled. `offline` gives the status to leave behind."""
        waits, loop = backoff(2, 10), asyncio.get_running_loop()
        while True:
            started, client, self._will_is_old = loop.time(), None, False
            payload = messages.encode(self._identity, offline())
            will = aiomqtt.Will(self.topics("status"), payload, qos=1, retain=True)
            try:
                async with mqtt.connect(self._settings, self._client_id, will) as client:
                    log.info("connected", broker=self._settings.name())
                    await self._converse(client, offline)
                continue  # with a new will
            except mqtt.BrokerError as error:
                self.failure = str(error)
                if client:
                    self._note_disconnect(client, self.failure)
                else:
                    self._evictions = 0
                self.changed.fire()
            if loop.time() - started > STEADY_SECONDS:
                waits = backoff(8, 10)  # the whole fleet may have been dropped with us
            await asyncio.sleep(next(waits))

    async def _converse(self, client: mqtt.Client, offline: Callable[[], Fields]) -> None:
        client.deliver_to(self._dispatch)
        self.client, self.failure = client, None
        self.changed.fire()
        try:
            renewal = self.changed.until(lambda: self._will_is_old)
            await first_of(client.lost(), self._send(client), self._settle(client), renewal)
            # A round trip: a broker that has yet to answer us would miss the goodbye.
            await client.unsubscribe(self.topics("none"))
        except asyncio.CancelledError:
            if not self.sender.was_full:
                await self._say_goodbye(client, offline())
            raise
        finally:
            self.client = None

    async def _say_goodbye(self, client: mqtt.Client, offline: Fields) -> None:
        """Failing that, the will says it."""
        with contextlib.suppress(aiomqtt.MqttError, asyncio.TimeoutError):
            async with compat.timeout(GOODBYE_SECONDS):
                topic = self.topics("status")
                await client.put(topic, self._encode(topic, offline), retain=True)
                await client.__aexit__(None, None, None)

    async def _send(self, client: mqtt.Client) -> None:
        topics = [topic for topic in self._handlers if topic not in self._passing]
        for start in range(0, len(topics), mqtt.MAX_FILTERS):
            await client.subscribe([(t, 1) for t in topics[start : start + mqtt.MAX_FILTERS]])
        client.join(self._passing)  # last, as their messages may take long to come down
        self._subscribed = client
        self.changed.fire()
        for topic in self._retained:
            self._queue_retained(topic)
        await self.sender.run(client)

    async def _settle(self, client: mqtt.Client) -> None:
        await asyncio.sleep(STEADY_SECONDS)
        self._evictions, self.rivalry = 0, None
        self.changed.fire()
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            for topic in () if client.limits.retain else self._retained:
                self._queue_retained(topic)

    def _note_disconnect(self, client: mqtt.Client, reason: str) -> None:
        self.last_disconnect = {"ts": messages.timestamp(time.time()), "reason": reason}
        # Many brokers evict a client without a word. A message in flight may be the cause too.
        self._evictions += client.disconnect_code is None and not self.sender.was_interrupted
        advice = f"the client id {self._client_id}; give each device its own mqtt.client_id"
        if client.disconnect_code == mqtt.TAKEN_OVER:
            self.rivalry = f"another client connected with {advice}"
        elif self._evictions >= EVICTIONS and self._settings.client_id:
            self.rivalry = f"each connection is soon closed, as if another client had {advice}"

    def _queue_retained(self, topic: str) -> None:
        content = self._retained[topic]
        message = Message(topic, partial(self._encode, topic, content), retain=True)
        if not isinstance(content, bytes):
            message.shorten = partial(messages.shorten, fields=EXPENDABLE)
        self.sender.replace(message, Priority.STATUS if _is_urgent(topic) else Priority.ROUTINE)

    def _encode(self, topic: str, content: Fields | bytes) -> bytes:
        if isinstance(content, bytes):
            return content
        return messages.encode(self.stamp(topic), content)

    def _dispatch(self, topic: str, payload: bytes, retained: bool) -> None:
        for pattern, handler in list(self._handlers.items()):
            if pattern == topic or (pattern.endswith("+") and topic_matches_sub(pattern, topic)):
                try:
                    handler(topic, payload, retained)
                except Exception:  # a retained message would otherwise end every connection
                    log.exception("cannot handle a message", topic=topic)


def _is_urgent(topic: str) -> bool:
    return topic.endswith(URGENT)
