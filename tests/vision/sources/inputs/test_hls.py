"""HLS plays from a recording or live, and nothing in a stream opens anything but HTTP."""

import socket
import subprocess
import time

import pytest

from agent.vision.sources import reader
from agent.vision.sources.inputs import hls
from tests.support.cameras import HttpCamera, number_of
from tests.support.needs import need_program


def serve_hls(camera, clip, folder, **options):
    """The clip as three segments of a second. Returns the playlist's text."""
    command = [need_program("ffmpeg"), "-v", "error", "-i", clip, "-c", "copy", "-hls_time", "1"]
    command += [word for key, value in options.items() for word in (f"-{key}", value)]
    subprocess.run([*command, folder / "a.m3u8"], check=True)
    for file in folder.iterdir():
        camera.pages[f"/hls/{file.name}"] = 200, {}, file.read_bytes()
    return (folder / "a.m3u8").read_text()


def live(*numbers, end=""):
    lines = "".join(f"#EXTINF:1,\na{number}.ts\n" for number in numbers)
    text = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{numbers[0]}\n{lines}{end}"
    return 200, {}, text.encode()


@pytest.mark.parametrize(
    "options", [{}, {"hls_segment_type": "fmp4"}, {"hls_flags": "single_file"}], ids=str
)
def test_a_recording_gives_every_frame_of_its_largest_variant(watch, clip, tmp_path, options):
    variants = (
        "\ufeff#EXTM3U\r\n#EXT-X-STREAM-INF:RESOLUTION=96x48\r\nsmall.m3u8\r\n"
        '#EXT-X-STREAM-INF:CODECS="a,b",RESOLUTION=192x96\r\nhls/a.m3u8\r\n'
    )
    with HttpCamera(("admin", "pw"), "SHA-256").start() as camera:
        serve_hls(camera, clip, tmp_path, **options)
        camera.pages["/all"] = 200, {"Content-Type": "text/plain"}, variants.encode()
        watched = watch(camera.url("/all"), pace=False, retry=False)
        assert [number_of(frame.picture) for frame in watched.drain()] == list(range(30))
    assert watched.history() == ["up", "ended"]


@pytest.mark.slow
def test_a_live_stream_is_played_out_evenly_and_tried_again_once_it_ends(
    watch, web, clip, tmp_path, monkeypatch
):
    monkeypatch.setattr(reader, "FIRST_RETRY", 0.02)
    monkeypatch.setattr(hls, "LIVE_SEGMENTS", 1)
    serve_hls(web, clip, tmp_path)
    web.pages["/hls/live"] = live(0, 1)
    watched = watch(web.url("/hls/live")).keep_taking()
    watched.wait_frames()
    began, web.pages["/hls/live"] = time.monotonic(), live(1, 2, end="#EXT-X-ENDLIST")
    assert "the stream ended" in watched.wait_down()
    assert time.monotonic() - began > 1
    assert {number_of(frame.picture) - frame.index for frame in watched.frames} == {10}
    assert number_of(watched.frames[-1].picture) > 25
    web.pages["/hls/live"] = live(0)
    watched.wait_state("up")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ('#EXT-X-KEY:METHOD=AES-128,URI="k"\na.ts', "encrypted, which is not supported"),
        ("#EXT-X-MEDIA-SEQUENCE:x\na.ts", "playlist is damaged"),
        ("gone.ts", "no stream at that path"),
        ("", "gets no new segments"),
    ],
)
def test_a_playlist_that_cannot_be_played_says_why(watch, web, lines, reason, monkeypatch, capfd):
    monkeypatch.setattr(hls, "STALE_AFTER", 0)
    web.pages["/a"] = 200, {}, f"#EXTM3U\n{lines}\n".encode()
    assert reason in watch(web.url("/a"), timeout=0.5, retry=False).wait_down()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("length", [{}, {"Content-Length": None, "Connection": "close"}], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{clip}\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\ntcp://127.0.0.1:{port}/a.m3u8\n",
        "ffconcat version 1.0\nfile {clip.name}\n",
        "v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n",
    ],
    ids=["file", "tcp", "concat", "sdp"],
)
def test_what_a_stream_names_is_not_opened(watch, web, clip, text, length, monkeypatch):
    monkeypatch.chdir(clip.parent)
    with socket.create_server(("127.0.0.1", 0)) as other:
        body = text.format(clip=clip, port=other.getsockname()[1]).encode()
        web.pages["/a"] = 200, {"Content-Type": "video/mp4", **length}, body
        watched = watch(web.url("/a"), retry=False)
        assert watched.drain() == []
        assert "is not a" in watched.wait_down()
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
