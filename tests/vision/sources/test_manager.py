"""Each source's newest frame is taken in a fair order, and every lost frame is counted."""

import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest

from agent.config.sources import Source
from agent.vision.sources.frame_queue import FrameQueue, Offer, Place
from agent.vision.sources.raw_frame import RawFrame
from agent.vision.sources.reader import RateLimit
from tests.support.cameras import number_of, numbered, write_video
from tests.support.waiting import wait_for


def test_without_pacing_many_takers_share_every_frame(watch, clip):
    watched = watch(clip, pace=False)
    with ThreadPoolExecutor(3) as pool:
        frames = [f for share in pool.map(lambda _: watched.drain(), range(3)) for f in share]
    seen = sorted((f.sequence, f.index, number_of(f.picture), f.dropped) for f in frames)
    assert seen == [(n, n, n, 0) for n in range(30)]
    assert watched.history() == ["up", "ended"]
    assert watched.manager.finished
    assert watched.manager.taken("cam") == 30


def test_a_source_ends_only_once_its_last_frame_is_taken(watch, clip):
    watched = watch(clip, pace=False)
    watched.take(29)
    time.sleep(0.1)
    assert watched.history() == ["up"]
    assert not watched.manager.finished
    assert len(watched.drain()) == 1
    assert watched.history() == ["up", "ended"]


def test_a_paced_file_waits_for_its_first_taker_then_keeps_time_and_counts_drops(watch, tmp_path):
    watched = watch(write_video(tmp_path / "a.mp4", [numbered(n) for n in range(30)], rate=100))
    watched.wait_state("up")
    time.sleep(0.1)
    frames = []
    while frame := watched.manager.take():
        frames.append(frame)
        time.sleep(0.1)
    assert (frames[0].index, frames[-1].index) == (0, 29)
    assert len(frames) < 30
    assert len(frames) + sum(frame.dropped for frame in frames) == 30


def test_a_paced_file_is_not_played_faster_than_its_rate(watch, clip):
    watched, began = watch(clip), time.monotonic()
    frame = watched.take(4)[-1]
    assert time.monotonic() - began >= frame.time >= 0.29


def test_frames_skipped_for_max_fps_are_not_dropped(watch, clip):
    frames = watch(clip, pace=False, max_fps=2).drain()
    assert [(f.index, f.dropped) for f in frames] == [(n, 0) for n in range(0, 30, 5)]


@pytest.mark.parametrize(("camera", "limit", "expected"), [(10, 10, 100), (30, 7, 70), (5, 9, 50)])
def test_max_fps_holds_on_average_for_a_jittery_camera(camera, limit, expected):
    rate = RateLimit(limit, None)
    times = [(n + 0.1 * (-1) ** n) / camera for n in range(10 * camera)]
    assert sum(rate.admits(t, jitter=0.25) for t in times) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("count", [1, 4, 16])
def test_a_fast_source_gets_no_more_turns_than_a_slow_one(count):
    names = [f"cam{n}" for n in range(count)]
    queue, served = FrameQueue(), Counter()
    places = {name: Place(queue) for name in names}
    for _ in range(count * 20):
        for name in ["cam0"] * 5 + names:
            places[name].offer(Offer(name, 0, 0, RawFrame(None)))
        served[queue.claim(None, names).source] += 1
    assert served == dict.fromkeys(names, 20)


def test_turns_keep_capture_order_and_close_over_a_frame_that_cannot_be_decoded():
    queue, offers = FrameQueue(), []
    place = Place(queue)
    for index in range(3):
        place.offer(Offer("cam", index, 0, RawFrame(None)))
        offers.append(queue.claim(None, ["cam"]))
    with ThreadPoolExecutor() as pool:
        third = pool.submit(place.settle, offers[2], True)
        pool.submit(place.settle, offers[1], False)
        assert (place.settle(offers[0], True), third.result()) == (0, 1)


def test_stop_releases_one_taker_and_close_releases_all(watch, tmp_path):
    manager, stop = watch(tmp_path / "missing.mp4").manager, threading.Event()
    with ThreadPoolExecutor() as pool:
        old, new = pool.submit(manager.take, stop), pool.submit(manager.take, threading.Event())
        stop.set()
        manager.wake()
        assert old.result() is None
        assert not new.done()
        manager.close()
        assert new.result() is None


def test_a_missing_file_is_retried_and_disturbs_no_other_source(watch, clip, tmp_path):
    late = tmp_path / "late.mp4"
    watched = watch({"late": Source(url=str(late)), "good": Source(url=str(clip), pace=False)})
    assert watched.wait_down() == f"cannot read {late}: No such file or directory"
    assert {frame.source for frame in watched.take(30)} == {"good"}
    late.symlink_to(clip)
    assert watched.manager.take().source == "late"
    assert watched.history() == ["source_down", "up"]


def test_without_retry_a_failure_ends_the_source(watch, tmp_path):
    watched = watch(tmp_path / "missing.mp4", retry=False)
    assert watched.drain() == []
    assert watched.history() == ["source_down"]


def test_closing_ends_the_threads(watch, clip, web):
    before = set(threading.enumerate())
    sources = {"a": Source(url=str(clip), pace=False), "b": Source(url=web.mjpeg_url)}
    watched = watch(sources)
    frames = watched.take(3)
    watched.manager.close()
    wait_for(lambda: set(threading.enumerate()) <= before)
    assert all(frame.picture.bgr().shape == (96, 192, 3) for frame in frames)


def test_pictures_are_read_without_loading_ffmpeg(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), numbered(1))
    script = f"""
import sys
from agent.config.sources import Source
from agent.vision.sources.manager import SourceManager
assert SourceManager({{"a": Source(url={str(tmp_path)!r})}}, print).take()
assert not {{"av", "httpx"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
