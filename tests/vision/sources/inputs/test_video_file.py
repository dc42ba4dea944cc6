"""Video files play whole, upright and by their own clock, and resume on the very next frame."""

import re
import struct
import subprocess

import numpy as np
import pytest
import structlog

from agent.config.sources import Source
from agent.vision.inference.preprocess import Preparation, Preparer
from agent.vision.sources import raw_frame
from agent.vision.sources.open import count_frames, frame_rate
from agent.vision.sources.pixels import ffmpeg
from backends.contract import Spec
from tests.support.cameras import number_of, numbered, write_video
from tests.support.needs import need_program

PICTURES = [numbered(n) for n in range(30)]
CONTAINERS = [
    ("a.mp4", {}),
    ("a.mkv", {}),
    ("a.ts", {}),
    ("a.flv", {}),
    ("a.h264", {}),
    ("a.avi", {"codec": "mjpeg", "pixels": "yuvj422p"}),
    ("b.avi", {}),
]


def remux(source, target, *options):
    program = need_program("ffmpeg")
    subprocess.run(
        [program, "-v", "error", "-i", source, "-c", "copy", *options, target], check=True
    )
    return target


def summary(frames):
    return [(frame.index, round(frame.time, 3), number_of(frame.picture)) for frame in frames]


@pytest.mark.parametrize(("name", "options"), CONTAINERS)
def test_a_whole_file_ends_without_complaint(watch, tmp_path, name, options):
    watched = watch(write_video(tmp_path / name, PICTURES, **options), pace=False)
    assert summary(watched.drain()) == [(n, n / 10, n) for n in range(30)]
    assert watched.history() == ["up", "ended"]


@pytest.mark.parametrize("last", [0, 14, 29, 44, 59])
@pytest.mark.parametrize(("name", "options"), CONTAINERS)
def test_a_looping_file_resumes_on_the_next_frame(watch, tmp_path, name, options, last):
    path = write_video(tmp_path / name, PICTURES, **options)
    frames = watch(path, (last, last / 10), pace=False, loop=True).take(32)
    assert summary(frames) == [(n, n / 10, n % 30) for n in range(last + 1, last + 33)]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_resuming_far_into_a_file_seeks(watch, tmp_path, name):
    path = write_video(tmp_path / name, [numbered(n) for n in range(80)], rate=1)
    assert summary(watch(path, (76, 76.0), pace=False).drain()) == [(n, n, n) for n in (77, 78, 79)]
    assert watch(path, (79, 79.0)).drain() == []


def test_a_variable_rate_is_followed(watch, tmp_path):
    times = [0, 0.04, 0.05, 1.5, 1.6, 4]
    watched = watch(write_video(tmp_path / "a.mkv", PICTURES[:6], times=times), pace=False)
    assert [frame.time for frame in watched.drain()] == pytest.approx(times)
    assert watched.history() == ["up", "ended"]


