"""One MQTT connection: paho's client, driven by asyncio."""

import asyncio
import contextlib
import itertools
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from paho.mqtt.client import MQTTMessage, WebsocketConnectionError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from agent.protocol.paho_client import MAX_INCOMING_BYTES, PahoClient
from agent.system.logs import log
from agent.system.tasks import Signal

TIMEOUT = 10  # seconds, for any answer from the broker
SLOWEST_LINK = 1_000  # bytes a second
MAX_FILTERS = 8  # in one subscription, which is AWS IoT's limit
MAX_IN_FLIGHT = 100
CONFIRM_BYTES = 4_000  # published at QoS 0 between two pings
HEADER_BYTES = 10  # of a PUBLISH, at most, beside its topic
FIRST_FAILURE = 0x80  # among the reason codes
HUNG_UP = "it closed the connection; check the port, and the client certificate"


class MqttError(Exception):
    """The connection or a request has failed."""


class RefusedError(MqttError):
    """The broker would not take a message. Only MQTT 5 can say so."""


class ConnectError(MqttError):
    """The broker did not let us in. `code` is None if it hung up without giving one."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


class Limits(NamedTuple):
    """What the broker allows. Under MQTT 3.1.1 it cannot say, and these defaults stand."""

    keepalive: int
    retain: bool
    in_flight: int = 20
    packet_bytes: int = MAX_INCOMING_BYTES


class _Request(NamedTuple):
    """A packet that awaits the broker's answer."""

    position: int  # the bytes published so far, including this packet
    on_answer: Callable[[list[int]], None]  # gets the reason codes


def packet_bytes(topic: str, payload: bytes) -> int:
    return HEADER_BYTES + len(topic.encode()) + len(payload)


def reason(code: int) -> str:
    """Put a reason code in words. Brokers also use codes in packets that should not have them."""
    for packet in (PacketTypes.PUBACK, PacketTypes.DISCONNECT, PacketTypes.SUBACK):
        with contextlib.suppress(KeyError, ValueError):
            return str(ReasonCode(packet, identifier=code))
    return f"reason code {code}"


