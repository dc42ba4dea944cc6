"""Opening and decoding video with PyAV, for files and streams alike."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import av
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from agent.config.sources import Source
from agent.errors import SourceError
from agent.system.logs import log
from agent.vision.sources.frames import Picture
from agent.vision.sources.pixels.yuv import as_picture
from agent.vision.sources.raw_frame import CHECK_LOGIN, MAX_PIXELS, Damage, LoginError, check_size

if TYPE_CHECKING:
    Packet = av.Packet[VideoStream]
else:
    Packet = av.Packet

ONE_THREAD_UP_TO = 2048 * 1152  # pixels. Each further thread holds frames back, and their memory.
MAX_THREADS = 4
MAX_ASPECT = 4  # of a pixel's sides; beyond this, the declaration is a mistake
LIMITS = {"max_pixels": str(MAX_PIXELS)}
_PYAV = tuple(map(int, av.__version__.split(".")[:2]))
# Before 17.1, any option for the streams crashes PyAV on a video that names them late, as FLV does.
PROBE_LIMITS = LIMITS if _PYAV >= (17, 1) else {}
# Before 19, PyAV refuses a video whose tags are not UTF-8, unless told otherwise.
ANY_TAGS: Any = {"metadata_errors": "ignore"} if _PYAV < (19,) else {}

av.logging.set_level(None)  # FFmpeg's own messages quote URLs


@contextmanager
def explained(what: str, advice: Mapping[type[Exception], str]) -> Iterator[None]:
    """Turn FFmpeg's errors, whose full text holds the URL, into ours."""
    try:
        yield
    except av.FFmpegError as error:
        known = (text for kind, text in advice.items() if isinstance(error, kind))
        if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
            raise LoginError(f"cannot read {what}: {CHECK_LOGIN}") from None
        raise SourceError(f"cannot read {what}: {next(known, error.strerror)}") from None


class Video(NamedTuple):
    container: InputContainer
    stream: VideoStream


def open_video(
    location: Any,
    what: str,
    timeout: float | None,
    options: Mapping[str, str],
    format: str | None = None,
) -> Video:
    container = av.open(
        location,
        "r",
        format,
        options=PROBE_LIMITS,
        container_options=dict(options),
        timeout=timeout,
        **ANY_TAGS,
    )
    try:
        stream = container.streams.best("video")
        if not isinstance(stream, VideoStream):
            raise SourceError(f"{what} holds no video")
        if not stream.codec_context:
            raise SourceError(f"{what} is in a video format that this FFmpeg cannot decode")
        check_size(what, stream.codec_context.width, stream.codec_context.height)
    except SourceError:
        container.close()
        raise
    return Video(container, stream)


class Feed:
    """Bytes that we fetch for FFmpeg, which may then open nothing itself, whatever they name.

    PyAV prints an exception from `read`, so a failure is held back, and FFmpeg sees an end.
    """

    def __init__(
        self, read: Callable[[int], bytes], seek: Callable[[int, int], int] | None = None
    ) -> None:
        self._read = read
        self._failure: SourceError | None = None
        if seek:  # PyAV looks for these
            self.seek, self.tell = seek, partial(seek, 0, os.SEEK_CUR)

    @classmethod
    def of(cls, chunks: Iterator[bytes]) -> "Feed":
        held = b""

        def read(size: int) -> bytes:
            nonlocal held
            held = held or next(chunks, b"")
            data, held = held[:size], held[size:]
            return data

        return cls(read)

    def open(self, what: str, options: Mapping[str, str]) -> Video:
        return open_video(self, what, None, {**options, "protocol_whitelist": "none"})

    def read(self, size: int) -> bytes:
        try:
            return b"" if self._failure else self._read(size)
        except SourceError as error:
            self._failure = error
            return b""

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Raises a failure that was held back, in place of whatever it led to."""
        try:
            yield
        except SourceError:
            if not self._failure:
                raise
        if self._failure:
            raise self._failure


class Decoder:
    """Outlives its container, since a frame may be decoded after its source has been closed."""

    def __init__(self, stream: VideoStream, source: Source, what: str) -> None:
        self.what = what
        self._damage = Damage(f"{what} has damaged video data")
        codec = stream.codec_context
        self._declared_aspect = stream.sample_aspect_ratio  # by the container
        self._intra_only = codec.codec.intra_only
        # Frames that stand alone can be left compressed until they are taken.
        self.standalone = source.keyframes_only or self._intra_only
        self._lock = threading.Lock()
        self._software = self._codec = codec
        codec.options = dict(LIMITS)
        codec.thread_count = 1
        if codec.width * codec.height > ONE_THREAD_UP_TO and not self.standalone:
            codec.thread_type = "AUTO"
            codec.thread_count = min(MAX_THREADS, os.cpu_count() or 1)
        if source.hwaccel and not self.standalone:
            try:
                self._codec = _accelerated(codec, source.hwaccel)
            except (av.FFmpegError, ValueError) as error:
                self._fall_back(error)

    def decode(self, packet: Packet | None) -> list[av.VideoFrame | Damage]:
        """The frames that are now complete, patched up if need be. No packet means the end."""
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError as error:
            if self._codec is self._software or isinstance(error, av.InvalidDataError):
                return [self._damage]
            self._fall_back(error)
            return self.decode(packet)
        return [self._damage, *frames] if any(f.is_corrupt for f in frames) else [*frames]

    def decode_alone(self, packet: Packet) -> Picture:
        with self._lock:
            decoded = self.decode(packet)
            if not self._intra_only:  # it may be held back, for frames to be shown before it
                decoded += self.decode(None)
                self._codec.flush_buffers()
        for frame in decoded:
            if isinstance(frame, av.VideoFrame):
                return self.picture(frame)
        raise SourceError(self._damage.message)

    def picture(self, frame: av.VideoFrame) -> Picture:
        aspect = float(self._declared_aspect or self._codec.sample_aspect_ratio or 1)
        return as_picture(frame, aspect if 1 / MAX_ASPECT <= aspect <= MAX_ASPECT else 1)

    def _fall_back(self, error: Exception) -> None:
        log.warning("hwaccel is not usable; decoding on the CPU", reason=str(error))
        self._codec = self._software


def _accelerated(software: VideoCodecContext, name: str) -> VideoCodecContext:
    """`name` is a family of decoders (v4l2m2m, rkmpp, cuvid), or a device type (vaapi, drm)."""
    from av.codec.hwaccel import HWAccel, hwdevices_available

    if (decoder := f"{software.name}_{name}") in av.codecs_available:
        codec = av.CodecContext.create(decoder, "r")
    elif name in hwdevices_available():
        codec = av.CodecContext.create(software.name, "r", HWAccel(name))
        if not codec.is_hwaccel:
            raise ValueError(f"{name} cannot decode {software.name}")
    else:
        prefix = f"{software.name}_"
        families = [c.removeprefix(prefix) for c in av.codecs_available if c.startswith(prefix)]
        known = ", ".join(sorted({*families, *hwdevices_available()})) or "none"
        raise ValueError(f"this FFmpeg has no `{name}` for {software.name}; it has: {known}")
    assert isinstance(codec, VideoCodecContext)
    codec.extradata = software.extradata
    codec.width, codec.height = software.width, software.height
    codec.options = dict(LIMITS)
    codec.thread_count = 1
    codec.open()
    return codec
