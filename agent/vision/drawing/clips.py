"""Writing an audit's recording as a small MP4 that any browser plays."""

import io
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from av.video.stream import VideoStream

from agent.protocol.clips import MAX_BITS_PER_SECOND
from agent.vision.sources.frames import Picture
from backends.contract import Array

LONG_SIDE = 640  # pixels, as most models take
MAX_FPS = 10
TICK = Fraction(1, 1000)
# With no frames out of order, the clip can be cut from its recording without encoding it again.
ENCODING = {
    "preset": "veryfast",
    "tune": "zerolatency",
    "crf": "23",
    "maxrate": str(MAX_BITS_PER_SECOND),
    "bufsize": str(2 * MAX_BITS_PER_SECOND),
    "g": str(5 * MAX_FPS),
    "forced-idr": "1",
}


def shrink(picture: Picture) -> Array:
    width, height = picture.width * picture.pixel_aspect, picture.height
    scale = min(1, LONG_SIDE / max(width, height))
    rows, columns = (max(2, 2 * round(side * scale / 2)) for side in (height, width))
    picture.scale_into(small := np.empty((rows, columns, 3), np.uint8))
    return small


class ClipWriter:
    """The clip begins with the first frame from `start` on. All times are those of frames."""

    def __init__(self, start: float) -> None:
        self.start = start
        self.lead: float | None = None  # seconds of the recording that come before the clip
        self._file = io.BytesIO()
        self._container = av.open(self._file, "w", "mp4")
        self._stream: VideoStream = self._container.add_stream("libx264", MAX_FPS, ENCODING)
        self._first: float | None = None

    def add(self, pixels: Array, time: float) -> None:
        encoder = self._stream.codec_context
        if self._first is None:
            self._first = time
            encoder.height, encoder.width, _ = pixels.shape
            encoder.pix_fmt, encoder.thread_count, encoder.time_base = "yuv420p", 1, TICK
        frame = av.VideoFrame.from_ndarray(pixels, format="bgr24")
        frame.pts, frame.time_base = round((time - self._first) / TICK), TICK
        if self.lead is None and time >= self.start - TICK:
            self.start, self.lead = time, float(frame.pts * TICK)
            frame.pict_type = PictureType.I
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> bytes:
        if self._first is not None:
            self._container.mux(self._stream.encode())
        self._container.close()
        return self._file.getvalue()
