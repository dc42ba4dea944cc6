"""A hiccup is no outage, and a refused password is not tried until the camera locks it."""

import time

from agent.vision.sources import reader
from tests.support.cameras import HttpCamera
from tests.support.waiting import wait_for


def test_a_busy_camera_is_down_only_after_its_timeout(watch, web, monkeypatch):
    monkeypatch.setattr(reader, "FIRST_RETRY", 0.02)
    web.pages["/a"] = picture = 200, {}, web.next_jpeg()
    patient = watch(web.url("/a"), timeout=60, max_fps=50).keep_taking()
    hasty = watch(web.url("/a"), timeout=0.3, max_fps=50).keep_taking()
    patient.wait_frames(), hasty.wait_frames()
    web.pages["/a"] = 503, {}, b""
    assert "503" in hasty.wait_down()
    web.pages["/a"] = picture
    patient.wait_frames(2)
    assert patient.history() == ["up"]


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
