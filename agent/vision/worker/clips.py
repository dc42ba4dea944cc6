"""Recording a clip for an audit, from the frames that a source gives, whatever its model takes."""

import contextlib
import queue
import threading
from collections.abc import Callable

from agent.config.sources import Source
from agent.errors import SourceError
from agent.protocol import ipc
from agent.protocol.clips import MARGIN
from agent.vision.drawing.clips import MAX_FPS, ClipWriter, shrink
from agent.vision.sources.privacy import as_seen
from agent.vision.sources.raw_frame import RawFrame
from agent.vision.sources.reader import RateLimit
from backends.contract import Array

WAITING_FRAMES = 10
MAX_DROPPED = 0.2  # A person can still count a clip that lacks this share of its frames.


class ClipRecorder:
    """It encodes on a thread of its own, so that the count under audit loses no frames to it."""

    def __init__(self, request: ipc.RecordClip, send: Callable[[ipc.Report], None]) -> None:
        self._request, self._send = request, send
        self._limit = RateLimit(MAX_FPS, None)
        self._frames: queue.Queue[tuple[Array, float]] = queue.Queue(WAITING_FRAMES)
        self._offered = self._dropped = 0
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="clip", daemon=True).start()

    def offer(self, raw: RawFrame, time: float, source: Source) -> None:
        """Runs on the source's thread."""
        if self._stopped.is_set() or not self._limit.admits(time, jitter=0.25):
            return
        self._offered += 1
        try:
            self._frames.put_nowait((shrink(as_seen(raw.decode(), source)), time))
        except (SourceError, queue.Full):
            self._dropped += 1

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        try:
            self._send(self._record())
        except Exception as error:  # An audit is not worth a restart.
            self._send(ipc.Clip(failure=f"cannot encode H.264: {error}", id=self._request.id))
        finally:
            self.stop()

    def _record(self) -> ipc.Clip:
        writer = None
        while not self._stopped.is_set():
            with contextlib.suppress(queue.Empty):
                pixels, time = self._frames.get(timeout=1)
                writer = writer or ClipWriter(time + MARGIN)
                writer.add(pixels, time)
                if time >= writer.start + self._request.seconds + MARGIN:
                    break
        video = writer.finish() if writer else b""
        if self._stopped.is_set() or not writer or writer.lead is None:
            return ipc.Clip(failure="it was stopped", id=self._request.id)
        if self._dropped > MAX_DROPPED * self._offered:
            failure = f"{self._dropped} of its {self._offered} frames could not be encoded in time"
            return ipc.Clip(failure=failure, id=self._request.id)
        return ipc.Clip(video, writer.start, writer.lead, id=self._request.id)
