"""What a connection can carry, learnt from the broker's answers. Nothing here does I/O."""

import math
from collections import deque
from dataclasses import dataclass

QUEUE_SECONDS = 0.5  # that what we have written may wait in the link's buffers
MIN_WINDOW, FIRST_WINDOW, MAX_WINDOW = 2_000, 8_000, 512_000  # bytes
HOGGING_SECONDS = 3  # for one message to cross the link
FIRST_BAN, LONGEST_BAN = 15, 1000  # seconds without results that large
MEMORY_SECONDS = 60  # for which a loss is held against the broker
MIN_RATE = 5  # messages a second


@dataclass(eq=False)
class Packet:
    """One that was written. A ping has no topic."""

    topic: str | None
    size: int
    at: float
    ahead: int  # the unconfirmed bytes at that time, with its own
    since: float  # when the link may have begun to carry those
    passed_at: float | None = None  # when the broker answered it, or something written later


class Window:
    """Keeps the link's buffers nearly empty, so that an urgent message never waits long in them.

    A broker reads in order, so its answer to one packet confirms all before it. That is how we know
    that results have left, though they get no answer of their own.
    """

    def __init__(self) -> None:
        self.size = float(FIRST_WINDOW)
        self.used = 0
        self.round_trip = 0.0  # smoothed
        self.unconfirmed: deque[Packet] = deque()
        self._fastest, self._answered_at = math.inf, -math.inf
        self._hog_bytes, self._hog_until, self._ban = 0.0, -math.inf, FIRST_BAN

    def wrote(self, topic: str | None, size: int, now: float) -> Packet:
        self.used += size
        since = max(self._answered_at, self.unconfirmed[0].at) if self.unconfirmed else now
        self.unconfirmed.append(packet := Packet(topic, size, now, self.used, since))
        return packet

    def answered(self, packet: Packet, now: float) -> list[Packet]:
        """Returns the packets that this confirms."""
        delay = max(now - packet.at, 1e-6)
        self.round_trip += (delay - self.round_trip) / 4
        self._fastest = min(self._fastest, delay)
        self._answered_at = now
        if delay > self.patience:
            self.size = max(MIN_WINDOW, min(self.size, packet.ahead / delay * self.patience))
        else:  # at most twice what was tried, as a link may let a short burst through at any speed
            fitting = packet.ahead / max(now - packet.since, delay) * self.patience
            self.size = max(self.size, min(fitting, 2 * packet.ahead, MAX_WINDOW))
        if packet.ahead > FIRST_WINDOW and now > self._hog_until:
            self._judge_large(packet.ahead, delay, now)
        passed = []
        while packet.passed_at is None:
            passed.append(first := self.unconfirmed.popleft())
            first.passed_at = now
            self.used -= first.size
        return passed

    @property
    def patience(self) -> float:
        """An answer that takes longer shows that the buffers are filling."""
        return QUEUE_SECONDS + (0 if math.isinf(self._fastest) else self._fastest)

    @property
    def queueing(self) -> float:
        """The seconds of a round trip that are spent in buffers."""
        return max(0, self.round_trip - self._fastest)

    def would_hog(self, size: int, now: float) -> bool:
        return now < self._hog_until and size > self._hog_bytes

    def _judge_large(self, size: int, delay: float, now: float) -> None:
        """Only trying shows whether the link has become faster, so try ever more rarely."""
        if delay > HOGGING_SECONDS:
            self._hog_bytes = max(FIRST_WINDOW, size / delay * HOGGING_SECONDS)
            self._hog_until, self._ban = now + self._ban, min(LONGEST_BAN, 4 * self._ban)
        elif size > self._hog_bytes:
            self._ban = FIRST_BAN


class Pace:
    """Spaces messages evenly. After a pause, it lets `burst` seconds' worth go at once."""

    def __init__(self, burst: float) -> None:
        self.next_at = -math.inf
        self._burst = burst

    def spend(self, rate: float, now: float) -> None:
        self.next_at = max(self.next_at, now - self._burst) + 1 / rate


class Throttle:
    """Finds the rate above which a broker discards messages, and stays near it."""

    def __init__(self) -> None:
        self.pace = Pace(burst=0.05)
        self._recent: deque[float] = deque()
        self._rate = math.inf
        self._lost_at = -math.inf

    def rate(self, now: float) -> float:
        """It creeps up after each loss, since the broker's limit is not known exactly."""
        return self._rate * 1.02 ** (now - self._lost_at) if self.is_wary(now) else math.inf

    def is_wary(self, now: float) -> bool:
        return now - self._lost_at < MEMORY_SECONDS

    def spend(self, now: float) -> int:
        """Returns how many messages went in the last second."""
        self.pace.spend(self.rate(now), now)
        self._recent.append(now)
        while self._recent[0] < now - 1:
            self._recent.popleft()
        return len(self._recent)

    def lost(self, written_at: float, crowd: int, now: float, told: bool = False) -> None:
        """`crowd` is what `spend` returned for it. One loss may be chance, unless we were told."""
        if written_at < self._lost_at:
            return  # of a burst that we have already answered for
        before = self.rate(now)
        if told or self.is_wary(now):
            self._rate = max(MIN_RATE, 0.8 * crowd, 0 if math.isinf(before) else before / 2)
        else:
            self._rate = math.inf
        self._lost_at = now
