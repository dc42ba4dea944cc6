"""RTSP from a real server recovers from each fault within 15 s, and never lags."""

import contextlib
import itertools
import re
import select
import socket
import threading
import time

import pytest

from agent.config.sources import Source
from agent.vision.sources.pixels import ffmpeg
from tests.support.cameras import RtspCamera, number_of
from tests.support.waiting import wait_for

RECOVERY = 15
LOGIN = ("admin", "s3cret@#!")


@pytest.fixture
def camera(tmp_path):
    with RtspCamera(tmp_path) as camera:
        yield camera


@pytest.mark.slow
def test_a_camera_with_a_password_is_killed_and_comes_back_larger(watch, tmp_path, capfd):
    with RtspCamera(tmp_path, LOGIN, "digest").start() as camera:
        watched = watch(camera.url).keep_taking()
        wrong = watch(camera.url.replace("admin:", "admin:wrong"), retry=False)
        before = watched.wait_frames(3)
        assert "the login was refused" in wrong.wait_down()
        camera.kill()
        watched.wait_down()
        camera.start(size=(384, 192))
        after = watched.wait_frames(2)
        watched.wait_state("up")
    assert (before.picture.width, after.picture.width) == (192, 384)
    assert (after.index, after.time) > (before.index, before.time)
    first = watched.frames[0]  # which need not be the camera's first: a newer one replaces it
    assert number_of(before.picture) - number_of(first.picture) == before.index - first.index
    assert "s3cret" not in f"{watched.states} {wrong.states} {capfd.readouterr()}"


def test_a_recorder_may_redirect_to_a_camera(watch, camera):
    def redirect(recorder):
        with recorder.accept()[0] as link, contextlib.suppress(OSError):
            while request := link.recv(4096).decode():
                status = "200 OK" if request.startswith("OPTIONS") else "302 Moved"
                number = re.search(r"CSeq: \d+", request)[0]
                answer = f"RTSP/1.0 {status}\r\n{number}\r\nLocation: {camera.url}\r\n\r\n"
                link.sendall(answer.encode())

    camera.start()
    with socket.create_server(("127.0.0.1", 0)) as recorder:
        threading.Thread(target=redirect, args=[recorder], daemon=True).start()
        watch(f"rtsp://127.0.0.1:{recorder.getsockname()[1]}/1").keep_taking().wait_frames()


def test_a_digest_that_ffmpeg_lacks_is_not_called_a_wrong_password(watch):
    challenge = 'WWW-Authenticate: Digest realm="a", nonce="b", algorithm=SHA-256'

    def refuse(camera):
        with contextlib.suppress(OSError):
            while link := camera.accept()[0]:
                with link, contextlib.suppress(ConnectionError):
                    while number := re.search(r"CSeq: \d+", link.recv(4096).decode()):
                        answer = f"RTSP/1.0 401 Unauthorized\r\n{number[0]}\r\n{challenge}\r\n\r\n"
                        link.sendall(answer.encode())

    with socket.create_server(("127.0.0.1", 0)) as camera:
        threading.Thread(target=refuse, args=[camera], daemon=True).start()
        watched = watch(f"rtsp://me:pw@127.0.0.1:{camera.getsockname()[1]}/", retry=False)
        assert "with SHA-256" in watched.wait_down()


def test_the_session_is_ended_at_a_stop_and_after_a_silence(watch, camera):
    sent, silent = bytearray(), threading.Event()

    def relay(server):
        with (
            contextlib.suppress(OSError),
            server.accept()[0] as device,
            socket.create_connection(("127.0.0.1", camera.port)) as link,
        ):
            while True:
                (end, *_), _, _ = select.select([device, link], [], [])
                if not (data := end.recv(1 << 16)):
                    return
                if end is device:
                    sent.extend(data)
                    link.sendall(data)
                elif not silent.is_set():
                    device.sendall(data)

    camera.start()
    for interrupt in (lambda watched: watched.manager.close(), lambda _: silent.set()):
        sent.clear()
        with socket.create_server(("127.0.0.1", 0)) as server:
            threading.Thread(target=relay, args=[server], daemon=True).start()
            watched = watch(f"rtsp://127.0.0.1:{server.getsockname()[1]}/cam", timeout=2)
            watched.keep_taking().wait_frames()
            interrupt(watched)
            wait_for(lambda: b"TEARDOWN" in sent)


@pytest.mark.faults
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_long_outage_ends_soon_and_disturbs_no_other_camera(watch, camera, tmp_path, fault):
    with RtspCamera(tmp_path).start() as other:
        watched = watch({"cam": Source(url=camera.start().url), "other": Source(url=other.url)})
        watched.keep_taking().wait_state("up")
        getattr(camera, fault)()
        watched.wait_down(RECOVERY)
        time.sleep(12)
        camera.start()
        watched.wait_state("up", timeout=RECOVERY)
        assert [state.state for state in watched.reports["other"]] == ["up"]
    times = [frame.time for frame in watched.frames if frame.source == "other"]
    assert max(b - a for a, b in itertools.pairwise(times)) < 1


@pytest.mark.faults
def test_a_frozen_server_is_read_again_once_it_thaws(watch, camera):
    watched = watch(camera.start().url, timeout=2).keep_taking()
    watched.wait_frames()
    camera.freeze()
    assert "no answer for 2 s" in watched.wait_down()
    camera.thaw()
    watched.wait_frames(5, RECOVERY)


@pytest.mark.faults
def test_corrupt_packets_are_reported_while_frames_keep_coming(watch, camera):
    watched = watch(camera.start(shows="still", corrupt=True).url).keep_taking()
    watched.wait_state("up", "source_damaged")
    watched.wait_frames(20)
    camera.start()
    watched.wait_state("up", timeout=RECOVERY)


@pytest.mark.faults
def test_a_decoder_slower_than_the_camera_never_falls_behind(watch, camera, monkeypatch):
    decode = ffmpeg.Decoder.decode

    def slowly(self, packet):
        time.sleep(0 if self.standalone else 0.3)
        return decode(self, packet)

    monkeypatch.setattr(ffmpeg.Decoder, "decode", slowly)
    clock = watch(camera.start().url, keyframes_only=True).keep_taking()
    slow = watch(camera.url).keep_taking()
    slow.wait_frames(30)
    wait_for(lambda: slow.frames[-1].dropped)
    assert number_of(clock.frames[-1].picture) - number_of(slow.frames[-1].picture) <= 10
    first, *rest = list(slow.frames)
    assert number_of(rest[-1].picture) - number_of(first.picture) == sum(
        1 + f.dropped for f in rest
    )
    assert {(number_of(f.picture) % 10, f.dropped) for f in clock.frames} == {(0, 0)}


@pytest.mark.faults
def test_black_and_frozen_cameras_are_told_from_a_still_scene(watch, tmp_path):
    with (
        RtspCamera(tmp_path).start(shows="still") as still,
        RtspCamera(tmp_path).start(shows="black") as black,
        RtspCamera(tmp_path).start(shows="frozen") as frozen,
    ):
        healthy, dark, stuck = (watch(camera.url) for camera in (still, black, frozen))
        dark.wait_state("up", "source_black")
        stuck.wait_state("up", "source_frozen")
        time.sleep(3)
        assert healthy.history() == ["up"]
