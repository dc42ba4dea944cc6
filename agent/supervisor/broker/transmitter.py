"""Writing to one connection, and learning the fate of each message."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import aiomqtt

from agent.protocol import mqtt
from agent.supervisor.broker.flow import Packet, Window
from agent.supervisor.broker.suspects import SMALL_BYTES, Suspects

MAX_IN_FLIGHT = 100
FIRST_GRACE, MAX_GRACE = 1.0, 30.0  # seconds, for an answer that the broker has skipped
PING_AGAIN_SECONDS = 2
FULL_QUEUE_SECONDS = 0.05  # with the most messages in flight, any delay lowers their rate
SLOWEST_LINK = 1_000  # bytes a second


@dataclass(eq=False)
class Flight:
    """A message that awaits its acknowledgement."""

    packet: Packet
    crowd: int  # the messages of the second before it


class Transmitter:
    """A late acknowledgement proves nothing, as the link may be slow. So we ping: once the broker
    has answered something written later, and still not this, the message is lost.

    `on_answer` gets the broker's reason code, or None for a message that was lost.
    """

    def __init__(
        self,
        client: mqtt.Client,
        suspects: Suspects,
        clock: Callable[[], float],
        on_answer: Callable[[Flight, int | None], None],
        on_room: Callable[[], None],
    ) -> None:
        self.window = Window()
        self.limits = client.limits
        self.flights: dict[int, Flight] = {}  # by packet id, oldest first
        self._client, self._suspects, self._clock = client, suspects, clock
        self._on_answer, self._on_room = on_answer, on_room
        self._given_up: dict[int, float] = {}  # when each was passed, in case its answer comes yet
        self._grace = FIRST_GRACE
        self._pinged_at = clock()
        self._asking_since: float | None = None  # while a ping has no answer
        self._wrote_large = False
        suspects.connected()
        client.drive(self._acknowledged, self._ponged)

    @property
    def is_full(self) -> bool:
        return len(self.flights) >= min(self.limits.in_flight, MAX_IN_FLIGHT)

    def is_congested(self, now: float) -> bool:
        if self.is_full and self.window.queueing > FULL_QUEUE_SECONDS:
            return True
        late = self._asking_since is not None and now - self._asking_since > self.window.patience
        return late or self.window.used >= self.window.size

    def write(self, topic: str, payload: bytes, qos: int, retain: bool, crowd: int) -> Flight:
        size = mqtt.packet_bytes(topic, payload)
        flight = Flight(self.window.wrote(topic, size, self._clock()), crowd)
        mid = self._client.write(topic, payload, qos, retain)
        if qos:
            self.flights[mid] = flight
            self._given_up.pop(mid, None)
        elif size > SMALL_BYTES:
            self._wrote_large = True
        return flight

    def expire(self, now: float) -> None:
        """Give up on lost messages. Raises MqttError if the connection is dead."""
        for mid, flight in list(self.flights.items()):
            if (passed := flight.packet.passed_at) is None or now - passed < self._grace:
                break
            del self.flights[mid]
            self._given_up[mid] = passed
            if len(self._given_up) > MAX_IN_FLIGHT:
                del self._given_up[next(iter(self._given_up))]
            self._on_answer(flight, None)
        if self._asking_since is not None:
            silence = now - max(self._asking_since, self._client.heard_at)
            if (excess := silence - min(mqtt.TIMEOUT, self.limits.keepalive)) > 0:
                largest = max((packet.size for packet in self.window.unconfirmed), default=0)
                if excess > largest / SLOWEST_LINK:  # or that one could never cross a slow link
                    raise aiomqtt.MqttError("the broker stopped answering")

    def probe(self, now: float) -> float:
        """Ping if there is something to learn. Returns when to look again."""
        if self._asking_since is not None:
            due = self._pinged_at + min(PING_AGAIN_SECONDS, self.limits.keepalive)
        elif self._wrote_large or self.window.used > self.window.size / 2:
            due = now if self._has_unanswerable() else self._overdue_at()
        else:
            due = self._overdue_at()
        if due <= now:
            self._client.ping()
            self.window.wrote(None, 0, now)
            self._pinged_at, self._wrote_large = now, False
            self._asking_since = self._asking_since or now
        return now + 0.25 if self.flights or self._asking_since else due

    def _has_unanswerable(self) -> bool:
        """Whether the last packet is one that no acknowledgement will confirm."""
        newest = next(reversed(self.flights.values()), None)
        return not newest or newest.packet is not self.window.unconfirmed[-1]

    def _overdue_at(self) -> float:
        waiting = (f.packet.at for f in self.flights.values() if f.packet.passed_at is None)
        overdue = next(waiting, math.inf) + self.window.patience
        return min(overdue, self._pinged_at + self.limits.keepalive)

    def _acknowledged(self, mid: int, code: int) -> None:
        if flight := self.flights.pop(mid, None):
            self._confirm(flight.packet)
            if code < mqtt.FIRST_FAILURE:
                self._suspects.accepted(flight.packet)
            self._on_answer(flight, code)
        elif (passed := self._given_up.pop(mid, None)) is not None:
            self._grace = min(MAX_GRACE, max(self._grace, 2 * (self._clock() - passed)))
        self._on_room()

    def _ponged(self) -> None:
        self._asking_since = None
        if ping := next((p for p in self.window.unconfirmed if p.topic is None), None):
            self._confirm(ping)
        self._on_room()

    def _confirm(self, answered: Packet) -> None:
        for packet in self.window.answered(answered, self._clock()):
            if packet.topic is None:
                self._asking_since = None
            elif packet.size > SMALL_BYTES and packet is not answered and not self._awaits(packet):
                self._suspects.accepted(packet)  # a result, which did not end the connection
        self._wrote_large &= bool(self.window.unconfirmed)

    def _awaits(self, packet: Packet) -> bool:
        return any(flight.packet is packet for flight in self.flights.values())
