"""Video files: stream time, looping, resuming, and ends that were cut off."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain, islice

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from agent.config.sources import Source
from agent.config.urls import Url
from agent.errors import SourceError
from agent.vision.sources.inputs.time_stamps import mend_first, without_strays
from agent.vision.sources.pixels.ffmpeg import Decoder, Feed, Packet, explained, open_video
from agent.vision.sources.raw_frame import Damage, Position, RawFrame, RawFrames

DEFAULT_RATE = 25.0
SEEK_MARGIN = 30.0  # seconds; some formats seek to a place after the key frame that is needed
SAME_TIME = 1e-4
_ADVICE: dict[type[Exception], str] = dict.fromkeys(
    (ValueError, EOFError),
    "it is not a video, or was cut off before it was finished",
)


def measure(source: Source) -> tuple[int, float]:
    """The number of frames that the file declares (or 0), and their rate."""
    with _opened(source) as video:
        return video.stream.frames or round(video.declared_length / video.step), 1 / video.step


def measure_length(source: Source, fetch: Callable[[], Feed] | None = None) -> float:
    """Return the length in seconds. It reads the whole file, as the header may be wrong."""
    with _opened(source, fetch) as video:
        return video.scan_length()


def read_video_file(
    source: Source, last: Position | None, fetch: Callable[[], Feed] | None = None
) -> RawFrames:
    """`fetch` gives a file that is on a server, from its start."""
    loop_start, after, skipped = 0.0, last.time if last else None, 0
    if source.loop and after is not None:
        length = measure_length(source, fetch)
        loop_start = (after + SAME_TIME) // length * length
        after -= loop_start
    while True:
        with _opened(source, fetch) as video:
            video.skipped = skipped
            given = yield from video.raw_frames(loop_start, after)
        if not given and after is None:
            raise SourceError(f"{video.what} holds no frame that can be decoded")
        if not source.loop:
            return
        loop_start, after, skipped = loop_start + video.length, None, video.skipped


@contextmanager
def _opened(source: Source, fetch: Callable[[], Feed] | None = None) -> Iterator["VideoFile"]:
    feed = fetch() if fetch else None
    what = str(Url.parse(source.url)) if feed else source.url
    with feed.checked() if feed else nullcontext(), explained(what, _ADVICE):
        video = feed.open(what, {}) if feed else open_video(f"file:{what}", what, None, {})
        with video.container:
            yield VideoFile(*video, source, what)


class VideoFile:
    def __init__(
        self, container: InputContainer, stream: VideoStream, source: Source, what: str
    ) -> None:
        self._container, self.stream, self._source, self.what = container, stream, source, what
        avi = container.format.name == "avi"
        # A bare stream stores no times, and an AVI none for frames that are shown out of order.
        reordered = stream.codec_context.has_b_frames
        self._timed = stream.start_time is not None and not (avi and reordered)
        rate = (self._timed and stream.average_rate) or stream.guessed_rate
        self.step = 1 / float(rate or DEFAULT_RATE)
        self._tick = float(stream.time_base or 1 / av.time_base)
        self._step_ticks = max(1, round(self.step / self._tick))
        ticks = (avi and stream.frames) or stream.duration  # a cut AVI's duration is a guess
        self.declared_length = (
            ticks * self._tick if ticks else (container.duration or 0) / av.time_base
        )
        self.skipped = 0  # frames left undecoded since the last one given
        self.length = self.step  # as far as it has been read
        self._cut_off = False
        self._first_packets = list(islice(self._demux(), 3))
        mended = mend_first(self._first_packets, self._step_ticks)
        self._start = (stream.start_time or 0) if mended is None else mended

    def scan_length(self) -> float:
        for _ in self._packets():
            pass
        return self.length

    def raw_frames(
        self, offset: float, after: float | None
    ) -> Generator[RawFrame | Damage, None, bool]:
        """One pass, leaving out frames up to the time `after`. Returns whether it gave any."""
        previous, shift, given = -math.inf, 0.0, False
        for raw in self._decode(self._packets() if after is None else self._packets_from(after)):
            if isinstance(raw, RawFrame):
                time = previous + self.step if raw.time is None else raw.time + shift
                if time < previous:  # files that were joined end to end
                    shift += previous + self.step - time
                    time = previous + self.step
                previous = time = max(time, 0)
                self.length = max(self.length, time + self.step if shift else 0)
                if after is not None and time <= after + SAME_TIME:
                    continue
                raw.time, given = time + offset, True
            yield raw
        if given and self._is_cut_off():
            yield Damage(f"{self.what} is cut off after {self.length:.1f} s")
        return given

    def _decode(self, packets: Iterator[Packet]) -> Iterator[RawFrame | Damage]:
        decoder = Decoder(self.stream, self._source, self.what)
        for packet in chain(packets, [None]):
            if not decoder.standalone:
                for frame in decoder.decode(packet):
                    if isinstance(frame, av.VideoFrame):
                        yield RawFrame(partial(decoder.picture, frame), self._seconds(frame.pts))
                    elif not self._cut_off:  # which is reported as that
                        yield frame
            elif packet is not None and packet.is_keyframe:
                content = partial(decoder.decode_alone, packet)
                yield RawFrame(content, self._seconds(packet.pts), skipped=self.skipped)
                self.skipped = 0
            else:
                self.skipped += packet is not None

    def _packets(self) -> Iterator[Packet]:
        """The packets, with `length` following them even in a bare stream that has no times."""
        packets: Iterator[Packet] = chain(self._first_packets, self._demux())
        if self._timed:
            packets = without_strays(packets, self._step_ticks)
        for count, packet in enumerate(packets):
            time = self._seconds(packet.dts if packet.pts is None else packet.pts)
            shown = (packet.duration or 0) * self._tick or self.step
            self.length = max(
                self.length, (count + 1) * self.step if time is None else time + shown
            )
            yield packet

    def _demux(self) -> Iterator[Packet]:
        try:
            for packet in self._container.demux(self.stream):
                if packet.size:
                    self._cut_off = packet.is_corrupt
                    yield packet
        except av.InvalidDataError:
            self._cut_off = True

    def _packets_from(self, time: float) -> Iterator[Packet]:
        """Yield the packets from the last key frame that is not after `time`."""
        if time > SEEK_MARGIN and self._timed:
            with suppress(av.FFmpegError):
                target = self._start + int((time - SEEK_MARGIN) / self._tick)
                self._container.seek(target, stream=self.stream)
                self._first_packets.clear()
        packets = self._packets()
        group: list[Packet] = []
        for packet in packets:
            at = self._seconds(packet.pts)
            if at is None or at > time + SAME_TIME:
                return chain(group, [packet], packets)
            if packet.is_keyframe:
                group.clear()
            group.append(packet)
        return iter(group)

    def _seconds(self, stamp: int | None) -> float | None:
        return None if stamp is None or not self._timed else (stamp - self._start) * self._tick

    def _is_cut_off(self) -> bool:
        # The container's length is that of its longest stream, which may be the sound.
        trusted = self.stream.duration or len(self._container.streams) == 1
        missing = self.declared_length - self.length if trusted else 0
        return self._cut_off or missing > max(0.5, 3 * self.step)
