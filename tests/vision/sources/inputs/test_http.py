"""HTTP cameras are told apart, logged in to and recovered, and their passwords stay secret."""

import time

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.vision.sources import reader
from agent.vision.sources.inputs import http_client as web_module
from agent.vision.sources.pixels import jpeg as jpegs
from tests.support.cameras import HttpCamera, number_of, numbered, scene, write_video
from tests.support.waiting import wait_for

PASSWORD = "s3cret@:/#%é"
KINDS = pytest.mark.parametrize("kind", ["mjpeg_url", "snapshot_url"])


def jpeg(number, *options):
    return cv2.imencode(".jpg", numbered(number), options)[1].tobytes()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(reader, "FIRST_RETRY", 0.02)


@KINDS
@pytest.mark.parametrize("auth", ["basic", "MD5", "SHA-256"])
def test_login(watch, kind, auth):
    with HttpCamera(("admin", PASSWORD), auth).start() as camera:
        frames = watch(getattr(camera, kind), max_fps=50, retry=False).take(3)
    assert [number_of(frame.picture) for frame in frames] == [frame.index + 1 for frame in frames]
    assert [header for _, header in camera.requests].count(None) == 1
    assert len(camera.connections) <= 2


@pytest.mark.parametrize(
    "challenge",
    ['Digest realm="a", nonce="b", algorithm=ROT13', 'Digest realm="a", nonce="b", qop="auth-int"'],
)
def test_a_digest_that_cannot_be_answered_is_not_called_a_wrong_password(watch, web, challenge):
    web.pages["/a"] = 401, {"WWW-Authenticate": challenge}, b""
    assert "MD5 or SHA-256" in watch(f"http://me:pw@127.0.0.1:{web.port}/a").wait_down()


def test_a_stale_nonce_or_a_dropped_idle_connection_is_no_failure(watch):
    with HttpCamera(("admin", PASSWORD), "MD5").start() as camera:
        watched = watch(camera.snapshot_url).keep_taking()
        watched.wait_frames()
        camera.nonce = "second"
        camera.hang_up()
        watched.wait_frames(2)
        assert watched.history() == ["up"]


def test_a_wrong_password_is_named_but_not_shown_and_its_file_is_read_again(watch, tmp_path):
    (tmp_path / "pw").write_text("hunter2\n")
    with HttpCamera(("admin", PASSWORD)).start() as camera:
        host = f"127.0.0.1:{camera.port}"
        watched = watch(f"http://admin@{host}/stream", password_file=tmp_path / "pw")
        assert watched.wait_down() == (
            f"cannot read http://{host}: the login was refused; "
            "check the user name and the password"
        )
        (tmp_path / "pw").write_text(PASSWORD, encoding="utf-8")
        watched.wait_state("up")


