"""Deciding which message goes next. Everything that the device publishes passes through here.

Only a window of bytes is under way at a time, so an urgent message never waits long in the link's
buffers. What a connection leaves unacknowledged is sent again on the next.
"""

import asyncio
import enum
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from agent.protocol import mqtt
from agent.protocol.mqtt_client import FIRST_FAILURE, packet_bytes, reason
from agent.protocol.paho_client import MAX_INCOMING_BYTES
from agent.system.logs import log
from agent.system.tasks import Signal, backoff

WINDOW = 16_000  # bytes under way, which take under 3 seconds on a link of 6 KB a second
EVENT_WINDOW = 24_000  # It is larger, so that results leave room for events.
MAX_RESULT_BYTES, MAX_RESULT_SECONDS = 256_000, 2  # of those that wait
MAX_REPLY_BYTES = 1_000_000
BURST_SECONDS = 0.5  # After a pause, this many seconds' worth of events may go at once.
ROUTINE_SHARE = 0.25  # of the bytes that events take, so that a backlog does not silence the rest
TRIES = 3  # lost connections in a row, after which the message that was under way is blamed
SMALL_BYTES = 4_000  # Every broker is taken to accept this size.
OVERSIZE_SECONDS = 3600  # for which a refused size is remembered
REFUSED_SECONDS, MAX_PAUSE_SECONDS = 5, 300  # before a topic is tried again
REFUSED_RATE = 200  # bytes a second, for trying a routine message again
# AWS IoT discards messages past 100 a second, so a lost message holds us below that for a while.
REDUCED_RATE, REDUCED_SECONDS = 90, 300


class Priority(enum.IntEnum):
    STATUS = enum.auto()
    EVENT = enum.auto()
    ROUTINE = enum.auto()  # counts, telemetry and replies


@dataclass(eq=False)
class Message:
    topic: str
    payload: bytes | Callable[[], bytes]  # A function is called each time that it is sent.
    qos: int = 1
    retain: bool = False
    shorten: Callable[[bytes, int], bytes | None] = lambda payload, limit: None
    # This is called once: with None when the broker has it, or else with why it never will.
    done: Callable[[str | None], None] = lambda failure: None


@dataclass
class _Queue:
    """One topic's messages, which keep their order and wait for no other topic."""

    priority: Priority
    waiting: deque[Message] = field(default_factory=deque)
    sent: dict[Message, bool] = field(default_factory=dict)  # whether each is acknowledged
    last_bytes: int = 0  # of the last packet that was sent
    failures: int = 0  # in a row
    not_before: float = -math.inf
    refusal: str | None = None

    def take_back(self) -> None:
        """Queue all sent messages again, so that those after a failed one stay in order."""
        self.waiting.extendleft(reversed(self.sent))
        self.sent.clear()


