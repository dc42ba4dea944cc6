"""How many blocked, blurred and moved cameras are found, and what the check costs.

    python -m benchmarks.camera_health VIDEO [--after SECONDS] [--seed N] [--only PATTERN]
    python -m benchmarks.camera_health VIDEO --cost

Each case shows the video as it is for 24 s, and then changed for 20 s longer than `after`.
Every frame gets sensor noise and goes through JPEG.
"""

import argparse
import ctypes
import random
import re
import threading
import time
from collections import Counter

import av
import cv2
import numpy as np
import psutil

from agent.config.sources import Health
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.pixels.yuv import as_picture
from agent.vision.sources.view.alignment import STILL
from agent.vision.sources.view.monitor import MAX_VIEWS, ViewMonitor
from tests.support import tampering

STEP, CLEAN = 2, 24  # seconds


def footage(file):
    """A frame for each second."""
    with av.open(file) as film:
        rate = round(film.streams.video[0].average_rate)
        frames = enumerate(film.decode(video=0))
        return [frame.to_ndarray(format="bgr24") for n, frame in frames if n % rate == 0]


def play(frames, case, start, noise, after):
    """Returns the problems that were raised, the move first reported, and whether they cleared."""
    monitor, problems, move = ViewMonitor(after), set(), None
    end = CLEAN + after + 20
    for second in filter(monitor.is_due, range(0, end + 12, STEP)):
        frame = frames[(start + second) % len(frames)]
        if CLEAN <= second < end:
            frame = case.change(frame, second - CLEAN)
        elif case.before and (second < CLEAN or not case.fault):
            frame = case.before(frame, second)
        frame = cv2.add(frame, noise[second % len(noise)], dtype=cv2.CV_8U)
        frame = cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 1)
        monitor.look(BgrPicture(frame), second)
        if monitor.problem and not problems and monitor.move != STILL:
            move = monitor.move.in_fractions(monitor.views[0].background.shape)
        problems |= {monitor.problem} - {None}
    return problems, move, monitor.problem is None


def accuracy(frames, after, seed, only):
    chance, tally, errors = random.Random(seed), Counter(), [0]
    noise = np.random.default_rng(seed).normal(0, 3, (7, *frames[0].shape)).astype(np.int8)
    for case in tampering.cases(frames[0].shape, seed, after):
        start = chance.randrange(len(frames))
        if not re.search(only, case.name):
            continue
        problems, move, cleared = play(frames, case, start, noise, after)
        if case.fault:
            tally.update(faults=1, found=bool(problems), named=problems == {case.fault})
            tally.update(stuck=not cleared)
        else:
            tally.update(harmless=1, false_alarms=bool(problems))
        error = 0
        if case.matrix is not None:
            tally.update(moves=1, located=move is not None)
        if case.matrix is not None and move is not None:
            error = abs((move - case.matrix) @ [0.5, 0.5, 1]).max()
            errors.append(error)
        if problems != {case.fault} - {None} or not cleared or error > 0.01:
            print(f"{case.name}: {sorted(problems)}, cleared: {cleared}, error: {error:.3f}")
    print(dict(tally), f"worst error of a shift: {max(errors):.2%} of the frame")


def cost(frames):
    """Beside each figure is its ratio to decoding the same camera at 15 frames a second."""
    big = [cv2.resize(frame, (1920, 1080)) for frame in frames[:20]]
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.width, encoder.height, encoder.pix_fmt = 1920, 1080, "yuv420p"
    encoder.options, decoder.thread_count = {"preset": "ultrafast"}, 1
    packets = [p for frame in (*map(as_yuv, big), None) for p in encoder.encode(frame)]
    began = time.process_time()
    decoded = sum(len(decoder.decode(packet)) for packet in (*packets, None))
    decoding = 15 * (time.process_time() - began) / decoded
    clean = [as_picture(as_yuv(frame)) for frame in big]
    knocked = tampering.warp(big[0], tampering.move(big[0].shape, (0.1, 0)))
    memory([*clean, *[as_picture(as_yuv(knocked))] * 10])
    changes = {case.name: case.change for case in tampering.cases(big[0].shape, 0, 120)}
    for name in ("nothing", "crowd 60%", "infrared 0", "dark cover", "dark cover 80%", "shift 10%"):
        changed = [as_picture(as_yuv(changes[name](frame, n))) for n, frame in enumerate(big)]
        pictures = clean + changed * 15
        began = time.process_time()
        watch(pictures)
        share = (time.process_time() - began) / (STEP * len(pictures))
        print(f"{name}: {share:.2%} of a core ({share / decoding:.3f} of decoding)")


def memory(pictures):
    """Print what each camera adds to the private memory, on a thread that already scales frames."""

    def private():
        info = psutil.Process().memory_info()
        return info.rss - info.shared

    def read():
        pictures[0].scale_into(np.empty((72, 96, 3), np.uint8))
        before, monitor = private(), watch(pictures)
        print(f"a camera with {len(monitor.views)} views: {(private() - before) / 1e6:.1f} MB")
        measured.release()
        threading.Event().wait()  # The next thread must not inherit this one's heap.

    measured = threading.Semaphore(0)
    for _ in range(3):
        ctypes.CDLL(None).malloc_trim(0)
        threading.Thread(target=read, daemon=True).start()
        measured.acquire()


def watch(pictures):
    monitor = ViewMonitor(Health().after)
    for number, picture in enumerate(pictures):
        if monitor.is_due(number * STEP):
            monitor.look(picture, number * STEP)
        monitor.views = (monitor.views * MAX_VIEWS)[:MAX_VIEWS]  # as after some days
    return monitor


def as_yuv(frame):
    return av.VideoFrame.from_ndarray(frame, format="bgr24").reformat(format="yuv420p")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--after", type=int, default=int(Health().after))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only the cases whose name matches this")
    parser.add_argument("--cost", action="store_true")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    if given.cost:
        cost(footage(given.video))
    else:
        accuracy(footage(given.video), given.after, given.seed, given.only)