def test_a_password_follows_a_redirect_only_to_its_own_host(watch, web):
    with HttpCamera(("admin", PASSWORD)).start() as camera:
        camera.pages["/here"] = 302, {"Location": "/stream"}, b""
        camera.pages["/away"] = 302, {"Location": f"http://localhost:{web.port}/stream"}, b""
        assert watch(camera.url("/here"), retry=False).manager.take()
        assert watch(camera.url("/away"), retry=False).manager.take()
    assert web.requests == [("/stream", None)]


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ((404, {}, b""), "no stream at that path"),
        ((503, {}, b""), "it answers 503 Service Unavailable"),
        ((200, {"Content-Type": "text/html"}, b"<html>"), "it answers with a page"),
        ((200, {"Content-Type": "image/jpeg"}, jpeg(1)[:-99]), "before the end of a picture"),
        ((200, {"Content-Type": "image/jpeg"}, jpeg(1)[:-2] + bytes(300_000)), "limit of"),
        ((200, {"Content-Type": "video/mp4"}, b"not so"), "it is not a video"),
        ((302, {"Location": "/a?pwd=hunter2"}, b""), "redirects too many times"),
        ((302, {"Location": "file:///a.jpg"}, b""), "not an HTTP URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_answer_is_explained_without_the_path(watch, web, page, reason, monkeypatch):
    monkeypatch.setattr(web_module, "MAX_FRAME_BYTES", 100_000)
    web.pages["/a?pwd=hunter2"] = page
    message = watch(web.url("/a?pwd=hunter2")).wait_down()
    assert reason in message
    assert "hunter2" not in message


def test_other_pictures_and_video_files_are_recognised(watch, web, clip, tmp_path):
    png = cv2.imencode(".png", numbered(7))[1].tobytes()
    web.pages["/png"] = 200, {"Content-Type": "image/png"}, png
    web.pages["/untyped"] = 200, {"Content-Type": "text/plain"}, jpeg(7)
    for path in ("/png", "/untyped"):
        assert number_of(watch(web.url(path), retry=False).manager.take().picture) == 7
    video = write_video(tmp_path / "a.mkv", [numbered(n) for n in range(30)])
    web.pages["/video"] = 200, {"Content-Type": "video/x-matroska"}, video.read_bytes()
    assert len(watch(web.url("/video"), pace=False, retry=False).drain()) == 30


@KINDS
def test_a_camera_that_is_killed_or_frozen_comes_back_at_another_size(watch, web, kind):
    watched = watch(getattr(web, kind), timeout=0.3, max_fps=20).keep_taking()
    for fault, remedy, size in [(web.kill, web.start, (96, 48)), (web.freeze, web.thaw, (48, 96))]:
        watched.wait_frames()
        fault()
        watched.wait_down()
        web.size = size
        remedy()
        picture = watched.wait_frames(2).picture
        assert (picture.width, picture.height) == size
    assert [f.sequence for f in watched.frames[:4]] == [0, 1, 2, 3]


def test_damaged_pictures_are_left_out_and_in_the_end_mean_down(watch, web):
    watched = watch(web.mjpeg_url, timeout=0.5).keep_taking()
    watched.wait_frames()
    web.corrupt = True
    assert "damaged picture" in watched.wait_down()
    assert "source_damaged" in watched.history()
    web.corrupt = False
    watched.wait_state("up")


def test_a_slow_taker_gets_the_newest_frame_and_the_others_are_never_decoded(
    watch, web, monkeypatch
):
    decoded = []
    monkeypatch.setattr(
        jpegs, "as_picture", lambda f, real=jpegs.as_picture: decoded.append(f) or real(f)
    )
    web.rate = 200
    watched, began = watch(web.mjpeg_url), time.monotonic()
    wait_for(lambda: web.sent > 100)
    frame = watched.manager.take()
    assert frame.dropped == frame.index == number_of(frame.picture) - 1 > 50
    assert len(decoded) <= 3 + time.monotonic() - began


@given(st.integers(1, 900), st.binary(max_size=40).filter(lambda junk: b"\xff\xd8" not in junk))
def test_pictures_are_found_however_the_stream_is_cut(step, junk):
    thumbnail = b"\xff\xe1" + (len(jpeg(9)) + 2).to_bytes(2, "big") + jpeg(9)
    pictures = [
        jpeg(1)[:2] + thumbnail + jpeg(1)[2:],
        jpeg(2, cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
        jpeg(3, cv2.IMWRITE_JPEG_RST_INTERVAL, 1),
    ]
    stream = junk + jpeg(4)[:-30] + b"\r\n--x\r\n" + junk.join(pictures) + junk
    splitter = jpegs.JpegSplitter()
    found = [p for at in range(0, len(stream), step) for p in splitter.feed(stream[at : at + step])]
    assert found == pictures


@given(st.lists(st.lists(st.sampled_from(b"\xff\xff\xd8\xd9\xe0\x00\x01\x02")).map(bytes)))
def test_any_bytes_are_split_into_marked_pieces(chunks):
    splitter = jpegs.JpegSplitter()
    for chunk in chunks:
        for found in splitter.feed(chunk):
            assert (found[:2], found[-2:]) == (b"\xff\xd8", b"\xff\xd9")


def test_mjpeg_with_no_content_type_is_recognised(watch, web):
    frames = watch(web.url("/untyped-stream"), retry=False).take(3)
    assert [number_of(frame.picture) for frame in frames] == [frame.index + 1 for frame in frames]


def test_an_mp4_whose_index_comes_last_needs_no_ranges(watch, web, tmp_path):
    pictures = [scene("still", number, (384, 192)) for number in range(20)]
    video = write_video(tmp_path / "a.mp4", pictures, crf="0", preset="ultrafast").read_bytes()
    assert video.index(b"moov") > 200_000
    web.pages["/video"] = 200, {}, video
    watched = watch(web.url("/video"), pace=False, retry=False)
    assert len(watched.drain()) == 20
    assert watched.history() == ["up", "ended"]


def test_a_download_that_is_cut_is_a_failure_and_no_end(watch, web, clip):
    video = clip.read_bytes()
    web.pages["/video"] = 200, {"Content-Length": len(video), "Connection": "close"}, video[:999]
    assert "it closed the connection" in watch(web.url("/video"), retry=False).wait_down()
