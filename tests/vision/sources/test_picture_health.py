"""A black or frozen picture is noticed, and a still or dark scene is not taken for one."""

import av
import numpy as np
import pytest

from agent.vision.sources import picture_health
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.pixels.yuv import as_picture
from agent.vision.sources.raw_frame import RawFrame
from tests.support.cameras import scene, write_video

SIZE, RATE = (192, 96), 2


def verdicts(tmp_path, pictures, **options):
    """One for each second of what a real encoder makes of the pictures."""
    detector = picture_health.PictureHealth(timeout=5)
    with av.open(
        write_video(tmp_path / "a.mp4", pictures, RATE, preset="veryfast", **options)
    ) as film:
        raw_frames = [
            RawFrame(as_picture(f), key=f.key_frame, captured=f.time) for f in film.decode(video=0)
        ]
    return [detector.check(raw).problem for raw in raw_frames][::RATE]


def film(kind, seconds):
    return [scene(kind, number, SIZE) for number in range(seconds * RATE)]


@pytest.mark.parametrize("options", [{"g": "4"}, {"g": "4", "crf": "36"}, {"g": "90", "crf": "36"}])
def test_a_still_scene_raises_no_alarm(tmp_path, options):
    assert set(verdicts(tmp_path, film("still", 60), **options)) == {None}


@pytest.mark.parametrize("options", [{}, {"qp": "28"}, {"b": "20k"}])
def test_a_frozen_picture_is_reported_until_it_moves(tmp_path, options):
    found = verdicts(tmp_path, film("frozen", 60) + film("moving", 3), g="4", **options)
    assert (found[15], found[59], found[62]) == (None, "source_frozen", None)


def test_a_black_picture_is_reported_despite_a_clock_on_it(tmp_path):
    black = film("black", 12)
    for number, picture in enumerate(black):
        picture[:4, : 20 + number] = 255
    found = verdicts(tmp_path, film("moving", 2) + black + film("moving", 2))
    assert (found[8], found[13], found[15]) == (None, "source_black", None)


def test_a_dark_night_is_not_black():
    detector, random = picture_health.PictureHealth(timeout=5), np.random.default_rng(0)
    for second in range(40):
        night = BgrPicture(random.integers(3, 16, (96, 192, 3), np.uint8))
        assert detector.check(RawFrame(night, captured=second)).problem is None


def test_a_camera_with_a_bad_picture_is_up_with_a_problem(watch, web, monkeypatch):
    for name in ("CHECK_EVERY", "BLACK_AFTER", "FROZEN_AFTER"):
        monkeypatch.setattr(picture_health, name, getattr(picture_health, name) / 100)
    watched = watch(web.mjpeg_url)
    for shows, problem in [("black", "source_black"), ("frozen", "source_frozen"), ("still", None)]:
        web.shows = shows
        watched.wait_state("up", problem)
