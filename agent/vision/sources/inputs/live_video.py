"""Live video of any protocol: decoding it without ever falling behind the camera."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple, cast

import av

from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.sources.inputs.playout import Playout, Timing
from agent.vision.sources.pixels.ffmpeg import Decoder, Feed, Packet, Video, explained
from agent.vision.sources.raw_frame import Damage, RawFrame, RawFrames

MAX_LAG = 0.5  # seconds for which a packet that is due may wait to be decoded
MAX_PACKETS = 512
CLOSE_SECONDS = 1.0  # to wait for the connection to be closed
NO_PICTURE_AFTER = 2.0  # seconds of video that gives no picture, before that is a problem
LONGEST_KEY_INTERVAL = 60.0  # seconds; "smart" codecs send key frames this rarely
MAX_STEP = 2.0  # seconds between two packets' times; more is a jump in the camera's clock
NO_PROBING = {"probesize": "32", "fpsprobesize": "0"}  # the decoder learns the rest, and sooner
_BRIEF_PROBING = {"analyzeduration": "500000", "fpsprobesize": "0"}
_NO_PICTURE = (
    "gives no picture until its next key frame, as frames were lost; "
    "check the link and the board's load, and have the camera send a key frame every second or two"
)
_ADVICE: dict[type[Exception], str] = {av.FFmpegError: "what it sends is not a video stream"}


def silence(source: Source) -> str:
    return f"no answer for {source.timeout:g} s"


def read_chunks(
    source: Source, what: str, chunks: Iterator[bytes], resources: ExitStack, burst: float = 0
) -> RawFrames:
    """Video whose bytes we receive ourselves. `burst` is as for `read_live`."""
    feed = Feed.of(chunks)
    with feed.checked():
        with explained(what, _ADVICE):
            video = feed.open(what, _BRIEF_PROBING)
        yield from read_live(source, what, video, resources, burst)


def read_live(
    source: Source, what: str, video: Video, resources: ExitStack, burst: float = 0
) -> RawFrames:
    """Takes over `resources`, and closes them after the video.

    Video that arrives `burst` seconds at a time is played out at its own pace.
    """
    resources.enter_context(video.container)
    decoder, backlog = Decoder(video.stream, source, what), Backlog()
    packets = cast("Generator[Packet, None, None]", video.container.demux(video.stream))
    # Until it is closed, a read that timed out also stops FFmpeg from sending RTSP's TEARDOWN.
    resources.enter_context(closing(packets))
    arguments = _paced(packets) if burst else packets, resources.pop_all()
    filling = threading.Thread(target=backlog.fill, args=arguments, daemon=True)
    filling.start()
    try:
        yield from _decode(backlog, decoder, source, source.timeout + 2 * burst)
    finally:
        backlog.abandon()
        filling.join(CLOSE_SECONDS)  # A camera may refuse a new session until this one has ended.
    cause = "the stream ended" if backlog.ended else silence(source)
    raise SourceError(f"cannot read {what}: {cause}")


def _paced(packets: Iterator[Packet]) -> Iterator[Packet]:
    due, previous = time.monotonic(), None
    for packet in packets:
        if (stamp := _stamp(packet)) is not None:
            now = time.monotonic()
            step = 0 if previous is None else stamp - previous
            due = max(due + (step if 0 < step <= MAX_STEP else 0), now - MAX_LAG)
            previous = stamp
            time.sleep(max(0, due - now))
        yield packet


def _stamp(packet: Packet) -> float | None:
    return None if packet.dts is None else float(packet.dts * (packet.time_base or 0))


def _decode(backlog: "Backlog", decoder: Decoder, source: Source, timeout: float) -> RawFrames:
    skipped = lost = 0
    started = in_step = False  # in step: no packet was missed since a key frame
    last_picture = time.monotonic()
    while arrival := backlog.next(timeout):
        packet, captured, missed = arrival
        in_step = packet.is_keyframe or (in_step and not missed)
        lost += missed
        raw_frames: list[RawFrame | Damage] = []
        if source.keyframes_only and not packet.is_keyframe:
            skipped += 1
        elif decoder.standalone:
            raw_frames = [RawFrame(partial(decoder.decode_alone, packet))]
        elif in_step:
            raw_frames = [
                RawFrame(partial(decoder.picture, frame), key=bool(frame.key_frame))
                if isinstance(frame, av.VideoFrame)
                else frame
                for frame in decoder.decode(packet)
            ]
        else:
            lost += started
        for raw in raw_frames:
            if isinstance(raw, RawFrame):
                raw.captured, raw.skipped, raw.lost = captured, skipped * started, lost
                skipped, lost, started, last_picture = 0, 0, True, captured
            yield raw
        if captured - last_picture > max(timeout, LONGEST_KEY_INTERVAL):
            raise SourceError(f"{decoder.what} sends video, but no frame that can be decoded")
        if captured - last_picture > NO_PICTURE_AFTER and not source.keyframes_only:
            yield Damage(f"{decoder.what} {_NO_PICTURE}", no_picture=True)


class Arrival(NamedTuple):
    packet: Packet
    captured: float
    missed: int  # packets thrown away just before this one


class Backlog:
    """Empties the socket on a thread of its own, and throws away what has waited too long.

    Otherwise a board that decodes more slowly than the camera sends would fall ever further
    behind, and could not tell: cameras' time stamps are not to be trusted.
    """

    def __init__(self) -> None:
        self._packets: deque[tuple[Packet, Timing]] = deque()
        self._playout = Playout()
        self._missed = 0
        self._changed = threading.Condition()
        self._over = False
        self.ended = False  # The camera has ended the stream.

    def fill(self, packets: Iterator[Packet], resources: ExitStack) -> None:
        """Owns the container and its connection, which no other thread may close during a read."""
        try:
            for packet in packets:
                if self._over:
                    return
                if packet.size:
                    self._add(packet, time.monotonic())
            self.ended = True
        except av.FFmpegError as error:
            self.ended = not isinstance(error, av.ExitError | TimeoutError)
        finally:
            self.abandon()
            resources.close()

    def next(self, timeout: float) -> Arrival | None:
        """Wait until a packet is due. Returns None after `timeout` without one, or at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._packets or self._over, timeout)
            if not self._packets:
                return None
            (packet, timing), missed, self._missed = self._packets.popleft(), self._missed, 0
        if (early := timing.due - time.monotonic()) > 0:  # Even a sleep of 0 switches threads.
            time.sleep(early)
        return Arrival(packet, timing.captured, missed)

    def abandon(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify()

    def _add(self, packet: Packet, now: float) -> None:
        with self._changed:
            self._packets.append((packet, self._playout.schedule(now, _stamp(packet))))
            if now - self._packets[0][1].due > MAX_LAG or len(self._packets) > MAX_PACKETS:
                self._discard()
                while self._packets and not self._packets[0][0].is_keyframe:
                    self._discard()
            self._changed.notify()

    def _discard(self) -> None:
        self._packets.popleft()
        self._missed += 1
