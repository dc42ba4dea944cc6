"""Deciding which message goes next. Everything that the device publishes passes through here."""

import asyncio
import enum
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from agent.protocol import mqtt
from agent.supervisor.broker.flow import FIRST_WINDOW, Pace, Throttle
from agent.supervisor.broker.suspects import GUESS_SECONDS, Suspects
from agent.supervisor.broker.transmitter import Flight, Transmitter
from agent.system.logs import log

MAX_RESULT_BYTES, MAX_RESULT_SECONDS = 256_000, 2  # of those that wait
MAX_REPLY_BYTES = 1_000_000
EVENT_WINDOW = 12_000  # bytes that events may have in flight, however slow the answers are
ROUTINE_SHARE = 0.25  # of the bytes that events take, so that a backlog does not silence the rest
BEHIND_SECONDS = 1
REFUSED_SECONDS = 5  # before a topic is tried again
REFUSED_RATE = 200  # bytes a second, for trying a routine message again
SHORT_SECONDS, SINGLY = 5, 20  # after so short a connection, so many messages go one at a time


class Priority(enum.IntEnum):
    STATUS = enum.auto()
    EVENT = enum.auto()
    ROUTINE = enum.auto()  # counts, telemetry and replies


@dataclass(eq=False)
class Message:
    topic: str
    payload: bytes | Callable[[], bytes]  # a function is called each time that it is sent
    qos: int = 1
    retain: bool = False
    shorten: Callable[[bytes, int], bytes | None] = lambda payload, limit: None
    # Called once: with None when the broker has it, or else with why it never will.
    done: Callable[[str | None], None] = lambda failure: None


@dataclass
class _Lane:
    """One topic's messages, which keep their order and wait for no other topic."""

    priority: Priority
    busy_since: float = math.inf  # since when some have had to wait
    not_before: float = -math.inf
    waiting: deque[Message] = field(default_factory=deque)
    sent: dict[Flight, Message] = field(default_factory=dict)
    accepted: set[Flight] = field(default_factory=set)  # ahead of one that has no answer yet

    def take_back(self) -> None:
        """Those after a failed one go again too, so that the last copies are in order."""
        self.waiting.extendleft(reversed(self.sent.values()))
        self.sent, self.accepted, self.busy_since = {}, set(), math.inf


