"""Live video through FFmpeg: RTSP, and endless video over HTTP."""

import threading
import time
from collections import deque
from functools import partial
from typing import NamedTuple

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.pixels.ffmpeg import Decoder, Packet, explained, open_video
from agent.vision.sources.pixels.yuv import as_picture
from agent.vision.sources.raw_frame import CHECK_LOGIN, CHECK_PATH, Damage, RawFrame, RawFrames

MAX_LAG = 0.5  # seconds for which a packet may wait to be decoded
MAX_PACKETS = 256
LONGEST_KEY_INTERVAL = 60.0  # seconds; "smart" codecs send key frames this rarely
_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, and smears the picture until a key frame
    "allowed_media_types": "video",
    "probesize": "32",  # the decoder learns the rest; probing would take seconds
    "fpsprobesize": "0",
}


def read_stream(source: Source, address: Url) -> RawFrames:
    what = str(address)
    silent = f"no answer for {source.timeout:g} s"
    advice: dict[type[Exception], str] = {
        av.error.HTTPUnauthorizedError: CHECK_LOGIN,
        av.error.HTTPForbiddenError: CHECK_LOGIN,
        av.error.HTTPNotFoundError: CHECK_PATH,
        av.InvalidDataError: "its answer is not a video stream; check the port and the path",
        av.ExitError: silent,
        TimeoutError: silent,
    }
    options = {**_OPTIONS, "timeout": str(min(round(source.timeout * 1e6), 2**31 - 1))}
    with explained(what, advice):
        container, stream = open_video(address.with_login(), what, source.timeout, options)
        decoder = Decoder(stream, source, what)
    backlog = Backlog()
    threading.Thread(target=backlog.fill, args=(container, stream), daemon=True).start()
    try:
        yield from _decode(backlog, decoder, source)
    finally:
        backlog.abandon()
    raise SourceError(f"cannot read {what}: {'the stream ended' if backlog.ended else silent}")


def _decode(backlog: "Backlog", decoder: Decoder, source: Source) -> RawFrames:
    skipped = lost = 0
    started = in_step = False  # in step: no packet was missed since a key frame
    last_picture = time.monotonic()
    while arrival := backlog.next(source.timeout):
        packet, arrived, missed = arrival
        in_step = packet.is_keyframe or (in_step and not missed)
        lost += missed
        raw_frames: list[RawFrame | Damage] = []
        if source.keyframes_only and not packet.is_keyframe:
            skipped += 1
        elif decoder.standalone:
            raw_frames = [RawFrame(partial(decoder.decode_alone, packet))]
        elif in_step:
            raw_frames = [
                RawFrame(partial(as_picture, frame), key=bool(frame.key_frame))
                if isinstance(frame, av.VideoFrame)
                else frame
                for frame in decoder.decode(packet)
            ]
        else:
            lost += started
        for raw in raw_frames:
            if isinstance(raw, RawFrame):
                raw.arrived, raw.skipped, raw.lost = arrived, skipped * started, lost
                skipped, lost, started, last_picture = 0, 0, True, arrived
            yield raw
        if arrived - last_picture > max(source.timeout, LONGEST_KEY_INTERVAL):
            raise SourceError(f"{decoder.what} sends video, but no frame that can be decoded")


class Arrival(NamedTuple):
    packet: Packet
    time: float
    missed: int  # packets thrown away just before this one


class Backlog:
    """Empties the socket on a thread of its own, and throws away what has waited too long.

    Otherwise a board that decodes more slowly than the camera sends would fall ever further
    behind, and could not tell: cameras' time stamps are not to be trusted.
    """

    def __init__(self) -> None:
        self._packets: deque[tuple[Packet, float]] = deque()
        self._missed = 0
        self._changed = threading.Condition()
        self._over = False
        self.ended = False  # by the camera

    def fill(self, container: InputContainer, stream: VideoStream) -> None:
        """Owns the container, which no other thread may close during a read."""
        try:
            for packet in container.demux(stream):
                if self._over:
                    return
                if packet.size:
                    self._add(packet, time.monotonic())
            self.ended = True
        except av.FFmpegError as error:
            self.ended = not isinstance(error, av.ExitError | TimeoutError)
        finally:
            self.abandon()
            container.close()

    def next(self, timeout: float) -> Arrival | None:
        """None after `timeout`, or at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._packets or self._over, timeout)
            if not self._packets:
                return None
            missed, self._missed = self._missed, 0
            return Arrival(*self._packets.popleft(), missed)

    def abandon(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify()

    def _add(self, packet: Packet, now: float) -> None:
        with self._changed:
            self._packets.append((packet, now))
            if now - self._packets[0][1] > MAX_LAG or len(self._packets) > MAX_PACKETS:
                self._discard()
                while self._packets and not self._packets[0][0].is_keyframe:
                    self._discard()
            self._changed.notify()

    def _discard(self) -> None:
        self._packets.popleft()
        self._missed += 1
