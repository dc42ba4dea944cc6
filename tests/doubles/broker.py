"""An MQTT broker, and the link to it, that misbehave as told. It passes on only `retained`."""

import asyncio
import contextlib
import math
import random
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

CONNECT, PUBLISH, SUBSCRIBE, UNSUBSCRIBE, PINGREQ = 1, 3, 8, 10, 12
NOT_AUTHORIZED, OVER_QUOTA = 0x87, 0x97


class Received(NamedTuple):
    at: float
    topic: str
    payload: bytes


@dataclass
class UnrulyBroker:
    """Its fields may be changed while it runs."""

    chance: random.Random = field(default_factory=lambda: random.Random(0))
    receive_maximum: int = 20
    packet_bytes: int = 200_000
    too_large: str = "advertised"  # or "hang up", or "answer"
    per_second: float = math.inf  # past which it discards publishes in silence
    uplink: float = math.inf  # bytes a second
    latency: float = 0.0005
    drops: float = 0  # the chance that a publish vanishes
    lost_acks: float = 0
    hangups: float = 0
    refused: tuple[str, ...] = ()  # ends of topics
    is_deaf: bool = False
    ack_delay: float = 0  # by which acknowledgements fall behind other answers
    max_subscriptions: float = math.inf
    retained: dict[str, bytes] = field(default_factory=dict)
    early_hangups: int = 0  # connections that are yet to drop before their CONNACK
    on_mqtt_5: str = "accept"  # or "hang up", or "refuse"
    logins: list[tuple[float, int]] = field(default_factory=list)  # when, and in which version
    received: list[Received] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)  # of the limits that it advertised
    connections: int = 0
    discarded: int = 0

    async def __aenter__(self):
        self._recent, self._sessions = deque(), {}
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"mqtt://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.hang_up()
        await asyncio.gather(*self._sessions.values())

    def hang_up(self, code=None):
        for writer in self._sessions:
            if code:
                writer.write(bytes([0xE0, 1, code]))
            writer.close()

    def on(self, ending):
        return [message for message in self.received if message.topic.endswith(ending)]

    async def _serve(self, reader, writer):
        self.connections += 1
        self._sessions[writer] = asyncio.current_task()
        answers, is_5, subscribed = asyncio.Queue(), False, set()
        answering, unanswered = asyncio.create_task(self._answer(answers, writer)), set()
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                first, body = await _read_packet(reader)
                await asyncio.sleep(len(body) / self.uplink)
                kind, answer, sent = first >> 4, None, lambda: None
                if self.is_deaf or writer.is_closing():
                    continue
                if kind == CONNECT:
                    answer = self._welcome(is_5 := body[6] == 5)
                elif kind == SUBSCRIBE:
                    answer = self._subscribe(body, is_5, subscribed)
                elif kind == UNSUBSCRIBE:
                    subscribed -= {*(topics := _filters(body[2 + is_5 :], options=0))}
                    answer = _packet(0xB0, body[:2] + bytes(1 + len(topics)) * is_5)
                elif kind == PINGREQ:
                    answer = _packet(0xD0, b"")
                elif kind == PUBLISH and (answer := self._take(bool(first & 6), body, is_5)):
                    unanswered.add(answer)
                    sent = lambda answer=answer: unanswered.discard(answer)  # noqa: E731
                    if is_5 and len(unanswered) > self.receive_maximum:
                        self.violations.append("Receive Maximum")
                if answer and kind == PUBLISH and self.ack_delay:
                    late = (0, answer, sent)
                    asyncio.get_running_loop().call_later(self.ack_delay, answers.put_nowait, late)
                elif answer:
                    answers.put_nowait((_now() + self.latency, answer, sent))
        answering.cancel()
        writer.close()
        del self._sessions[writer]

    async def _answer(self, answers, writer):
        while True:
            due, answer, sent = await answers.get()
            await asyncio.sleep(due - _now())
            sent()
            if not writer.is_closing():
                writer.write(answer)

    def _subscribe(self, body, is_5, subscribed):
        codes, messages = [], b""
        for topic in _filters(body[2 + is_5 :], options=1):
            if len(subscribed | {topic}) > self.max_subscriptions:
                codes.append(OVER_QUOTA if is_5 else 0x80)
                continue
            codes.append(1)
            subscribed.add(topic)
            if payload := self.retained.get(topic):
                name = len(topic).to_bytes(2, "big") + topic.encode()
                messages += _packet(0x31, name + bytes(is_5) + payload)
        return _packet(0x90, body[:2] + bytes(is_5) + bytes(codes)) + messages

    def _welcome(self, is_5):
        self.logins.append((_now(), 5 if is_5 else 3))
        if self.early_hangups or (is_5 and self.on_mqtt_5 == "hang up"):
            self.early_hangups = max(0, self.early_hangups - 1)
            raise ConnectionError
        if is_5 and self.on_mqtt_5 == "refuse":
            return _packet(0x20, bytes([0, 1]))
        limits = b"\x21" + self.receive_maximum.to_bytes(2, "big")
        if self.too_large == "advertised":
            limits += b"\x27" + self.packet_bytes.to_bytes(4, "big")
        return _packet(0x20, bytes(2) + (bytes([len(limits)]) + limits) * is_5)

    def _take(self, has_id, body, is_5):
        """Returns the acknowledgement, if there is to be one."""
        end = 2 + int.from_bytes(body[:2], "big")
        topic, mid, code = body[2:end].decode(), body[end : end + 2 * has_id], 0
        while self._recent and self._recent[0] <= _now() - 1:
            self._recent.popleft()
        if len(_packet(0, body)) > self.packet_bytes:
            if self.too_large == "advertised" and is_5:
                self.violations.append("Maximum Packet Size")
            if self.too_large != "answer" or not is_5:
                raise ConnectionError
            code = 0x95
        elif self.chance.random() < self.hangups:
            raise ConnectionError
        elif self.chance.random() < self.drops or len(self._recent) >= self.per_second:
            self.discarded += 1
            return None
        elif topic.endswith(self.refused):
            if not is_5:  # as AWS does
                raise ConnectionError
            code = NOT_AUTHORIZED
        else:
            self._recent.append(_now())
            self.received.append(Received(_now(), topic, body[end + len(mid) + is_5 :]))
        if has_id and self.chance.random() >= self.lost_acks:
            return _packet(0x40, mid + bytes([code]) * is_5)
        return None


async def _read_packet(reader):
    (first,), size = await reader.readexactly(1), 0
    for shift in (0, 7, 14, 21):
        (byte,) = await reader.readexactly(1)
        size |= (byte & 127) << shift
        if byte < 128:
            break
    return first, await reader.readexactly(size)


def _filters(body, options):
    topics = []
    while body:
        end = 2 + int.from_bytes(body[:2], "big")
        topics.append(body[2:end].decode())
        body = body[end + options :]
    return topics


def _packet(first, body):
    header, size = bytearray([first]), len(body)
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size]) + body


def _now():
    return asyncio.get_running_loop().time()
