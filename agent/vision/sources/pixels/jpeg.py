"""JPEG frames from cameras: finding them in a stream of bytes, and decoding them on demand."""

import re
import threading
from functools import partial

import av

from agent.errors import SourceError
from agent.vision.sources.frames import Picture
from agent.vision.sources.pixels.ffmpeg import LIMITS
from agent.vision.sources.pixels.yuv import as_picture
from agent.vision.sources.raw_frame import RawFrame, check_size, declared_size

_START = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # other pairs belong to the compressed data
_START_OF_IMAGE, _END_OF_IMAGE = 0xD8, 0xD9


class JpegSplitter:
    """Goes by the JPEG markers alone, since cameras get multipart boundaries and lengths wrong."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._at = 0  # how far the picture at the buffer's start has been read; 0 if there is none

    @property
    def held(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> list[bytes]:
        """The pictures that `data` completes."""
        buffer, pictures = self._buffer, []
        buffer += data
        while self._at or self._find_start():
            found = _MARKER.search(buffer, self._at)
            if not found:
                self._at = max(self._at, len(buffer) - 1)
                break
            start, end = found.span()
            if buffer[start + 1] == _END_OF_IMAGE:
                pictures.append(bytes(buffer[:end]))
                self._drop(end)
            elif buffer[start + 1] == _START_OF_IMAGE:  # the one before was cut off
                self._drop(start)
            elif end + 2 <= len(buffer):  # skip the segment, and any thumbnail in it
                self._at = end + int.from_bytes(buffer[end : end + 2], "big")
            else:
                self._at = start
                break
        return pictures

    def _find_start(self) -> bool:
        start = self._buffer.find(_START)
        self._drop(start if start >= 0 else max(0, len(self._buffer) - 2))
        self._at = 2 if start >= 0 else 0
        return start >= 0

    def _drop(self, count: int) -> None:
        del self._buffer[:count]
        self._at = 0


class JpegDecoder:
    """FFmpeg's: it leaves colour for after scaling, and does not print each quirk of a camera."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._lock = threading.Lock()
        self._codec = av.CodecContext.create("mjpeg", "r")
        self._codec.options = dict(LIMITS)
        self._codec.thread_count = 1

    def raw_frame(self, data: bytes) -> RawFrame:
        return RawFrame(partial(self._decode, data))

    def _decode(self, data: bytes) -> Picture:
        check_size(f"the picture from {self._what}", *declared_size(data))
        padded = data + b"\0"  # an empty packet would end the stream
        packet = av.Packet(len(padded))  # FFmpeg reads a little past the end, so let it allocate
        packet.update(padded)
        try:
            with self._lock:
                (frame,) = self._codec.decode(packet)
        except (av.FFmpegError, ValueError):
            raise SourceError(f"{self._what} sent a damaged picture") from None
        return as_picture(frame)
