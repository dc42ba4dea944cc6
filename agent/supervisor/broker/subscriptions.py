"""What the device listens to, kept across connections and within the broker's limit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from paho.mqtt.client import topic_matches_sub

from agent.protocol import mqtt
from agent.system.logs import log
from agent.system.tasks import Signal

LULL_SECONDS = 0.2  # for a broker that looks up retained messages after it has answered
RETRY_SECONDS = 30  # before a refused topic is asked for again

Handler = Callable[[str, bytes, bool], None]  # topic, payload, whether it was retained


class Subscriptions:
    def __init__(self, unused_topic: str, changed: Signal) -> None:
        self.refused: dict[str, str] = {}  # why, by topic
        self.heard: set[str] = set()  # the lasting topics that had a message on this connection
        self._unused_topic, self._changed = unused_topic, changed
        self._handlers: dict[str, Handler] = {}
        self._temporary: list[str] = []  # A topic appears once for each of its listeners.
        # This is set once the lasting topics are subscribed to.
        self._client: mqtt.Client | None = None
        self._granted: set[str] = set()
        self._due: list[str] = []  # The broker has yet to be asked for these topics.
        self._lock = asyncio.Lock()

    def listen(self, topic: str, handler: Handler) -> None:
        """Subscribe permanently. Call it before the connection runs."""
        self._handlers[topic] = handler

    @contextlib.asynccontextmanager
    async def listening(self, topics: Sequence[str], handler: Handler) -> AsyncIterator[None]:
        """Subscribe for a while, across reconnections, to hear what the topics retain."""
        self._handlers |= dict.fromkeys(topics, handler)
        self._temporary += topics
        self._due += topics
        self._changed.fire()
        try:
            yield
        finally:
            for topic in topics:
                self._temporary.remove(topic)
                if topic not in self._temporary:
                    del self._handlers[topic]
                    self.refused.pop(topic, None)
            self._changed.fire()

    def dispatch(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic in self._handlers and topic not in self._temporary:
            self.heard.add(topic)
        for pattern, handler in list(self._handlers.items()):
            if pattern == topic or ("+" in pattern and topic_matches_sub(pattern, topic)):
                try:
                    handler(topic, payload, retained)
                except Exception:  # A retained message would otherwise end every connection.
                    log.exception("cannot handle a message", topic=topic)

    async def start(self, client: mqtt.Client) -> None:
        """Ask a new connection for the lasting topics. `maintain` asks for the others."""
        self._granted, self.heard = set(), set()
        await self._subscribe(client, [t for t in self._handlers if t not in self._temporary])
        self._due = list(dict.fromkeys(self._temporary))

    async def maintain(self, client: mqtt.Client) -> None:
        self._client = client
        self._changed.fire()
        try:
            while True:
                await self._update(client)
                if not await self._changed.until(self._is_behind, RETRY_SECONDS):
                    self._due = list(self.refused)
        finally:
            self._client = None

    async def catch_up(self) -> None:
        """Wait for a connection, and for what the broker retains on the topics listened to."""
        while await self._changed.until(lambda: self._client and not self._client.error):
            assert self._client
            with contextlib.suppress(mqtt.MqttError):
                await self._update(client := self._client)
                await self._await_retained(client)
                return

    async def _update(self, client: mqtt.Client) -> None:
        async with self._lock:
            topics, self._due = self._due, []
            await self._unsubscribe(client, sorted(self._granted - self._handlers.keys()))
            await self._subscribe(client, topics)
        self._changed.fire()

    async def _subscribe(self, client: mqtt.Client, topics: Sequence[str]) -> None:
        """Where a broker allows too few subscriptions, the temporary topics take turns."""
        while topics := [topic for topic in topics if topic in self._handlers]:
            refused = await client.subscribe(topics, qos=1)
            self._granted |= set(topics) - refused.keys()
            spare = [topic for topic in self._granted if topic in self._temporary]
            if not (spare and refused.keys() & set(self._temporary)):
                kept = {t: why for t, why in self.refused.items() if t not in topics}
                self.refused = kept | {t: why for t, why in refused.items() if t in self._handlers}
                return
            await self._await_retained(client)
            await self._unsubscribe(client, spare)
            topics = list(refused)

    async def _unsubscribe(self, client: mqtt.Client, topics: Sequence[str]) -> None:
        self._granted -= set(topics)
        await client.unsubscribe(topics)

    async def _await_retained(self, client: mqtt.Client) -> None:
        await client.unsubscribe([self._unused_topic])  # It is answered after all before it.
        await asyncio.sleep(LULL_SECONDS)

    def _is_behind(self) -> bool:
        return bool(self._due or self._granted - self._handlers.keys())
