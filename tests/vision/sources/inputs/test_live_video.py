"""Video that cannot be decoded for a while says so."""

import time
from itertools import pairwise
from types import SimpleNamespace

import av

from agent.config.sources import Source
from agent.vision.sources.inputs import live_video
from agent.vision.sources.pixels.ffmpeg import Decoder
from agent.vision.sources.raw_frame import Damage
from tests.support.cameras import numbered, write_video


def test_h265_that_has_lost_a_frame_is_never_silent_for_long(tmp_path):
    options = {"x265-params": "keyint=12:scenecut=0:log-level=none", "tune": "zerolatency"}
    pictures = [numbered(number) for number in range(14)]
    file = write_video(tmp_path / "a.mp4", pictures, codec="libx265", preset="ultrafast", **options)
    source, start, second = Source(url="rtsp://127.0.0.1/"), time.monotonic(), 0

    def arrivals(film):
        nonlocal second
        for second, packet in enumerate(film.demux(video=0)):
            if packet.size and second != 3:
                yield live_video.Arrival(packet, start + second, 0)

    with av.open(file) as film:
        packets, decoder = arrivals(film), Decoder(film.streams.video[0], source, "cam")
        backlog = SimpleNamespace(next=lambda _: next(packets, None))
        given = [(second, raw) for raw in live_video._decode(backlog, decoder, source, 5)]
    assert max(b[0] - a[0] for a, b in pairwise(given)) <= 3
    assert any(isinstance(raw, Damage) for _, raw in given)
    assert not isinstance(given[-1][1], Damage)