class Sender:
    """Status goes first, then events, then routine messages, and results with what is left."""

    def __init__(self, event_rate: float, on_change: Callable[[], None]) -> None:
        self.results_dropped = 0
        self._refused: dict[str, str] = {}  # why, by topic
        self.oversize: str | None = None  # what was last cut or left out for its size
        self.was_interrupted = False  # whether the last connection ended with a message unanswered
        self.was_full = False  # whether it ended with no room for another
        self._event_rate, self._on_change = event_rate, on_change
        self._lanes: dict[str, _Lane] = {}
        self._results: deque[tuple[float, str, bytes]] = deque()
        self._result_bytes = self._reply_bytes = self._singly = 0
        self._routine_credit = 0.0
        self._oversize_until = -math.inf
        self._event_pace, self._throttle, self._suspects = Pace(burst=0.5), Throttle(), Suspects()
        self._link: Transmitter | None = None
        self._wake = asyncio.Event()

    def add(self, message: Message, priority: Priority) -> None:
        """It waits through any outage, so the caller must bound how many there are."""
        self._lanes.setdefault(message.topic, _Lane(priority)).waiting.append(message)
        self._wake.set()

    def replace(self, message: Message, priority: Priority) -> None:
        """For a topic of which only the latest message matters."""
        if lane := self._lanes.get(message.topic):
            lane.waiting.clear()
        self.add(message, priority)

    def add_reply(self, message: Message) -> None:
        size = len(_render(message))
        if self._reply_bytes + size > MAX_REPLY_BYTES:
            log.warning("dropped a reply, as too many wait for the link")
            return

        def release(failure: str | None) -> None:
            self._reply_bytes -= size

        self._reply_bytes += size
        message.done = release
        self.add(message, Priority.ROUTINE)

    def add_result(self, topic: str, payload: bytes) -> None:
        now = _now()
        self._results.append((now, topic, payload))
        self._result_bytes += len(payload)
        while self._results and (
            self._result_bytes > MAX_RESULT_BYTES or now - self._results[0][0] > MAX_RESULT_SECONDS
        ):
            self._next_result()
            self.results_dropped += 1
        self._wake.set()

    def refusals(self, priority: Priority) -> str:
        """The topics that the broker will not take, and why. Empty if there are none."""
        topics = sorted(t for t in self._refused if self._lanes[t].priority is priority)
        return ", ".join(f"{topic} ({self._refused[topic]})" for topic in topics)

    def payload_limit(self, topic: str) -> int:
        """The most that the broker is known to take."""
        advertised = self._link.limits.packet_bytes if self._link else mqtt.MAX_INCOMING_BYTES
        packet = min(advertised, self._suspects.packet_limit(_now()))
        return int(packet) - mqtt.packet_bytes(topic, b"")

    def comfortable_bytes(self) -> int:
        """A size of payload that the broker takes, and that holds events up for about a second."""
        window = self._link.window.size if self._link else FIRST_WINDOW
        return min(int(2 * window), self.payload_limit("") - 1000)

    async def run(self, client: mqtt.Client) -> None:
        """Until cancelled. Raises MqttError if the broker stops answering."""
        loop, started = asyncio.get_running_loop(), _now()
        link = Transmitter(client, self._suspects, loop.time, self._answered, self._wake.set)
        self._link = link
        try:
            while True:
                link.expire(now := loop.time())
                while self._throttle.pace.next_at <= now and self._send_one(link, now):
                    pass
                if self.oversize and now > self._oversize_until:
                    self.oversize = None
                    self._on_change()
                self._wake.clear()
                alarm = loop.call_at(min(link.probe(now), self._next_due(now)), self._wake.set)
                try:
                    await self._wake.wait()
                finally:
                    alarm.cancel()
        finally:
            self._link = None
            self._disconnected(link, client.disconnect_code, loop.time() - started)

    def _next_due(self, now: float) -> float:
        times = [self._throttle.pace.next_at, self._event_pace.next_at]
        times += [lane.not_before for lane in self._lanes.values()]
        return min((at for at in times if at > now), default=math.inf)

    def _send_one(self, link: Transmitter, now: float) -> bool:
        if self._singly and link.flights:
            return False
        if not link.is_full and (lane := self._choose(link, now)):
            self._send(link, lane, now)
        elif self._results and not (link.is_congested(now) or self._events_need_the_quota(now)):
            self._send_result(link, now)
        else:
            return False
        return True

    def _events_need_the_quota(self, now: float) -> bool:
        """A broker that throttles counts results too."""
        return self._throttle.is_wary(now) and any(
            lane.priority is Priority.EVENT and lane.waiting and lane.not_before <= now
            for lane in self._lanes.values()
        )

    def _choose(self, link: Transmitter, now: float) -> _Lane | None:
        ready: dict[Priority, _Lane] = {}
        for lane in self._lanes.values():
            if lane.priority not in ready and self._is_ready(link, lane, now):
                ready[lane.priority] = lane
        if Priority.ROUTINE not in ready:
            self._routine_credit = 0
        elif self._routine_credit >= _size(ready[Priority.ROUTINE].waiting[0]):
            ready.pop(Priority.EVENT, None)
        elif link.window.used >= link.window.size:
            del ready[Priority.ROUTINE]
        return ready[min(ready)] if ready else None

    def _is_ready(self, link: Transmitter, lane: _Lane, now: float) -> bool:
        if not lane.waiting or lane.not_before > now:
            return False
        if lane.priority is not Priority.EVENT:
            return not lane.sent
        lane.busy_since, window = min(lane.busy_since, now), link.window
        if self._event_pace.next_at > now or window.used >= max(window.size, EVENT_WINDOW):
            return False
        if not lane.sent:
            return True
        # One at a time keeps the order even if the broker discards one. Several go at once only
        # where the round trip is what holds the topic back, and none seems to be lost.
        rate = min(self._event_rate, self._throttle.rate(now))
        is_behind = now - lane.busy_since > BEHIND_SECONDS and window.round_trip > 0.5 / rate
        return is_behind and next(iter(lane.sent)).packet.passed_at is None

    def _send(self, link: Transmitter, lane: _Lane, now: float) -> None:
        message = lane.waiting.popleft()
        topic, payload = message.topic, _render(message)
        self._lanes[topic] = self._lanes.pop(topic)  # topics take turns
        if not lane.waiting:
            lane.busy_since = math.inf
        if len(payload) > (limit := self.payload_limit(topic)):
            self._note_oversize(limit, now)
            payload = message.shorten(payload, limit) or payload
            size = mqtt.packet_bytes(topic, payload)
            if size > link.limits.packet_bytes or self._suspects.is_hopeless(size, now):
                message.done(f"it has {len(payload):,} bytes, and the broker takes {limit:,}")
                return self._tidy(topic)
        flight = link.write(topic, payload, message.qos, message.retain, self._throttle.spend(now))
        if lane.priority is Priority.EVENT:
            self._event_pace.spend(self._event_rate, now)
            self._routine_credit += ROUTINE_SHARE * len(payload)
        elif lane.priority is Priority.ROUTINE:
            self._routine_credit = 0
        if message.qos:
            lane.sent[flight] = message
        return self._tidy(topic)

    def _send_result(self, link: Transmitter, now: float) -> None:
        age, topic, payload = now - self._results[0][0], *self._next_result()
        if too_large := len(payload) > (limit := self.payload_limit(topic)):
            self._note_oversize(limit, now)
        if too_large or age > 2 * MAX_RESULT_SECONDS or link.window.would_hog(len(payload), now):
            self.results_dropped += 1
        else:
            link.write(topic, payload, 0, False, self._throttle.spend(now))

    def _next_result(self) -> tuple[str, bytes]:
        _, topic, payload = self._results.popleft()
        self._result_bytes -= len(payload)
        return topic, payload

    def _answered(self, flight: Flight, code: int | None) -> None:
        packet, now, topic = flight.packet, _now(), flight.packet.topic or ""
        self._singly = max(0, self._singly - 1)
        if not (lane := self._lanes.get(topic)) or flight not in lane.sent:
            return  # it was taken back, behind one that failed
        if code is None:
            self._throttle.lost(packet.at, flight.crowd, now)
            if not self._suspects.blame_size([packet], now):
                self._hold(topic, self._suspects.blame_topic(topic), "it never answers")
            lane.take_back()
        elif code < mqtt.FIRST_FAILURE:
            lane.accepted.add(flight)
            if self._refused.pop(topic, None):
                self._on_change()
        elif code == mqtt.BAD_PAYLOAD:
            lane.sent.pop(flight).done(f"the broker refused it ({mqtt.reason(code)})")
        else:
            lane.take_back()
            if code == mqtt.TOO_LARGE:
                self._suspects.too_large(packet.size, now)
            elif code in (mqtt.TOO_FAST, mqtt.OVER_QUOTA):
                self._throttle.lost(packet.at, flight.crowd, now, told=True)
                lane.not_before = now + 1
                self._hold(topic, min(self._suspects.blame_topic(topic), 10), mqtt.reason(code))
            else:
                wait = packet.size / REFUSED_RATE if lane.priority is Priority.ROUTINE else 0
                self._hold(topic, max(REFUSED_SECONDS, wait), mqtt.reason(code))
        while (first := next(iter(lane.sent), None)) in lane.accepted:
            lane.accepted.remove(first)
            lane.sent.pop(first).done(None)
        self._tidy(topic)

    def _hold(self, topic: str, seconds: float, cause: str) -> None:
        if not seconds or not (lane := self._lanes.get(topic)):
            return
        lane.not_before = _now() + (
            REFUSED_SECONDS if lane.priority is Priority.STATUS else seconds
        )
        if lane.priority is Priority.EVENT or lane.waiting[0].retain:
            self._refused[topic] = cause
            self._on_change()
        else:  # nobody waits so long for a reply
            log.warning("the broker refused a reply; check its ACL", cause=cause)
            lane.waiting.popleft().done(cause)
            self._tidy(topic)

    def _disconnected(self, link: Transmitter, code: int | None, lasted: float) -> None:
        now, oldest = _now(), next(iter(link.flights.values()), None)
        for lane in self._lanes.values():
            lane.take_back()
        self.was_interrupted, self.was_full = oldest is not None, link.is_full
        self._singly = SINGLY if oldest and lasted < SHORT_SECONDS else 0
        if code in (mqtt.TOO_FAST, mqtt.OVER_QUOTA):
            self._throttle.lost(now, oldest.crowd if oldest else 0, now, told=True)
        elif code != mqtt.TAKEN_OVER:
            is_size = self._suspects.blame_size(list(link.window.unconfirmed), now)
            if not is_size and oldest and (topic := oldest.packet.topic):
                self._hold(topic, self._suspects.blame_topic(topic), "it closes the connection")

    def _note_oversize(self, limit: int, now: float) -> None:
        self._oversize_until = now + GUESS_SECONDS
        if not self.oversize:
            self.oversize = (
                f"the broker's limit on size seems to be {limit:,} bytes or less, so larger "
                "messages lose their pictures, are cut short or are left out"
            )
            self._on_change()

    def _tidy(self, topic: str) -> None:
        if (lane := self._lanes.get(topic)) and not (lane.waiting or lane.sent):
            del self._lanes[topic]
            self._suspects.forget(topic)
            if self._refused.pop(topic, None):
                self._on_change()


def _now() -> float:
    return asyncio.get_running_loop().time()


def _render(message: Message) -> bytes:
    return message.payload if isinstance(message.payload, bytes) else message.payload()


def _size(message: Message) -> int:
    return len(message.payload) if isinstance(message.payload, bytes) else 500