class Sender:
    """Status goes first, then events, then routine messages, and results with what is left."""

    def __init__(self, event_rate: float, on_change: Callable[[], None]) -> None:
        self.results_dropped = 0
        self.oversize: str | None = None  # a warning, after a message was cut or left out
        self._event_rate, self._on_change = event_rate, on_change
        self._queues: dict[str, _Queue] = {}  # by topic
        self._results: deque[tuple[float, str, bytes]] = deque()
        self._result_bytes = self._reply_bytes = 0
        self._routine_credit = 0.0  # bytes
        self._next_event_at = self._next_large_result_at = self._next_message_at = -math.inf
        self._reduced_until = self._oversize_until = -math.inf
        self._large_result_waits = backoff(60, 1000)
        self._stated_bytes = MAX_INCOMING_BYTES  # the broker's limit on a packet
        self._refused_bytes = math.inf  # the smallest packet that it has refused all the same
        self._wake, self._holds_events = Signal(), False

    def hold_events(self, is_held: bool) -> None:
        """Hold events back while a new broker is on probation, as it may never pass them on."""
        self._holds_events = is_held
        self._wake.fire()

    def forget_refusals(self) -> None:
        """Forget what was refused, since a new broker or login may allow it."""
        self.oversize, self._refused_bytes = None, math.inf
        self._stated_bytes, self._reduced_until = MAX_INCOMING_BYTES, -math.inf
        for queue in self._queues.values():
            queue.failures, queue.not_before, queue.refusal = 0, -math.inf, None

    def add(self, message: Message, priority: Priority) -> None:
        """Queue a message. It waits through any outage, so the caller must limit their number."""
        self._queues.setdefault(message.topic, _Queue(priority)).waiting.append(message)
        self._wake.fire()

    def replace(self, message: Message, priority: Priority) -> None:
        """Add a message to a topic of which only the latest matters."""
        if queue := self._queues.get(message.topic):
            queue.waiting.clear()
        self.add(message, priority)

    def add_reply(self, message: Message) -> None:
        def release(failure: str | None) -> None:
            self._reply_bytes -= _size(message)

        if self._reply_bytes + _size(message) > MAX_REPLY_BYTES:
            log.warning("dropped a reply, as too many wait for the link")
        else:
            self._reply_bytes += _size(message)
            message.done = release
            self.add(message, Priority.ROUTINE)

    def add_result(self, topic: str, payload: bytes) -> None:
        self._results.append((_now(), topic, payload))
        self._result_bytes += len(payload)
        self._drop_old_results()
        self._wake.fire()

    def refusals(self, priority: Priority) -> str:
        """Name the topics that the broker will not take, and why. It is empty if there are none."""
        return ", ".join(
            f"{topic} ({queue.refusal})"
            for topic, queue in sorted(self._queues.items())
            if queue.refusal and queue.priority is priority
        )

    def payload_limit(self, topic: str) -> int:
        """Return the most bytes that the broker may take, as far as is known."""
        return int(min(self._stated_bytes, self._refused_bytes - 1)) - packet_bytes(topic, b"")

    def page_bytes(self) -> int:
        """Return a size of reply that the broker takes, and that does not hold events up."""
        return min(WINDOW, self.payload_limit("")) - 1000

    async def run(self, client: mqtt.Client) -> None:
        """Send on this connection until cancelled."""
        self._wake, self._stated_bytes = client.changed, client.limits.packet_bytes
        try:
            while True:
                now = _now()
                if self.oversize and now > self._oversize_until:
                    self.oversize, self._refused_bytes = None, math.inf
                    self._on_change()
                while self._send_next(client, now):
                    if now < self._reduced_until:
                        self._next_message_at = now + 1 / REDUCED_RATE
                times = [self._next_message_at, self._next_event_at, now + MAX_PAUSE_SECONDS]
                times += [queue.not_before for queue in self._queues.values()]
                await self._wake.wait(min(at for at in times if at > now) - now)
        finally:
            self._disconnected(client)

    def _send_next(self, client: mqtt.Client, now: float) -> bool:
        """Send one message if possible. Nothing overtakes a more urgent one that waits for room."""
        is_retrying = any(queue.failures and queue.sent for queue in self._queues.values())
        if is_retrying or client.error or now < self._next_message_at:
            return False
        if queue := self._choose(now):
            if client.is_full or not client.has_room(_window(queue)):
                return False
            self._send(client, queue, now)
        elif self._drop_old_results() and client.has_room(WINDOW - len(self._results[0][2])):
            self._send_result(client, now)
        else:
            return False
        return True

    def _choose(self, now: float) -> _Queue | None:
        ready: dict[Priority, _Queue] = {}
        for queue in self._queues.values():
            if queue.priority is Priority.EVENT:
                is_due = self._next_event_at <= now and not self._holds_events
                may_send = is_due and not any(queue.sent.values())
            else:
                may_send = not queue.sent
            if may_send and queue.waiting and queue.not_before <= now:
                ready.setdefault(queue.priority, queue)
        if Priority.ROUTINE not in ready:
            self._routine_credit = 0
        elif self._routine_credit >= _size(ready[Priority.ROUTINE].waiting[0]):
            ready.pop(Priority.EVENT, None)
        return ready[min(ready)] if ready else None

    def _send(self, client: mqtt.Client, queue: _Queue, now: float) -> None:
        message = queue.waiting.popleft()
        topic, limit = message.topic, self.payload_limit(message.topic)
        payload = message.payload if isinstance(message.payload, bytes) else message.payload()
        if not self._fits(topic, payload):
            payload = message.shorten(payload, limit) or payload
        if len(payload) > limit:
            message.done(f"it has {len(payload):,} bytes, and the broker takes {limit:,}")
        elif message.qos:
            queue.sent[message], queue.last_bytes = False, packet_bytes(topic, payload)
            on_ack = partial(self._acknowledged, queue, message, queue.last_bytes)
            client.publish(topic, payload, message.retain, on_ack)
        else:
            client.publish(topic, payload, retain=False)
        if queue.priority is Priority.EVENT:
            start = max(self._next_event_at, now - BURST_SECONDS)
            self._next_event_at = start + 1 / self._event_rate
            self._routine_credit += ROUTINE_SHARE * len(payload)
        elif queue.priority is Priority.ROUTINE:
            self._routine_credit = 0
        self._queues[topic] = self._queues.pop(topic)  # Topics take turns.
        self._tidy(topic)

    def _send_result(self, client: mqtt.Client, now: float) -> None:
        """Send the oldest result.

        One that is larger than the window may block the link. Unless it arrives quickly, further
        large results are dropped for a while.
        """

        def arrived() -> None:
            if _now() - now < MAX_RESULT_SECONDS:
                self._next_large_result_at, self._large_result_waits = now, backoff(60, 1000)

        topic, payload = self._next_result()
        is_large = len(payload) > WINDOW
        if not self._fits(topic, payload) or (is_large and now < self._next_large_result_at):
            self.results_dropped += 1
            return
        client.publish(topic, payload, retain=False)
        if is_large:
            self._next_large_result_at = now + next(self._large_result_waits)
            client.confirm(arrived)

    def _drop_old_results(self) -> bool:
        """Drop the results that are too old or too many, and return whether any are left."""
        while self._results and (
            self._result_bytes > MAX_RESULT_BYTES
            or _now() - self._results[0][0] > MAX_RESULT_SECONDS
        ):
            self._next_result()
            self.results_dropped += 1
        return bool(self._results)

    def _next_result(self) -> tuple[str, bytes]:
        _, topic, payload = self._results.popleft()
        self._result_bytes -= len(payload)
        return topic, payload

    def _fits(self, topic: str, payload: bytes) -> bool:
        if len(payload) <= (limit := self.payload_limit(topic)):
            return True
        if not self.oversize:
            self._oversize_until = _now() + OVERSIZE_SECONDS
            self.oversize = (
                f"the broker limits the size of messages, so those over {limit:,} bytes lose "
                "their pictures, are cut short or are left out"
            )
            self._on_change()
        return False

    def _acknowledged(self, queue: _Queue, message: Message, size: int, code: int) -> None:
        if message not in queue.sent:
            return  # It was taken back, behind one that failed.
        if code < FIRST_FAILURE:
            queue.sent[message], queue.failures = True, 0
            self._set_refusal(queue, None)
        elif code == mqtt.BAD_PAYLOAD:
            del queue.sent[message]
            message.done(f"the broker refused it ({reason(code)})")
        else:
            queue.take_back()
            queue.failures += 1
            slowly = size / REFUSED_RATE if queue.priority is Priority.ROUTINE else 0
            if code == mqtt.TOO_LARGE:
                self._refused_bytes = size
            else:
                seconds = 1 if code in mqtt.OVER_QUOTA else max(REFUSED_SECONDS, slowly)
                self._pause(queue, seconds, reason(code))
        for first in list(takewhile(queue.sent.get, queue.sent)):
            del queue.sent[first]
            first.done(None)
        self._tidy(message.topic)

    def _disconnected(self, client: mqtt.Client) -> None:
        """Queue unacknowledged messages again, and notice one that keeps ending connections.

        Under MQTT 3.1.1, a broker refuses a size or a topic only by hanging up.
        """
        if client.has_lost_message:
            self._reduced_until = _now() + REDUCED_SECONDS
        for topic, queue in list(self._queues.items()):
            has_failed = (
                bool(queue.sent and client.error) and client.disconnect_code != mqtt.TAKEN_OVER
            )
            queue.take_back()
            queue.failures += has_failed
            if has_failed and (excess := queue.failures - TRIES) >= 0:
                if queue.last_bytes > SMALL_BYTES and client.was_hung_up_on:
                    self._refused_bytes, queue.failures = queue.last_bytes, 1
                else:
                    self._pause(queue, min(MAX_PAUSE_SECONDS, 10 << excess), str(client.error))
            self._tidy(topic)

    def _pause(self, queue: _Queue, seconds: float, cause: str) -> None:
        queue.not_before = _now() + (
            REFUSED_SECONDS if queue.priority is Priority.STATUS else seconds
        )
        if queue.priority is Priority.EVENT or queue.waiting[0].retain:
            self._set_refusal(queue, cause)
        else:  # The asker of a reply would have given up before the next try.
            log.warning("the broker refused a reply; check its ACL", cause=cause)
            queue.waiting.popleft().done(cause)

    def _set_refusal(self, queue: _Queue, cause: str | None) -> None:
        if cause != queue.refusal:
            queue.refusal = cause
            self._on_change()

    def _tidy(self, topic: str) -> None:
        if (queue := self._queues.get(topic)) and not (queue.waiting or queue.sent):
            del self._queues[topic]
            self._set_refusal(queue, None)


def _window(queue: _Queue) -> float:
    """Return how many bytes may be under way when this topic's next message leaves."""
    if queue.failures:
        return 0  # It goes alone, so that no other message is blamed if it fails again.
    if queue.priority is Priority.ROUTINE:
        return WINDOW - _size(queue.waiting[0])
    return EVENT_WINDOW if queue.priority is Priority.EVENT else math.inf


def _now() -> float:
    return asyncio.get_running_loop().time()


def _size(message: Message) -> int:
    """A payload that is made only as it is sent counts as a small one."""
    return len(message.payload) if isinstance(message.payload, bytes) else 500
