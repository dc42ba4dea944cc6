"""The queue from reader threads to model threads. Each source has one place, so none starves."""

import threading
from collections.abc import Container
from dataclasses import dataclass

from agent.vision.sources.raw_frame import RawFrame


@dataclass
class Offer:
    source: str
    index: int
    time: float
    raw: RawFrame
    repeated: bool = False
    dropped: int = 0
    ticket: int = 0  # its place among the offers claimed from this source


class FrameQueue:
    """A model thread claims an offer, decodes it while others decode theirs, then settles it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.on_offer = threading.Condition(self.lock)
        self.unfinished: set[Place] = set()
        self.waiting: dict[Place, Offer] = {}  # in the order that they will be served

    @property
    def finished(self) -> bool:
        return not self.unfinished

    def claim(self, stop: threading.Event | None, sources: Container[str]) -> Offer | None:
        with self.lock:
            while not (self.finished or (stop and stop.is_set())):
                for place, offer in self.waiting.items():
                    if offer.source in sources:
                        return place.hand_over(self.waiting.pop(place))
                self.on_offer.wait()
        return None

    def wake(self) -> None:
        with self.lock:
            self.on_offer.notify_all()


class Place:
    """One reader's place in the queue. Once it is closed, nothing that the reader does is seen."""

    def __init__(self, queue: FrameQueue) -> None:
        self.closed = threading.Event()
        self.taken = 0  # the settled offers that could be decoded
        self._queue, self._lock = queue, queue.lock
        self._on_settled = threading.Condition(queue.lock)
        self._dropped = 0  # since the last claim
        self._claimed = self._settled = 0
        queue.unfinished.add(self)

    def offer(self, offer: Offer) -> None:
        """A newer frame replaces an older one, and keeps its turn."""
        with self._lock:
            if not self.closed.is_set():
                self._dropped += self in self._queue.waiting
                self._queue.waiting[self] = offer
                self._queue.on_offer.notify_all()

    def count_dropped(self, frames: int) -> None:
        with self._lock:
            self._dropped += frames

    def withdraw(self) -> None:
        with self._lock:
            self._dropped += self._queue.waiting.pop(self, None) is not None

    def wait_until_taken(self) -> None:
        with self._lock:
            while self in self._queue.waiting or self._settled < self._claimed:
                if self.closed.is_set():
                    return
                self._on_settled.wait()

    def hand_over(self, offer: Offer) -> Offer:
        """Number a frame as it leaves the queue. The caller must hold the queue's lock."""
        offer.dropped, offer.ticket = self._dropped, self._claimed
        self._dropped, self._claimed = 0, self._claimed + 1
        return offer

    def settle(self, offer: Offer, decoded: bool) -> int:
        """Returns its sequence number. These follow capture order and have no gaps."""
        with self._lock:
            self._on_settled.wait_for(lambda: self._settled == offer.ticket)
            sequence = self.taken
            self._settled += 1
            self.taken += decoded
            self._dropped += 0 if decoded else offer.dropped
            self._on_settled.notify_all()
            return sequence

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self._queue.waiting.pop(self, None)
            self._queue.unfinished.discard(self)
            self._queue.on_offer.notify_all()
            self._on_settled.notify_all()
