"""A hiccup is no outage, and a refused password is not tried until the camera locks it."""

import time

import pytest

from agent.vision.sources import reader
from tests.support.cameras import HttpCamera
from tests.support.waiting import wait_for


@pytest.mark.parametrize(("timeout", "history"), [(60, ["up"]), (0.5, ["up", "source_down", "up"])])
def test_a_busy_camera_is_down_only_after_its_timeout(watch, web, monkeypatch, timeout, history):
    monkeypatch.setattr(reader, "FIRST_RETRY", 0.02)
    web.pages["/a"] = picture = 200, {}, web.next_jpeg()
    watched = watch(web.url("/a"), timeout=timeout, max_fps=50).keep_taking()
    watched.wait_frames()
    web.pages["/a"], asked = (503, {}, b""), len(web.requests)
    wait_for(lambda: len(web.requests) > asked + 3 and len(watched.states) >= len(history) - 1)
    web.pages["/a"] = picture
    watched.wait_frames(2)
    assert watched.history()[:3] == history


def test_a_refused_password_waits_ever_longer_but_a_new_one_does_not(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "FIRST_RETRY", 0.01)
    monkeypatch.setattr(reader, "LOGIN_RETRIES", (0.05, 3600))
    (password := tmp_path / "password").write_text("wrong")
    with HttpCamera(("admin", "right"), "MD5").start() as camera:

        def logins():
            return sum(header is not None for _, header in camera.requests)

        watched = watch(camera.snapshot_url.replace(":right", ""), password_file=password)
        wait_for(lambda: logins() >= 2)
        time.sleep(0.3)  # Any other failure would be tried again several times meanwhile.
        assert (logins(), watched.history()) == (2, ["source_down"])
        password.write_text("right")
        watched.wait_state("up")


def test_half_an_hour_holds_fewer_wrong_logins_than_lock_a_camera():
    assert sum(reader.LOGIN_RETRIES[:4]) > 1800
