"""The device's connection to the broker. Nothing here makes a caller wait for the network."""

import asyncio
import contextlib
import math
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from agent.config.broker import Mqtt
from agent.protocol import messages, mqtt
from agent.protocol.topics import Topics
from agent.supervisor.broker.sender import Message, Priority, Sender
from agent.supervisor.broker.subscriptions import Subscriptions
from agent.system import clock, compat
from agent.system.logs import log
from agent.system.tasks import Signal, backoff, first_of

STEADY_SECONDS = 15  # a connection that lasted this long resets the back-off
DISCONNECT_SECONDS = 1
EVICTIONS = 3  # short connections in a row, which suggest that another client has our id
REPEAT_SECONDS = 60  # between copies of what a broker will not retain
URGENT = ("/status", "/state")  # the ends of the retained topics that go before events
RETAINED_PRIORITIES = (Priority.STATUS, Priority.ROUTINE)
EXPENDABLE = ("warnings", "problems", "lines", "zones", "present", "labels", "sources")

Fields = Mapping[str, Any]


class BrokerConnection:
    def __init__(self, settings: Mqtt, device: str, event_rate: float = math.inf) -> None:
        self.topics = Topics(settings.prefix, device)
        self.boots = deque([secrets.token_hex(6)], maxlen=16)  # the latest boot ids of this process
        self.client: mqtt.Client | None = None
        self.address: str | None = None  # the board's own, on its latest connection
        self.failure: str | None = None  # why there is no connection
        self.last_disconnect: messages.Disconnect | None = None
        self.id_conflict: str | None = None  # why another client seems to have our id
        self.changed = Signal()
        self.sender = Sender(event_rate, self.changed.fire)
        self.subscriptions = Subscriptions(self.topics("none"), self.changed)
        self.listen, self.listening = self.subscriptions.listen, self.subscriptions.listening
        self.catch_up = self.subscriptions.catch_up
        self.settings = settings  # Each connection reads them anew, all but the prefix.
        self._device = device
        self._evictions = 0
        self._identity = {"schema": messages.SCHEMA, "device": device, "boot": self.boot}
        self._sequence: Counter[str] = Counter()
        self._retained: dict[str, Fields | bytes] = {}
        self._must_reconnect = False
        # True while we reconnect after a clean disconnection, when the broker holds no will.
        self._is_renewing = False

    @property
    def boot(self) -> str:
        return self.boots[-1]

    @property
    def client_id(self) -> str:
        return self.settings.client_id or self._device

    def new_boot(self) -> None:
        self.boots.append(secrets.token_hex(6))
        self._identity["boot"] = self.boot
        self._sequence.clear()
        self.renew_will()

    def renew_will(self) -> None:
        """Disconnect cleanly, and connect again with the present will and settings."""
        self._must_reconnect = True
        self.changed.fire()

    async def switch(self, settings: Mqtt) -> None:
        """Change to these settings, and return once no connection with the old ones is open."""
        if settings != self.settings:
            self.settings, self.failure = settings, None
            self.renew_will()
            await self.changed.until(lambda: not self._must_reconnect)

    async def tell(self, other: Mqtt, topic: str) -> None:
        """Publish one of our retained messages on another broker. Raises BrokerError."""
        async with mqtt.connect(other) as client:
            await client.put(topic, self._encode(topic, self._retained[topic]), retain=True)

    def refusal(self) -> str | None:
        """Say which topics the broker does not let us read or write, if there are any."""
        return self.problems()["subscription_refused"] or self.warnings()["topics_refused"]

    def stamp(self, topic: str, at: float | None = None) -> messages.Envelope:
        """Return the envelope of the next message on a topic."""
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
        """Answer a request. If the broker limits its size, `cut` gives a shorter answer."""
        # All replies share one sequence, since each has a topic of its own.
        heading = {**self.stamp("reply"), "id": request}

        def shorten(payload: bytes, limit: int) -> bytes:
            if cut and len(shorter := messages.encode(heading, cut(limit))) <= limit:
                return shorter
            error = f"the reply has {len(payload):,} bytes, and the broker takes {limit:,}"
            tag = {"tag": fields["tag"]} if "tag" in fields else {}
            return messages.encode(heading, tag, {"ok": False, "code": "failed", "error": error})

        topic = self.topics("reply", request)
        self.sender.add_reply(Message(topic, messages.encode(heading, fields), shorten=shorten))

    def retain(self, topic: str, content: Fields | bytes, again: bool = False) -> None:
        """Keep this on the broker, across reconnections. Bytes go with no envelope."""
        if again or self._retained.get(topic) != content:
            self._retained[topic] = content
            self._queue_retained(topic)

    def republish_states(self) -> None:
        """Publish the states again for a new subscriber, if the broker retains nothing."""
        if self.client and not self.client.limits.retain:
            for topic in filter(_is_urgent, self._retained):
                self._queue_retained(topic)

    def problems(self) -> dict[str, str | None]:
        """Return the texts by code, with None for those that do not apply."""
        refused = ", ".join(f"{t} ({why})" for t, why in sorted(self.subscriptions.refused.items()))
        advice = "check the broker's ACL and its limit on subscriptions"
        return {
            "broker_down": self.failure,
            "duplicate_client_id": self.id_conflict,
            "subscription_refused": f"{advice}, as it refuses {refused}" if refused else None,
        }

    def warnings(self) -> dict[str, str | None]:
        """Return the texts by code, with None for those that do not apply."""
        retains_nothing = self.client and not self.client.limits.retain
        refused = ", ".join(filter(None, map(self.sender.refusals, RETAINED_PRIORITIES)))
        return {
            "broker_retains_nothing": (
                "the broker retains no messages, so orders reach this device only while it is "
                "online, and bundles only by URL"
                if retains_nothing
                else None
            ),
            "topics_refused": f"the broker refuses {refused}; check its ACL" if refused else None,
            "broker_size_limit": self.sender.oversize,
        }

    async def run(self, offline: Callable[[], Fields]) -> None:
        """Stay connected until cancelled. `offline` gives the status to leave behind."""
        try:
            await self._stay_connected(offline)
        finally:
            if self._is_renewing:
                with contextlib.suppress(mqtt.BrokerError, asyncio.TimeoutError):
                    link = mqtt.connect(self.settings, self.client_id)
                    async with compat.timeout(2 * DISCONNECT_SECONDS), link as client:
                        await self._go_offline(client, offline())

    async def _stay_connected(self, offline: Callable[[], Fields]) -> None:
        waits, loop = backoff(2, 10), asyncio.get_running_loop()
        settings = self.settings
        while True:
            started, client, self._must_reconnect = loop.time(), None, False
            if settings != self.settings:
                settings = self.settings
                self.sender.forget_refusals()
            self.changed.fire()
            will = self.topics("status"), messages.encode(self._identity, offline())
            try:
                async with mqtt.connect(settings, self.client_id, will) as client:
                    started = loop.time()
                    log.info("connected", broker=settings.name())
                    await self._use_connection(client, offline)
                    self._is_renewing = settings == self.settings
                    if not self._is_renewing:
                        await self._go_offline(client, offline())
                await asyncio.sleep(started + mqtt.CONNECT_SECONDS - loop.time())
                continue
            except mqtt.BrokerError as error:
                self.failure = str(error)
                if client:
                    self._note_disconnect(client, self.failure)
                else:
                    self._evictions = 0
                self.changed.fire()
            if client and client.has_lost_message:
                continue  # The broker is there, and we hung up only to send a message again.
            if loop.time() - started > STEADY_SECONDS:
                waits = backoff(8, 10)  # The whole fleet may have been dropped with us.
            rest = self.changed.until(lambda: self._must_reconnect, next(waits))
            await asyncio.gather(rest, asyncio.sleep(mqtt.CONNECT_SECONDS))

    async def _use_connection(self, client: mqtt.Client, offline: Callable[[], Fields]) -> None:
        client.deliver_to(self.subscriptions.dispatch)
        self.client, self.failure, self._is_renewing = client, None, False
        self.address = client.address
        self.changed.fire()
        try:
            renewal = self.changed.until(lambda: self._must_reconnect)
            await first_of(client.lost(), self._send(client), self._while_steady(client), renewal)
            # This is a round trip, since a broker that has yet to answer us would miss DISCONNECT.
            await client.unsubscribe([self.topics("none")])
        except asyncio.CancelledError:
            if not client.is_full:
                await self._go_offline(client, offline())
            raise
        finally:
            self.client = None

    async def _go_offline(self, client: mqtt.Client, offline: Fields) -> None:
        """Publish the offline status and disconnect. If that fails, the will says the same."""
        with contextlib.suppress(mqtt.MqttError, asyncio.TimeoutError):
            async with compat.timeout(DISCONNECT_SECONDS):
                topic = self.topics("status")
                await client.put(topic, self._encode(topic, offline), retain=True)
                await client.disconnect()

    async def _send(self, client: mqtt.Client) -> None:
        await self.subscriptions.start(client)
        for topic in self._retained:
            self._queue_retained(topic)
        await first_of(self.sender.run(client), self.subscriptions.maintain(client))

    async def _while_steady(self, client: mqtt.Client) -> None:
        await asyncio.sleep(STEADY_SECONDS)
        self._evictions, self.id_conflict = 0, None
        self.changed.fire()
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            for topic in () if client.limits.retain else self._retained:
                self._queue_retained(topic)

    def _note_disconnect(self, client: mqtt.Client, reason: str) -> None:
        self.last_disconnect = {"ts": messages.timestamp(time.time()), "reason": reason}
        # Many brokers evict a client without a word. A message in flight may be the cause too.
        self._evictions += client.disconnect_code is None and not client.in_flight
        advice = f"the client id {self.client_id}; give each device its own mqtt.client_id"
        if client.disconnect_code == mqtt.TAKEN_OVER:
            self.id_conflict = f"another client connected with {advice}"
        elif self._evictions >= EVICTIONS and self.settings.client_id:
            self.id_conflict = f"each connection is soon closed, as if another client had {advice}"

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


def _is_urgent(topic: str) -> bool:
    return topic.endswith(URGENT)
