"""Connecting to the broker, for devices and fleet tools alike."""

import asyncio
import contextlib
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from agent.errors import AgentError
from agent.protocol.messages import MAX_BYTES
from agent.system.logs import log

if TYPE_CHECKING:
    from agent.config.broker import Mqtt

TIMEOUT = 10  # seconds, for any answer from the broker
MAX_TIMEOUTS = 6  # in a row, for an answer that queues behind other bytes
MAX_FILTERS = 8  # in one subscription: AWS IoT's limit
MAX_INCOMING_BYTES = 2 * MAX_BYTES
READ_BYTES = 65_536
HEADER_BYTES = 10  # of a PUBLISH, at most, beside its topic
PINGREQ = 0xC0

# MQTT 5's reason codes
FIRST_FAILURE, UNSUPPORTED_PROTOCOL, BAD_LOGIN, NOT_AUTHORIZED = 0x80, 0x84, 0x86, 0x87
TAKEN_OVER, TOO_LARGE, TOO_FAST, OVER_QUOTA = 0x8E, 0x95, 0x96, 0x97
BAD_PAYLOAD, NO_RETAIN = 0x99, 0x9A

T = TypeVar("T")


class BrokerError(AgentError):
    """There is no connection. The text names the broker and the cause."""


class RefusedError(aiomqtt.MqttError):
    """The broker would not take a message. Only MQTT 5 can say so."""


class _HungUpError(aiomqtt.MqttError):
    def __init__(self) -> None:
        super().__init__("it closed the connection; check the port, and the client certificate")


class Limits(NamedTuple):
    """What the broker allows. Under MQTT 3.1.1 it cannot say, and these defaults stand."""

    keepalive: int
    retain: bool
    in_flight: int = 20
    packet_bytes: int = MAX_INCOMING_BYTES


def packet_bytes(topic: str, payload: bytes) -> int:
    return HEADER_BYTES + len(topic.encode()) + len(payload)


def reason(code: int) -> str:
    """A reason code in words. Brokers also use codes in packets that should not have them."""
    for packet in (PacketTypes.PUBACK, PacketTypes.DISCONNECT):
        with contextlib.suppress(KeyError, ValueError):
            return str(ReasonCode(packet, identifier=code))
    return f"reason code {code}"