class Client:
    """A connection that never sends a packet twice, and closes if an answer does not come."""

    def __init__(self, paho: PahoClient, limits: Limits, queue: int = 0) -> None:
        self.limits = limits
        self.address: str | None = None  # of our end
        self.error: MqttError | None = None  # why the connection has ended
        self.disconnect_code: int | None = None  # if the broker gave one
        self.was_hung_up_on = False  # The other end has closed the connection.
        self.has_lost_message = False  # We closed it, as the broker answered all but one message.
        self.unread: deque[tuple[str, bytes, bool]] = deque(maxlen=queue or None)
        self.in_flight = 0  # messages that await their acknowledgement
        self.changed = Signal()
        self._paho, self._loop = paho, asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._handler: Callable[[str, bytes, bool], None] | None = None
        self._requests: dict[int, _Request] = {}  # by packet id, oldest first
        self._ping_ids = itertools.count(-1, -1)  # A ping has no id, so it gets a negative one.
        self._published = self._asked = self._arrived = 0  # positions in the published bytes
        self._waiting_since = self._pinged_at = self._loop.time()
        self._is_accepted = self._has_skipped = False

    @property
    def is_full(self) -> bool:
        return self.in_flight >= self.limits.in_flight

    async def open(self, host: str, port: int, properties: Properties | None) -> None:
        paho = self._paho
        paho.max_inflight_messages = 0  # Our callers keep to the broker's own limit.
        paho.on_socket_open = self._on_socket_open
        try:
            await asyncio.to_thread(
                paho.connect, host, port, self.limits.keepalive, properties=properties
            )
        except (OSError, WebsocketConnectionError) as error:
            raise MqttError(getattr(error, "strerror", None) or str(error)) from None
        paho.on_connect, paho.on_disconnect = self._on_connect, self._on_disconnect
        paho.on_subscribe = paho.on_unsubscribe = self._on_suback
        paho.on_publish, paho.on_message = self._on_publish, self._on_message
        paho.on_pong = self._on_pong
        if not (stream := paho.socket()):
            raise ConnectError(HUNG_UP)
        # Paho may close its socket in any call, so the loop watches a duplicate.
        self._socket = socket.socket(fileno=os.dup(stream.fileno()))
        self.address = self._socket.getsockname()[0]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop.add_reader(self._socket, self._read)
        self._flush()
        if not await self.changed.until(lambda: self._is_accepted or self.error, TIMEOUT):
            raise MqttError(f"no answer in {TIMEOUT} s")
        await self._until(lambda: self._is_accepted)
        self._slots = asyncio.Semaphore(self.limits.in_flight)
        self._check()

    async def disconnect(self) -> None:
        """Send DISCONNECT, so that the broker does not publish the will."""
        if not self.error:
            self._paho.disconnect()
            self._flush()
            await self.changed.until(lambda: self.error, TIMEOUT)

    def close(self, error: MqttError | None = None) -> None:
        """Close the socket with no DISCONNECT, so that the broker publishes the will."""
        self.error = self.error or error or MqttError("the connection was closed")
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
            self._socket = None
        if stream := self._paho.socket():
            stream.close()
        self.changed.fire()

    async def lost(self) -> None:
        """Raise MqttError when the connection ends."""
        await self._until(lambda: False)

    def deliver_to(self, handler: Callable[[str, bytes, bool], None]) -> None:
        """Hand over each topic, payload and retained flag as it is read, with no queue to fill."""
        self._handler = handler

    async def receive(self) -> tuple[str, bytes, bool]:
        """Return the next topic, payload and retained flag."""
        await self._until(lambda: self.unread)
        return self.unread.popleft()

    def publish(
        self, topic: str, payload: bytes, retain: bool, on_ack: Callable[[int], None] | None = None
    ) -> None:
        """Publish without waiting: at QoS 1 if `on_ack` is to get the reason code, or else at 0."""
        sent = self._paho.publish(topic, payload, 1 if on_ack else 0, retain and self.limits.retain)
        self._published += packet_bytes(topic, payload)
        if on_ack:
            self.in_flight += 1
            self._expect(sent.mid, lambda codes: on_ack(codes[0]))
        self._flush()

    async def put(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> None:
        """Publish within the broker's limits, and wait for its answer."""
        if packet_bytes(topic, payload) > self.limits.packet_bytes:
            raise RefusedError(f"it takes messages of {self.limits.packet_bytes:,} bytes at most")
        codes: list[int] = [] if qos else [0]
        async with self._slots:
            await self._until(lambda: not self.error)
            self.publish(topic, payload, retain, codes.append if qos else None)
            await self._until(lambda: codes)
        if codes[0] >= FIRST_FAILURE:
            raise RefusedError(reason(codes[0]))

    async def subscribe(self, topics: Sequence[str], qos: int) -> dict[str, str]:
        """Return the topics that the broker has refused, each with its reason."""
        refused = {}
        for batch in _batches(topics):
            codes = await self._ask(self._paho.subscribe, [(topic, qos) for topic in batch])
            for topic, code in zip(batch, codes, strict=False):
                if code >= FIRST_FAILURE:
                    refused[topic] = reason(code)
        return refused

    async def unsubscribe(self, topics: Sequence[str]) -> None:
        for batch in _batches(topics):
            await self._ask(self._paho.unsubscribe, batch)

    def confirm(self, on_arrival: Callable[[], None] = lambda: None) -> None:
        """Ping, to learn when all that was published has arrived. QoS 0 gets no other answer."""
        self._expect(next(self._ping_ids), lambda codes: on_arrival())
        self._pinged_at = self._loop.time()
        self._paho.ping()
        self._flush()

    def has_room(self, window: float) -> bool:
        """Return whether at most so many bytes are under way. If not, an answer will follow."""
        window = max(0, window)
        if self._published - self._asked > min(window, CONFIRM_BYTES):
            self.confirm()
        return self._published - self._arrived <= window

    async def _ask(self, send: Callable[[Any], tuple[Any, Any]], topics: object) -> list[int]:
        answers: list[list[int]] = []
        if not self.error:
            _, packet_id = send(topics)
            self._expect(packet_id, answers.append)
            self._flush()
        await self._until(lambda: answers)
        return answers[0]

    async def _until(self, condition: Callable[[], object]) -> None:
        await self.changed.until(lambda: condition() or self.error)
        if self.error and not condition():
            raise self.error

    def _expect(self, packet_id: int, on_answer: Callable[[list[int]], None]) -> None:
        if not self._requests:
            self._waiting_since = self._loop.time()
        self._requests[packet_id] = _Request(self._published, on_answer)
        self._asked = self._published

    def _answer(self, packet_id: int, codes: list[int]) -> None:
        """A broker reads in order, so its answer to one packet shows that all before it arrived."""
        oldest = next(iter(self._requests), None)
        if request := self._requests.pop(packet_id, None):
            self._has_skipped = packet_id != oldest
            if not self._has_skipped:
                self._waiting_since = self._loop.time()
            self._arrived = max(self._arrived, request.position)
            request.on_answer(codes)
            self.changed.fire()

    def _check(self) -> None:
        """Keep the connection alive, and close it when the oldest request's answer is overdue."""
        if self.error:
            return
        now, keepalive = self._loop.time(), self.limits.keepalive
        self._loop.call_later(0.5, self._check)
        oldest = next(iter(self._requests.values()), None)
        waited = now - self._waiting_since if oldest else 0
        to_cross = max(0, oldest.position - self._arrived) if oldest else 0
        if waited > min(TIMEOUT, keepalive) + to_cross / SLOWEST_LINK:
            self.has_lost_message = self._has_skipped
            cause = "skipped a message" if self._has_skipped else "stopped answering"
            self.close(MqttError(f"the broker {cause}"))
        elif now - self._pinged_at > (1 if waited > 1 else keepalive - 1):
            self.confirm()

    def _read(self) -> None:
        try:
            self._paho.loop_read()
            # TLS may hold bytes that it has already taken from the socket.
            while not self.error and getattr(self._paho.socket(), "pending", int)():
                self._paho.loop_read()
        except Exception as error:  # Paho raises whatever a malformed packet leads to.
            self._end(f"failed ({error!r})")
        if self._paho.is_mid_packet:  # On a slow link, our answer may be behind this message.
            self._waiting_since = self._loop.time()
        self._flush()

    def _flush(self) -> None:
        """Write what paho holds, and come back when the socket takes more."""
        if self._socket and self._paho.want_write():
            self._paho.loop_write()
        if self._socket and self._paho.want_write():
            self._loop.add_writer(self._socket, self._flush)
        elif self._socket:
            self._loop.remove_writer(self._socket)

    def _end(self, how: str) -> None:
        is_open, self.was_hung_up_on = self._is_accepted, True
        self.close(MqttError(f"the connection {how}") if is_open else ConnectError(HUNG_UP))

    def _on_socket_open(self, paho: object, data: object, stream: Any) -> None:
        if self.error:  # The thread that connects outlives a cancellation, and must not log in.
            stream.close()
            raise ConnectionAbortedError

    def _on_connect(self, paho: object, data: object, flags: object, code: Any, told: Any) -> None:
        if code.is_failure:
            self.close(ConnectError(str(code), code.value))
            return
        ours, self._is_accepted = self.limits, True
        self.limits = Limits(
            getattr(told, "ServerKeepAlive", 0) or ours.keepalive,
            ours.retain and bool(getattr(told, "RetainAvailable", True)),
            min(getattr(told, "ReceiveMaximum", ours.in_flight), MAX_IN_FLIGHT),
            getattr(told, "MaximumPacketSize", ours.packet_bytes),
        )
        self.changed.fire()

    def _on_disconnect(self, paho: object, data: object, flags: Any, *_: object) -> None:
        if flags.is_disconnect_packet_from_server:
            self.disconnect_code = self._paho.reason_code
            self._end(f"was closed by the broker ({reason(self.disconnect_code)})")
        else:
            self._end("was lost")

    def _on_suback(self, paho: object, data: object, packet_id: int, codes: Any, _: object) -> None:
        self._answer(packet_id, [code.value for code in codes])

    def _on_publish(self, paho: object, data: object, packet_id: int, *_: object) -> None:
        self.in_flight -= packet_id in self._requests  # Paho also reports those of QoS 0.
        self._answer(packet_id, [self._paho.reason_code])

    def _on_pong(self) -> None:
        self._answer(next((packet_id for packet_id in self._requests if packet_id < 0), 0), [])

    def _on_message(self, paho: object, data: object, message: MQTTMessage) -> None:
        topic, size = message.topic, self._paho.packet_bytes
        if size > MAX_INCOMING_BYTES:
            log.warning("ignored a message that is too large", topic=topic[:200], bytes=size)
        elif self._handler:
            self._handler(topic, bytes(message.payload), bool(message.retain))
        else:
            self.unread.append((topic, bytes(message.payload), bool(message.retain)))
            self.changed.fire()


def _batches(topics: Sequence[str]) -> list[list[str]]:
    return [list(topics[at : at + MAX_FILTERS]) for at in range(0, len(topics), MAX_FILTERS)]
