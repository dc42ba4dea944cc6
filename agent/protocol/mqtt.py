"""Connecting to the broker, for devices and fleet tools alike."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from agent.errors import AgentError
from agent.protocol.mqtt_client import Client as Client
from agent.protocol.mqtt_client import ConnectError, Limits
from agent.protocol.mqtt_client import MqttError as MqttError
from agent.protocol.mqtt_client import RefusedError as RefusedError
from agent.protocol.paho_client import MAX_INCOMING_BYTES, PahoClient

if TYPE_CHECKING:
    from agent.config.broker import Mqtt

CONNECT_SECONDS = 1.1  # between two attempts with one client id, as AWS IoT allows one a second
V5, V311 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311

# These are reason codes of MQTT 5.
UNSUPPORTED_PROTOCOL, BAD_LOGIN, NOT_AUTHORIZED = 0x84, 0x86, 0x87
TAKEN_OVER, TOO_LARGE, BAD_PAYLOAD, NO_RETAIN = 0x8E, 0x95, 0x99, 0x9A
OVER_QUOTA = (0x96, 0x97)


class BrokerError(AgentError):
    """There is no connection. The text names the broker and the cause."""


@contextlib.asynccontextmanager
async def connect(
    settings: "Mqtt",
    client_id: str | None = None,
    will: tuple[str, bytes] | None = None,
    queue: int = 0,
) -> AsyncIterator[Client]:
    """Open one connection, which holds at most `queue` unread messages if that is set.

    Without a `client_id` it takes a random one, so that a tool never evicts a device.
    """
    attempt = partial(_open, settings, client_id, will, queue)
    try:
        client = await _negotiate(settings, attempt, CONNECT_SECONDS if client_id else 0)
    except (MqttError, ValueError) as error:
        raise BrokerError(f"cannot connect to {settings.name()}: {_explain(error)}") from error
    try:
        yield client
        await client.disconnect()
    except MqttError as error:
        raise BrokerError(f"{settings.name()}: {error}") from error
    finally:
        client.close()


async def _negotiate(
    settings: "Mqtt", attempt: Callable[..., Awaitable[Client]], pause: float
) -> Client:
    """Connect with MQTT 5 unless the broker lacks it, since only 5 tells of a refused message."""
    has_taken_311 = False
    while settings.protocol != "3.1.1":
        try:
            return await attempt(V5)
        except ConnectError as error:
            code = error.code
            may_fall_back = settings.protocol == "auto" and code in (None, UNSUPPORTED_PROTOCOL)
            if code != NO_RETAIN and not may_fall_back:
                raise
        await asyncio.sleep(pause)
        if code == NO_RETAIN:
            return await attempt(V5, retain=False)
        if code == UNSUPPORTED_PROTOCOL or has_taken_311:
            break
        # Some old brokers hang up on MQTT 5, but so does a link that drops. If 3.1.1 shows that
        # the link works, MQTT 5 gets another try.
        with contextlib.closing(await attempt(V311)) as client:
            await client.disconnect()
        has_taken_311 = True
        await asyncio.sleep(pause)
    return await attempt(V311)


async def _open(
    settings: "Mqtt",
    client_id: str | None,
    will: tuple[str, bytes] | None,
    queue: int,
    protocol: MQTTProtocolVersion,
    retain: bool = True,
) -> Client:
    retain &= settings.retain
    address = settings.address()
    paho = PahoClient(
        CallbackAPIVersion.VERSION2,
        client_id or f"edge-agent-{random.getrandbits(48):012x}",
        protocol=protocol,
        transport="websockets" if address.scheme.startswith("ws") else "tcp",
        reconnect_on_failure=False,
    )
    paho.ws_set_options(address.path or "/mqtt")
    if address.username is not None:
        paho.username_pw_set(address.username, address.password)
    if tls := settings.tls_context():
        paho.tls_set_context(tls)
    if will:
        paho.will_set(*will, qos=1, retain=retain)
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.MaximumPacketSize = MAX_INCOMING_BYTES
    client = Client(paho, Limits(settings.keepalive, retain), queue)
    try:
        assert address.port
        await client.open(address.host, address.port, properties if protocol == V5 else None)
    except BaseException:
        client.close()
        raise
    return client


def _explain(error: Exception) -> str:
    if isinstance(error, ConnectError) and error.code in (BAD_LOGIN, NOT_AUTHORIZED):
        return "it refused the login; check the user name and password"
    if "WebSocket handshake" in str(error):
        return "it does not take WebSockets there; check the port and the path, or use mqtt://"
    return str(error)
