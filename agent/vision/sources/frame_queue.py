"""The queue from reader threads to model threads. Each source has one place, so all take turns."""

import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass

from agent.vision.sources.raw_frame import RawFrame

MAX_QUIET_WAIT = 0.2  # seconds, after which a quiet source goes ahead of the others


@dataclass
class Offer:
    source: str
    index: int
    time: float
    raw: RawFrame
    repeated: bool = False
    dropped: int = 0
    ticket: int = 0  # its place among the offers claimed from this source
    backlog: float = 0  # as in Frame


class FrameQueue:
    """A model thread claims an offer, decodes it while others decode theirs, then settles it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.lock = threading.Lock()
        self.on_offer = threading.Condition(self.lock)
        self.unfinished: set[Place] = set()
        self.waiting: dict[Place, Offer] = {}  # the one that has waited longest comes first

    @property
    def finished(self) -> bool:
        return not self.unfinished

    def claim(self, stop: threading.Event | None, sources: Container[str]) -> Offer | None:
        with self.lock:
            while not (self.finished or (stop and stop.is_set())):
                if places := [p for p, offer in self.waiting.items() if offer.source in sources]:
                    return self._serve(places)
                self.on_offer.wait()
        return None

    def wake(self) -> None:
        with self.lock:
            self.on_offer.notify_all()

    def _serve(self, places: list["Place"]) -> Offer:
        """The motion gate soon skips a quiet source's frame, and must not miss its next visitor."""
        now = self.clock()
        late = (p for p in places if p.is_quiet and now - p.waiting_since >= MAX_QUIET_WAIT)
        place = next(late, places[0])
        places.remove(place)
        offer = place.hand_over(self.waiting.pop(place))
        offer.backlog = now - places[0].waiting_since if places else 0
        return offer


class Place:
    """One reader's place in the queue. Once it is closed, nothing that the reader does is seen."""

    def __init__(self, queue: FrameQueue) -> None:
        self.closed = threading.Event()
        self.taken = 0  # the settled offers that could be decoded
        self.is_quiet = False  # Its last frame showed nothing that a rule may count.
        self.waiting_since = 0.0
        self._queue, self._lock = queue, queue.lock
        self._on_settled = threading.Condition(queue.lock)
        self._dropped = 0  # since the last claim
        self._claimed = self._settled = 0
        queue.unfinished.add(self)

    def offer(self, offer: Offer) -> None:
        """A newer frame replaces an older one, and keeps its turn."""
        with self._lock:
            if not self.closed.is_set():
                if self in self._queue.waiting:
                    self._dropped += 1
                else:
                    self.waiting_since = self._queue.clock()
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
