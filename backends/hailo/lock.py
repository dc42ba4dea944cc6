"""A lock that frames share, and that every other call to the chip holds alone.

On a Hailo-10H such a call keeps the GIL while it waits for a reply. The one thread that delivers
replies needs the GIL for each finished frame, so with a frame in flight both wait for 45 s.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """A waiting exclusive holder goes first, or overlapping frames would never let it in."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharers = 0
        self._claimed = False

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._claimed)
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()

    @contextmanager
    def exclusive(self, timeout: float | None = None) -> Iterator[None]:
        """Raise TimeoutError if those who share it take longer than `timeout` to let go."""
        with self._changed:
            self._changed.wait_for(lambda: not self._claimed)
            self._claimed = True
        try:
            with self._changed:
                if not self._changed.wait_for(lambda: not self._sharers, timeout):
                    raise TimeoutError
            yield
        finally:
            with self._changed:
                self._claimed = False
                self._changed.notify_all()
