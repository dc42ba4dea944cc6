"""Paho's client, with the few things that it has no public interface for.

No other file touches a private member of paho. tests/protocol/test_paho_client.py fails if one of
these four changes: `_in_packet`, `_packet_handle`, `_send_pingreq` and `_sock_recv`.
"""

from collections.abc import Callable

import paho.mqtt.client as paho
from paho.mqtt.enums import MessageType, MQTTErrorCode

from agent.protocol.messages import MAX_BYTES

MAX_INCOMING_BYTES = 2 * MAX_BYTES
READ_BYTES = 65_536
CODE_POSITIONS: dict[int, int] = {MessageType.PUBACK: 2, MessageType.DISCONNECT: 0}


class PahoClient(paho.Client):
    on_pong: Callable[[], None]
    # These two describe the packet that a callback is being told of.
    packet_bytes = 0
    reason_code = 0

    @property
    def is_mid_packet(self) -> bool:
        return bool(self._in_packet["command"])

    def ping(self) -> None:
        self._send_pingreq()

    def _sock_recv(self, bufsize: int) -> bytes:
        # Under MQTT 3.1.1 a broker sends messages of any size, so only their start is kept.
        del self._in_packet["packet"][MAX_INCOMING_BYTES:]
        return super()._sock_recv(min(bufsize, READ_BYTES))

    def _packet_handle(self) -> MQTTErrorCode:
        packet = self._in_packet
        kind, body = packet["command"] & 0xF0, packet["packet"]
        self.packet_bytes = packet["remaining_length"]
        if kind == MessageType.PINGRESP:
            self.on_pong()
        elif (position := CODE_POSITIONS.get(kind)) is not None:
            # Paho fails on the code that Mosquitto gives a large message, and version 2.1 misses
            # the code of a short DISCONNECT. So the code is taken out before paho looks.
            self.reason_code = body[position] if len(body) > position else 0
            del body[position:]
            packet["remaining_length"] = len(body)
        return super()._packet_handle()
