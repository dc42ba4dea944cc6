"""Connecting to the broker, for devices and fleet tools alike."""

import asyncio
import contextlib
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from agent import compat
from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.messages import MAX_BYTES

TIMEOUT = 10  # seconds, for any answer from the broker
MAX_FILTERS = 8  # in one subscription: AWS IoT's limit
MAX_UNSENT_BYTES = 256_000
UNSUPPORTED_PROTOCOL, BAD_LOGIN, NOT_AUTHORIZED = 132, 134, 135  # MQTT 5 reason codes

T = TypeVar("T")


class BrokerError(AgentError):
    """There is no connection. The text names the broker and the cause."""


class RefusedError(aiomqtt.MqttError):
    """The broker would not take a message. Only MQTT 5 can say so."""


class _HungUpError(aiomqtt.MqttError):
    def __init__(self) -> None:
        super().__init__("it closed the connection; check the port, and the client certificate")


class Client(aiomqtt.Client):
    """aiomqtt's client, made to report every failure promptly and to leave no socket behind."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._failures: dict[int, aiomqtt.MqttError] = {}
        self._unsent: dict[int, int] = {}  # bytes, by message id
        self._aborted = False
        self._client.disable_logger()

    def deliver_to(self, handler: Callable[[str, bytes, bool], None]) -> None:
        """Hand over each topic, payload and retained flag as it is read, with no queue to fill."""
        self._client.on_message = lambda _, __, m: handler(
            m.topic, bytes(m.payload), bool(m.retain)
        )

    def post(self, topic: str, payload: bytes, qos: int = 0) -> bool:
        """Publish without waiting. False if the message was dropped, as the link is behind."""
        if sum(self._unsent.values()) > MAX_UNSENT_BYTES:
            return False
        sent = self._client.publish(topic, payload, qos)
        if sent.rc:
            return False
        self._unsent[sent.mid] = len(topic) + len(payload)
        return True

    def leave(self, topics: Sequence[str]) -> None:
        """Unsubscribe without waiting."""
        _, mid = self._client.unsubscribe(list(topics))
        if mid is not None:
            self._pending_unsubscribes[mid] = asyncio.Event()

    async def lost(self) -> None:
        """Raise MqttError when the connection ends."""
        await asyncio.wait([self._disconnected])
        raise aiomqtt.MqttError("the connection was lost")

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
        super()._on_socket_open(client, userdata, sock)

    def _on_publish(self, _: Any, __: Any, mid: int, reason: Any, properties: Any) -> None:
        self._unsent.pop(mid, None)
        if reason.is_failure and mid in self._pending_publishes:
            self._failures[mid] = RefusedError(str(reason))
        super()._on_publish(_, __, mid, reason, properties)

    def _on_disconnect(self, *args: Any, **kwargs: Any) -> None:
        if not self._connected.done():
            self._connected.set_exception(_HungUpError())
        super()._on_disconnect(*args, **kwargs)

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
        try:  # not asyncio.wait_for, which can swallow a cancellation before Python 3.12
            async with compat.timeout(timeout or TIMEOUT):
                return await fut
        except asyncio.TimeoutError:
            raise aiomqtt.MqttError(f"no answer in {timeout or TIMEOUT} s") from None


@contextlib.asynccontextmanager
async def connect(
    settings: Mqtt, client_id: str | None = None, will: aiomqtt.Will | None = None, queue: int = 0
) -> AsyncIterator[Client]:
    """One connection, holding at most `queue` unread messages if that is set.

    Without a `client_id` it takes a random one, so that a tool never evicts a device.
    """
    client_id = client_id or f"edge-agent-{random.getrandbits(48):012x}"
    try:
        client = await _open(settings, identifier=client_id, will=will, queue=queue)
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


async def _open(settings: Mqtt, queue: int, **options: Any) -> Client:
    address, tls = settings.address(), settings.tls_context()

    async def attempt(protocol: aiomqtt.ProtocolVersion) -> Client:
        client = Client(
            address.host,
            address.port,
            username=address.username,
            password=address.password,
            tls_context=tls,
            protocol=protocol,
            keepalive=settings.keepalive,
            max_queued_incoming_messages=queue,
            socket_options=_socket_options(),
            properties=_limits() if protocol == aiomqtt.ProtocolVersion.V5 else None,
            **options,
        )
        try:
            return await client.__aenter__()
        except BaseException:
            client.abort()
            raise

    if settings.protocol != "3.1.1":
        try:
            return await attempt(aiomqtt.ProtocolVersion.V5)
        except (MqttConnectError, _HungUpError) as error:
            too_new = isinstance(error, _HungUpError) or error.rc == UNSUPPORTED_PROTOCOL
            if settings.protocol == "5" or not too_new:
                raise
    return await attempt(aiomqtt.ProtocolVersion.V311)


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
    properties.MaximumPacketSize = 2 * MAX_BYTES
    return properties


def _explain(error: Exception) -> str:
    if isinstance(error, MqttConnectError) and error.rc in (BAD_LOGIN, NOT_AUTHORIZED):
        return "it refused the login; check the user name and password"
    return str(error)
