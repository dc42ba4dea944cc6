"""Finding out what a broker will not take, when it only hangs up or stays silent."""

import math
from collections import Counter
from collections.abc import Sequence

from agent.supervisor.broker.flow import Packet

STRIKES = 3
SMALL_BYTES = 4_000  # which every broker is taken to accept
GUESS_SECONDS = 3600


class Suspects:
    """A size or a topic is blamed once it has failed three times, with no success between."""

    def __init__(self) -> None:
        self._topics: Counter[str] = Counter()
        self._sizes: list[int] = []
        self._passed = SMALL_BYTES  # the largest packet that this connection has carried
        self._limit = self._refused = math.inf
        self._limit_until = -math.inf

    def packet_limit(self, now: float) -> float:
        """A guess, which errs on the low side."""
        return self._limit if now < self._limit_until else math.inf

    def is_hopeless(self, size: int, now: float) -> bool:
        """Whether a packet that was no larger has itself been refused."""
        return now < self._limit_until and size >= self._refused

    def connected(self) -> None:
        self._passed = SMALL_BYTES

    def accepted(self, packet: Packet) -> None:
        self.forget(packet.topic or "")
        self._passed, self._limit = max(self._passed, packet.size), max(self._limit, packet.size)
        self._sizes = [size for size in self._sizes if size > packet.size]

    def forget(self, topic: str) -> None:
        self._topics.pop(topic, None)

    def too_large(self, size: int, now: float) -> None:
        if not self.is_hopeless(size, now):
            self._refused = size
        self._limit = min(size - 1, self.packet_limit(now))
        self._limit_until = now + GUESS_SECONDS

    def blame_size(self, packets: Sequence[Packet], now: float) -> bool:
        """Whether one of these, which failed, is large enough to be the cause."""
        size = max((packet.size for packet in packets), default=0)
        if size <= self._passed:
            return False
        self._sizes.append(size)
        if len(self._sizes) >= STRIKES:
            self.too_large(max(self._sizes), now)
            # By halves, as each guess costs three connections.
            self._limit = min(self._limit, max(self._passed, min(self._sizes) // 2))
            self._sizes.clear()
        return True

    def blame_topic(self, topic: str) -> float:
        """The seconds for which to leave it alone."""
        self._topics[topic] += 1
        excess = self._topics[topic] - STRIKES
        return 0 if excess < 0 else min(300, 10 << excess)
