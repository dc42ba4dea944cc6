"""Where reader threads leave frames and model threads take them."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

from agent.config.sources import Source
from agent.ipc import SourceState
from agent.vision.sources.frame_queue import FrameQueue
from agent.vision.sources.frames import Frame
from agent.vision.sources.raw_frame import Position
from agent.vision.sources.reader import Reader


class SourceManager:
    """Reads every source on a thread of its own, from now until `close`.

    `on_state` is called from several threads, for one source at a time, and only on a change.
    `resume` holds the index and time of the last frame that an earlier worker handled. Without
    `retry`, a failure ends its source.
    """

    def __init__(
        self,
        sources: Mapping[str, Source],
        on_state: Callable[[str, SourceState], None],
        *,
        resume: Mapping[str, tuple[int, float]] = MappingProxyType({}),
        retry: bool = True,
    ) -> None:
        self._queue = FrameQueue(sources)
        self._readers = {}
        for name, source in sources.items():
            last = Position(*resume[name]) if name in resume else None
            reader = Reader(name, source, self._queue, partial(on_state, name), last, retry)
            self._readers[name] = reader
            threading.Thread(target=reader.run, name=f"source {name}", daemon=True).start()

    def take(self, stop: threading.Event | None = None) -> Frame | None:
        """Wait for a frame. None means `stop` is set (call `wake`), all is finished, or closed."""
        while offer := self._queue.claim(stop):
            if frame := self._readers[offer.source].decode_offer(offer):
                return frame
        return None

    def taken(self, source: str) -> int:
        """How many of its frames have been taken: the `sequence` of the next one."""
        return self._queue.taken(source)

    def wake(self) -> None:
        """Have every waiting `take` look at its `stop`."""
        self._queue.wake()

    def close(self) -> None:
        """Returns at once; each reader lets go of its source when its current read is over."""
        self._queue.close()

    @property
    def finished(self) -> bool:
        """Every source has ended, and its last frame has been taken."""
        return self._queue.finished
