"""Where reader threads leave frames and model threads take them."""

import threading
import time
from collections.abc import Callable, Container, Mapping
from functools import partial
from types import MappingProxyType

from agent.config.sources import Source
from agent.protocol.ipc import SourceState
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.frame_queue import FrameQueue, Place
from agent.vision.sources.frames import Frame
from agent.vision.sources.raw_frame import Position
from agent.vision.sources.reader import Reader, Tap
from agent.vision.sources.view.memory import ViewMemory

RELEASE_SECONDS = 2  # for a stopped reader to let go of a camera that takes only one
TEARDOWN_SECONDS = 0.5  # for all RTSP sessions to end; the supervisor gives a worker one second


class SourceManager:
    """Reads every source on a thread of its own, from now until `stop` or `close`.

    `on_state` is called from several threads, for one source at a time, and only on a change.
    `resume` holds the index and time of the last frame that an earlier worker handled. Without
    `retry`, a failure ends its source. Without `views`, no source's view is checked.
    """

    def __init__(
        self,
        sources: Mapping[str, Source],
        on_state: Callable[[str, SourceState], None],
        *,
        resume: Mapping[str, tuple[int, float]] = MappingProxyType({}),
        retry: bool = True,
        certificates: Certificates | None = None,
        views: ViewMemory | None = None,
    ) -> None:
        self._queue = FrameQueue()
        self._on_state, self._retry = on_state, retry
        self._certificates = certificates or Certificates()
        self._views = views
        self._readers: dict[str, Reader] = {}
        self._threads: dict[str, threading.Thread] = {}  # the latest, by URL
        for name, source in sources.items():
            self.start(name, source, Position(*resume[name]) if name in resume else None)

    def start(self, name: str, source: Source, last: Position | None) -> None:
        place, on_state = Place(self._queue), partial(self._on_state, name)
        earlier = None
        if source.url not in (reader.source.url for reader in self._readers.values()):
            earlier = self._threads.get(source.url)
        reader = Reader(
            name, source, place, on_state, last, self._retry, self._certificates, self._views
        )
        self._readers[name] = reader

        def read() -> None:
            if earlier:
                earlier.join(RELEASE_SECONDS)
            reader.run()

        thread = threading.Thread(target=read, name=f"source {name}", daemon=True)
        self._threads = {url: each for url, each in self._threads.items() if each.is_alive()}
        self._threads[source.url] = thread
        thread.start()

    def change(self, name: str, source: Source) -> None:
        """Take settings that capture like the present ones."""
        self._readers[name].source = source

    def stop(self, name: str) -> Position | None:
        """Call it while nobody is in `take`. Returns how far the source had got."""
        last = self._readers[name].stop()
        del self._readers[name]
        return last

    def take(
        self, stop: threading.Event | None = None, sources: Container[str] | None = None
    ) -> Frame | None:
        """Wait for a frame. None means `stop` is set (call `wake`), all is finished, or closed."""
        while offer := self._queue.claim(stop, self._readers if sources is None else sources):
            if frame := self._readers[offer.source].decode_offer(offer):
                return frame
        return None

    def taken(self, source: str) -> int:
        """How many of its frames have been taken: the `sequence` of the next one."""
        return self._readers[source].place.taken

    def set_quiet(self, source: str, is_quiet: bool) -> None:
        """Say whether the motion gate is likely to skip its next frame."""
        self._readers[source].place.is_quiet = is_quiet

    def tap(self, source: str, tap: Tap | None) -> None:
        """Show `tap` every frame that the source gives, whether or not a model takes it."""
        if reader := self._readers.get(source):
            reader.tap = tap

    def wake(self) -> None:
        """Have every waiting `take` look at its `stop`."""
        self._queue.wake()

    def close(self) -> None:
        """Each reader lets go of its source when its current read is over.

        RTSP readers are briefly waited for, since a camera keeps a session that was not ended.
        """
        readers, deadline = list(self._readers.values()), time.monotonic() + TEARDOWN_SECONDS
        for reader in readers:
            reader.stop()
        for source in (reader.source for reader in readers):
            if source.scheme in ("rtsp", "rtsps") and (thread := self._threads.get(source.url)):
                thread.join(max(0, deadline - time.monotonic()))

    @property
    def finished(self) -> bool:
        """Every source has ended, and its last frame has been taken."""
        return self._queue.finished
