"""Each private member of paho that we rely on still does what we need."""

import select
import socket

import pytest
from paho.mqtt.client import CallbackAPIVersion, MQTTv5

from agent.protocol.paho_client import MAX_INCOMING_BYTES, PahoClient


@pytest.fixture
def ends():
    """A connected client, and the broker's end of its socket."""
    client = PahoClient(CallbackAPIVersion.VERSION2, "d1", protocol=MQTTv5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        client.connect(*server.getsockname())
        with server.accept()[0] as broker:
            broker.settimeout(10)
            broker.recv(1000)
            tell(client, broker, b"\x20\x03\x00\x00\x00")
            yield client, broker
    client.disconnect()


def tell(client, broker, data):
    broker.sendall(data)
    select.select([client.socket()], [], [], 10)
    client.loop_read()


def test_a_ping_is_sent_and_its_answer_is_reported(ends):
    (client, broker), pongs = ends, []
    client.on_pong = lambda: pongs.append(True)
    client.ping()
    assert broker.recv(10) == b"\xc0\x00"
    tell(client, broker, b"\xd0\x00")
    assert pongs


def test_an_acknowledgement_may_carry_a_code_that_the_standard_does_not_allow_there(ends):
    (client, broker), codes = ends, []
    client.on_publish = lambda *_: codes.append(client.reason_code)
    packet_id = client.publish("topic", b"x", qos=1).mid
    tell(client, broker, b"\x40\x03" + packet_id.to_bytes(2, "big") + b"\x95")
    assert codes == [0x95] and client.is_connected()


def test_the_code_of_a_short_disconnect_is_read(ends):
    (client, broker), codes = ends, []
    client.on_disconnect = lambda *_: codes.append(client.reason_code)
    tell(client, broker, b"\xe0\x01\x8e")
    assert codes[0] == 0x8E


def test_only_the_start_of_a_huge_message_is_kept(ends):
    (client, broker), sizes = ends, []
    client.on_message = lambda _, __, got: sizes.append((len(got.payload), client.packet_bytes))
    tell(client, broker, b"\x30\x80\x80\x80\x02\x00\x01t\x00")  # a packet of 4 MiB
    for size in [2**14] * 255 + [2**14 - 4]:
        tell(client, broker, bytes(size))
    ((kept, announced),) = sizes
    assert kept < MAX_INCOMING_BYTES + 100_000 < announced == 2**22
