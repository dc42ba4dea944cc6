"""The queue from reader threads to model threads. Each source has one place, so none starves."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

from agent.vision.sources.raw_frame import RawFrame


@dataclass
class Offer:
    source: str
    index: int
    time: float
    raw: RawFrame
    dropped: int = 0
    ticket: int = 0  # its place among the offers claimed from this source


@dataclass
class _Counts:
    on_settled: threading.Condition
    dropped: int = 0  # since the last claim
    claimed: int = 0
    settled: int = 0
    taken: int = 0  # the settled offers that could be decoded


class FrameQueue:
    """A model thread claims an offer, decodes it while others decode theirs, then settles it."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._on_offer = threading.Condition(self._lock)
        self._counts = {source: _Counts(threading.Condition(self._lock)) for source in sources}
        self._unfinished = set(self._counts)
        self._waiting: dict[str, Offer] = {}  # in the order that they will be served

    @property
    def finished(self) -> bool:
        return not self._unfinished

    def taken(self, source: str) -> int:
        return self._counts[source].taken

    def offer(self, offer: Offer) -> None:
        """A newer frame replaces an older one, and keeps its place in the queue."""
        with self._lock:
            self._counts[offer.source].dropped += offer.source in self._waiting
            self._waiting[offer.source] = offer
            self._on_offer.notify_all()

    def count_dropped(self, source: str, frames: int) -> None:
        with self._lock:
            self._counts[source].dropped += frames

    def withdraw(self, source: str) -> None:
        with self._lock:
            self._counts[source].dropped += self._waiting.pop(source, None) is not None

    def wait_until_taken(self, source: str) -> None:
        counts = self._counts[source]
        with self._lock:
            while source in self._waiting or counts.settled < counts.claimed:
                if self.closed.is_set():
                    return
                counts.on_settled.wait()

    def finish(self, source: str) -> None:
        with self._lock:
            self._unfinished.discard(source)
            self._on_offer.notify_all()

    def claim(self, stop: threading.Event | None) -> Offer | None:
        with self._lock:
            while not (self.closed.is_set() or self.finished or (stop and stop.is_set())):
                if self._waiting:
                    offer = self._waiting.pop(next(iter(self._waiting)))
                    counts = self._counts[offer.source]
                    offer.dropped, offer.ticket = counts.dropped, counts.claimed
                    counts.dropped, counts.claimed = 0, counts.claimed + 1
                    return offer
                self._on_offer.wait()
        return None

    def settle(self, offer: Offer, decoded: bool) -> int:
        """Returns its sequence number. These follow capture order and have no gaps."""
        counts = self._counts[offer.source]
        with self._lock:
            counts.on_settled.wait_for(lambda: counts.settled == offer.ticket)
            sequence = counts.taken
            counts.settled += 1
            counts.taken += decoded
            counts.dropped += 0 if decoded else offer.dropped
            counts.on_settled.notify_all()
            return sequence

    def wake(self) -> None:
        with self._lock:
            self._on_offer.notify_all()
            for counts in self._counts.values():
                counts.on_settled.notify_all()

    def close(self) -> None:
        self.closed.set()
        self.wake()