def test_time_keeps_rising_through_joined_files_of_two_sizes(watch, tmp_path):
    portrait = [numbered(n, (96, 192)) for n in range(30, 60)]
    parts = write_video(tmp_path / "a.ts", PICTURES), write_video(tmp_path / "b.ts", portrait)
    (tmp_path / "c.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = watch(tmp_path / "c.ts", pace=False).drain()
    assert summary(frames) == [(n, n / 10, n) for n in range(60)]
    assert (frames[0].picture.width, frames[-1].picture.width) == (192, 96)


def test_a_phone_video_is_turned_upright(watch, clip, tmp_path):
    data = clip.read_bytes()
    one, minus_one = (0x10000).to_bytes(4, "big"), (-0x10000).to_bytes(4, "big", signed=True)
    matrix = data.index(one + bytes(12) + one, data.index(b"tkhd"))
    clockwise = bytes(4) + one + bytes(4) + minus_one + bytes(4)
    (tmp_path / "phone.mp4").write_bytes(data[:matrix] + clockwise + data[matrix + 20 :])
    picture = watch(tmp_path / "phone.mp4", pace=False).take(6)[5].picture
    assert (picture.width, picture.height) == (96, 192)
    assert np.abs(picture.bgr() - np.rot90(PICTURES[5], -1).astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", ["-movflags", "faststart"]), ("a.mkv", []), ("a.avi", [])]
)
def test_a_cut_off_file_gives_what_it_has_and_says_so(watch, clip, tmp_path, name, options):
    path = remux(clip, tmp_path / name, *options)
    path.write_bytes(path.read_bytes()[: -1500 if name == "a.avi" else -500])
    watched = watch(path, pace=False)
    assert 5 < len(watched.drain()) < 30
    assert watched.history()[-2:] == ["source_damaged", "ended"]
    assert f"{path} is cut off after" in watched.states[-2].message


def test_a_file_that_is_no_video_is_named(watch, clip, tmp_path):
    contents = {"empty.mp4": b"", "page.mp4": b"<html>" * 99, "cut.mp4": clip.read_bytes()[:900]}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        assert f"{name}: it is not a video, or was cut off" in watch(tmp_path / name).wait_down()


def test_a_name_is_never_taken_for_a_protocol_or_a_pattern(watch, clip, tmp_path):
    path = tmp_path / "12:00 门 %d.mp4"
    path.write_bytes(clip.read_bytes())
    assert len(watch(path, pace=False, retry=False).drain()) == 30


def test_frames_over_the_limit_are_refused(watch, clip, monkeypatch):
    monkeypatch.setattr(raw_frame, "MAX_PIXELS", 10_000)
    assert "192x96, over the limit" in watch(clip).wait_down()


def test_keyframes_only(watch, clip):
    frames = watch(clip, pace=False, keyframes_only=True, loop=True).take(5)
    assert summary(frames) == [(n, n / 10, n % 30) for n in range(0, 50, 10)]
    assert not any(frame.dropped for frame in frames)


@pytest.mark.parametrize("hwaccel", ["v4l2m2m", "cuda", "drm", "wishful"])
def test_hardware_decoding_that_is_not_there_falls_back(watch, clip, hwaccel, monkeypatch):
    log = structlog.testing.CapturingLogger()
    monkeypatch.setattr(ffmpeg, "log", log)
    assert len(watch(clip, pace=False, retry=False, hwaccel=hwaccel).drain()) == 30
    assert hwaccel != "wishful" or "no `wishful` for h264" in log.calls[0].kwargs["reason"]


def test_tags_that_are_not_utf8_do_no_harm(watch, clip, tmp_path):
    content = clip.read_bytes()
    assert b"Lavf" in content and b"VideoHandler" in content
    latin = content.replace(b"Lavf", b"Caf\xe9").replace(b"VideoHandler", b"Vid\xe9oHandler")
    (tmp_path / "latin.mp4").write_bytes(latin)
    assert len(watch(tmp_path / "latin.mp4", pace=False, retry=False).drain()) == 30


def test_counts_and_rates_follow_max_fps(clip, tmp_path):
    for settings, expected in [
        ({}, (30, 10)),
        ({"max_fps": 2}, (6, 2)),
        ({"loop": True}, (None, 10)),
    ]:
        source = Source(url=str(clip), **settings)
        assert (count_frames(source), frame_rate(source)) == expected
    for url in (str(tmp_path / "missing.mp4"), "rtsp://127.0.0.1:1/a.jpg"):
        assert (count_frames(Source(url=url)), frame_rate(Source(url=url))) == (None, None)


def test_deep_grey_video_is_stretched_like_a_picture(watch, tmp_path):
    levels = 29_000 + 6 * PICTURES[5][..., 0].astype("<u2")
    command = [need_program("ffmpeg"), "-v", "error", "-f", "rawvideo", "-pix_fmt", "gray16le"]
    command += ["-s", "192x96", "-i", "-", "-c:v", "ffv1", tmp_path / "thermal.mkv"]
    subprocess.run(command, input=levels.tobytes(), check=True)
    (frame,) = watch(tmp_path / "thermal.mkv", pace=False).drain()
    np.testing.assert_array_equal(frame.picture.bgr(), PICTURES[5])


@pytest.mark.parametrize(
    ("name", "declaration"),
    [
        ("a.ts", ["-bsf:v", "h264_metadata=sample_aspect_ratio=2/1"]),
        ("a.mp4", ["-aspect", "4:1"]),
    ],
    ids=["codec", "container"],
)
@pytest.mark.parametrize(("rotate", "shown"), [(0, (64, 16)), (90, (16, 64))])
def test_wide_pixels_reach_the_model_unsqueezed(
    watch, clip, tmp_path, name, declaration, rotate, shown
):
    remux(clip, tmp_path / name, *declaration)
    picture = watch(tmp_path / name, rotate=rotate).manager.take().picture
    spec = Spec((64, 64, 3), "uint8", "hwc")
    at = Preparer(spec, np.empty(spec.shape, np.uint8), Preparation())(picture)
    assert (at.width, at.height) == shown
    corner = at.to_frame(np.array([at.left + at.width, at.top + at.height]))
    assert corner.tolist() == ([96, 192] if rotate else [192, 96])


@pytest.mark.parametrize(
    ("moved", "by", "pause"),
    [
        ([0], 3600, 0),
        ([15], 3600, 0),
        ([15, 16, 17], 30, 0),
        ([29], 3600, 0),
        (range(15, 30), 30, 30),
    ],
)
def test_a_stray_stamp_is_mended_and_a_real_pause_is_kept(watch, tmp_path, moved, by, pause):
    file = write_video(tmp_path / "a.ts", PICTURES, bf="0")
    data = bytearray(file.read_bytes())
    stamps = [header.end() for header in re.finditer(b"(?s)\0\0\1\xe0..\x80\x80\5", data)]
    for number in moved:  # No muxer would write such a stamp.
        ticks = round((number / 10 + by) * 90_000)
        struct.pack_into(">HH", data, stamps[number] + 1, ticks >> 14 | 1, ticks << 1 & 0xFFFF | 1)
    file.write_bytes(data)
    times = [round(frame.time, 1) for frame in watch(file, pace=False).drain()]
    assert times == [round(n / 10 + pause * (n in moved), 1) for n in range(30)]