class Client(aiomqtt.Client):
    """aiomqtt's client, made to report every failure promptly and to leave no socket behind."""

    def __init__(self, *args: Any, keepalive: int, retain: bool, **kwargs: Any) -> None:
        super().__init__(*args, keepalive=keepalive, **kwargs)
        self.limits = Limits(keepalive, retain)
        self.heard_at = self._loop.time()  # when the last byte came, by the loop's clock
        self.disconnect_code: int | None = None  # if the broker gave one
        self._failures: dict[int, aiomqtt.MqttError] = {}
        self._on_ack: Callable[[int, int], None] = lambda mid, code: None
        self._aborted = False
        self._paho = cast(Any, self._client)
        self._paho.disable_logger()
        self._recv, self._paho._sock_recv = self._paho._sock_recv, self._read_bytes
        self._paho._handle_pubackcomp = self._read_ack

    def deliver_to(self, handler: Callable[[str, bytes, bool], None]) -> None:
        """Hand over each topic, payload and retained flag as it is read, with no queue to fill."""

        def hand_over(client: Any, userdata: Any, message: Any) -> None:
            if self._is_whole(message.topic):
                handler(message.topic, bytes(message.payload), bool(message.retain))

        self._paho.on_message = hand_over

    def drive(self, on_ack: Callable[[int, int], None], on_pong: Callable[[], None]) -> None:
        """The caller will `write` and `ping`, and so takes over resending and the keep-alive."""

        def pong() -> int:
            on_pong()
            return 0  # paho's code for success

        self._on_ack = on_ack
        self._paho._handle_pingresp = pong
        self._paho._check_keepalive = lambda: None

    def write(self, topic: str, payload: bytes, qos: int, retain: bool) -> int:
        """Publish once, without waiting. Returns the id that `on_ack` will get with a code."""
        if not qos:
            return int(self._paho.publish(topic, payload).mid)
        mid: int = self._paho._mid_generate()
        self._paho._send_publish(mid, topic.encode(), payload, qos, retain and self.limits.retain)
        return mid

    def ping(self) -> None:
        self._paho._send_simple_command(PINGREQ)

    async def put(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> None:
        """Publish within the broker's limits, and wait for its answer."""
        if packet_bytes(topic, payload) > self.limits.packet_bytes:
            raise RefusedError(f"it takes messages of {self.limits.packet_bytes:,} bytes at most")
        await self.publish(topic, payload, qos, retain and self.limits.retain)

    def join(self, topics: Sequence[str]) -> None:
        """Subscribe without waiting."""
        for start in range(0, len(topics), MAX_FILTERS):
            _, mid = self._client.subscribe([(t, 1) for t in topics[start : start + MAX_FILTERS]])
            if mid is not None:
                self._pending_subscribes[mid] = self._loop.create_future()

    def leave(self, topics: Sequence[str]) -> None:
        """Unsubscribe without waiting."""
        if topics and (mid := self._client.unsubscribe(list(topics))[1]) is not None:
            self._pending_unsubscribes[mid] = asyncio.Event()

    async def lost(self) -> None:
        """Raise MqttError when the connection ends."""
        await asyncio.wait([self._disconnected])
        code = self.disconnect_code
        cause = "was lost" if code is None else f"was closed by the broker ({reason(code)})"
        raise aiomqtt.MqttError(f"the connection {cause}")

    def abort(self) -> None:
        """Drop the connection with no goodbye, so that the broker sends the will."""
        self._aborted = True
        self._client._sock_close()
        for mid, waiter in self._pending_publishes.items():
            self._failures[mid] = aiomqtt.MqttError("the connection was lost")
            waiter.set()
        if self._disconnected.done() and not self._disconnected.cancelled():
            self._disconnected.exception()  # or asyncio logs it as never retrieved

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        if self._aborted:  # the thread that connects outlives a cancellation
            sock.close()
            raise ConnectionAbortedError
        for option in _socket_options():  # which aiomqtt would not set under a WebSocket
            getattr(sock, "_socket", sock).setsockopt(*option)
        super()._on_socket_open(client, userdata, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """aiomqtt's would watch a socket that was closed before the loop came round to it."""

        def register() -> None:
            if client.socket() is sock:
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(register)

    def _on_connect(self, _: Any, __: Any, flags: Any, code: Any, told: Any = None) -> None:
        ours = self.limits
        self.limits = Limits(
            getattr(told, "ServerKeepAlive", 0) or ours.keepalive,
            ours.retain and bool(getattr(told, "RetainAvailable", True)),
            getattr(told, "ReceiveMaximum", ours.in_flight),
            getattr(told, "MaximumPacketSize", ours.packet_bytes),
        )
        self._paho._max_inflight_messages = min(self.limits.in_flight, ours.in_flight)
        super()._on_connect(_, __, flags, code, told)

    def _on_disconnect(self, _: Any, __: Any, flags: Any, code: Any, told: Any = None) -> None:
        if flags.is_disconnect_packet_from_server:  # paho 2.1 misses a code that stands alone
            self.disconnect_code = next(iter(self._paho._in_packet["packet"]), 0)
        if not self._connected.done():
            self._connected.set_exception(_HungUpError())
        super()._on_disconnect(_, __, flags, code, told)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        if self._is_whole(message.topic):
            super()._on_message(client, userdata, message)

    def _read_bytes(self, count: int) -> bytes:
        # Under MQTT 3.1.1 a broker sends messages of any size. Only their start is kept.
        del self._paho._in_packet["packet"][MAX_INCOMING_BYTES:]
        received: bytes = self._recv(min(count, READ_BYTES))
        self.heard_at = self._loop.time()
        return received

    def _is_whole(self, topic: str) -> bool:
        if (size := self._paho._in_packet["remaining_length"]) > MAX_INCOMING_BYTES:
            log.warning("ignored a message that is too large", topic=topic[:200], bytes=size)
            return False
        return True

    def _read_ack(self, kind: str) -> Any:
        """In place of paho's, which raises on the code that Mosquitto gives a large message."""
        packet = self._paho._in_packet["packet"]
        mid, code = int.from_bytes(packet[:2], "big"), packet[2] if len(packet) > 2 else 0
        if mid not in self._paho._out_messages:
            self._on_ack(mid, code)
            return 0
        if code >= FIRST_FAILURE and mid in self._pending_publishes:
            self._failures[mid] = RefusedError(reason(code))
        return self._paho._do_on_publish(mid, None, None)

    @contextlib.contextmanager
    def _pending_call(self, mid: int, value: T, pending_dict: dict[int, T]) -> Iterator[None]:
        pending_dict[mid] = value
        try:
            yield
        finally:
            pending_dict.pop(mid, None)
            failure = self._failures.pop(mid, None)
        if failure:
            raise failure

    async def _wait_for(self, fut: Awaitable[T], timeout: float | None) -> T:
        """A link that still brings bytes is slow, not dead, and gets longer."""
        answer, since = asyncio.ensure_future(fut), self._loop.time()
        try:
            for _ in range(MAX_TIMEOUTS):
                if (await asyncio.wait([answer], timeout=TIMEOUT))[0]:
                    return answer.result()
                if self.heard_at <= since:
                    break
                since = self._loop.time()
            raise aiomqtt.MqttError(f"no answer in {TIMEOUT} s")
        finally:
            answer.cancel()


@contextlib.asynccontextmanager
async def connect(
    settings: "Mqtt", client_id: str | None = None, will: aiomqtt.Will | None = None, queue: int = 0
) -> AsyncIterator[Client]:
    """One connection, holding at most `queue` unread messages if that is set.

    Without a `client_id` it takes a random one, so that a tool never evicts a device.
    """
    client_id = client_id or f"edge-agent-{random.getrandbits(48):012x}"
    try:
        client = await _open(settings, client_id, will, queue)
    except (aiomqtt.MqttError, ValueError) as error:
        raise BrokerError(f"cannot connect to {settings.name()}: {_explain(error)}") from error
    try:
        yield client
        with contextlib.suppress(aiomqtt.MqttError):
            await client.__aexit__(None, None, None)
    except aiomqtt.MqttError as error:
        raise BrokerError(f"{settings.name()}: {error}") from error
    finally:
        client.abort()


async def _open(settings: "Mqtt", client_id: str, will: aiomqtt.Will | None, queue: int) -> Client:
    address, tls = settings.address(), settings.tls_context()
    websocket = address.scheme.startswith("ws")

    async def attempt(protocol: aiomqtt.ProtocolVersion, retain: bool) -> Client:
        client = Client(
            address.host,
            address.port,
            identifier=client_id,
            username=address.username,
            password=address.password,
            tls_context=tls,
            transport="websockets" if websocket else "tcp",
            websocket_path=(address.path or "/mqtt") if websocket else None,
            protocol=protocol,
            keepalive=settings.keepalive,
            retain=retain,
            will=will and replace(will, retain=retain),
            max_queued_incoming_messages=queue,
            properties=_limits() if protocol == aiomqtt.ProtocolVersion.V5 else None,
        )
        try:
            return await client.__aenter__()
        except BaseException:
            client.abort()
            raise

    if settings.protocol != "3.1.1":
        try:
            return await attempt(aiomqtt.ProtocolVersion.V5, settings.retain)
        except (MqttConnectError, _HungUpError) as error:
            code = UNSUPPORTED_PROTOCOL if isinstance(error, _HungUpError) else error.rc
            if code == NO_RETAIN:
                return await attempt(aiomqtt.ProtocolVersion.V5, retain=False)
            if settings.protocol == "5" or code != UNSUPPORTED_PROTOCOL:
                raise
    return await attempt(aiomqtt.ProtocolVersion.V311, settings.retain)


def _socket_options() -> list[tuple[int, int, int]]:
    wanted = {
        "TCP_NODELAY": 1,
        "TCP_NOTSENT_LOWAT": 32_768,  # or megabytes of old results would queue ahead of status
        "TCP_USER_TIMEOUT": TIMEOUT * 1000,  # or retransmission backs off for minutes
    }
    return [
        (socket.IPPROTO_TCP, getattr(socket, k), v) for k, v in wanted.items() if k in dir(socket)
    ]


def _limits() -> Properties:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.MaximumPacketSize = MAX_INCOMING_BYTES
    return properties


def _explain(error: Exception) -> str:
    if isinstance(error, MqttConnectError) and error.rc in (BAD_LOGIN, NOT_AUTHORIZED):
        return "it refused the login; check the user name and password"
    if "WebSocket handshake" in str(error):
        return "it does not take WebSockets there; check the port and the path, or use mqtt://"
    return str(error)
