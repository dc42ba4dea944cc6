"""What tracking costs, whether it leaks, and what the motion gate saves.

python -m benchmarks.tracking [speed] [memory] [gate]
"""

import itertools
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import psutil

from agent.config.sources import Motion, Source
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.motion_gate import MotionGate
from agent.vision.sources.frames import BgrPicture, Frame
from agent.vision.tracking.scene import SceneAnalyser
from decoders.results import Detections, Thresholds

KIT = Path(__file__).resolve().parents[2] / "shared" / "kit"
SIZE = (1920, 1080)
HALL = {"polygon": [[0.45, 0.5], [0.75, 0.5], [0.75, 1], [0.45, 1]], "classes": "person"}
EXIT = {"points": [[0.7, 0], [0.7, 1]], "classes": "person"}
RULES = Source(url="0", zones={"hall": HALL}, lines={"exit": EXIT})


def analyser_for(source, labels=("person",)):
    analyser = SceneAnalyser(source, itertools.count(1), tracking=True)
    analyser.use(labels, 0.25)
    return analyser


def crowd(frames):
    """Fifty people who cross each other's ways, with jitter, and one in ten scored weakly."""
    chance = np.random.default_rng(0)
    half = np.array([25, 60])
    phases, rates = chance.uniform(0, 7, (50, 2)), chance.uniform(0.05, 0.3, (50, 2))
    for index in range(frames):
        centres = (0.5 + 0.43 * np.sin(phases + rates * index / 30)) * SIZE
        boxes = np.hstack([centres - half, centres + half]) + chance.normal(0, 2, (50, 4))
        yield Detections(boxes.astype("f4"), np.linspace(0.95, 0.18, 50), np.zeros(50, int))


def cost(function, inputs):
    """The median CPU time of a call, in milliseconds."""
    spent = []
    for index, given in enumerate(inputs):
        start = time.thread_time()
        function(given, index / 30, SIZE)
        spent.append(time.thread_time() - start)
    return 1000 * float(np.median(spent))


def speed():
    frames = list(crowd(3000))
    picture, sample = BgrPicture(np.zeros((1080, 1920, 3), "u1")), np.zeros((360, 640, 3), "u1")
    scaling = cost(lambda *_: picture.scale_into(sample), frames[:300])
    for name, source in [("tracking", Source(url="0")), ("with a zone and a line", RULES)]:
        spent = cost(analyser_for(source).observe, frames)
        print(f"50 objects, {name}: {spent:.2f} ms a frame; {spent / scaling:.1f} x a 1080p resize")


def memory(total=1_000_000):
    """Waves of 100 objects appear, enter the zone, cross the line and leave the picture."""
    analyser, process, crossed = analyser_for(RULES), psutil.Process(), 0
    tops = np.linspace(0.5, 0.99, 100)
    wave = [
        Detections(
            np.column_stack([tops * 0 + x - 0.1, tops, tops * 0 + x + 0.1, tops + 0.002]),
            np.full(100, 0.9),
            np.zeros(100, int),
        )
        for x in (0.5, 0.65, 0.8, 0.95)
    ]
    wave.append(wave[0].select(slice(0)))
    clock = itertools.count(step=0.25)
    for passed in range(100, total + 1, 100):
        for detections in wave:
            events = analyser.observe(detections, next(clock), (1, 1)).events
            crossed += sum(event["type"] == "line_cross" for event in events)
        if passed in (total // 100, total // 10, total):
            megabytes = process.memory_info().rss / 1e6
            print(f"{passed:,} objects passed, {crossed:,} counted: {megabytes:.1f} MB resident")


def gate():

    from agent.vision.inference.loading import load_best

    model = load_best(KIT / "models" / "yolov8n", conf=0.1)
    plain, gated = analyser_for(RULES, model.labels), analyser_for(RULES, model.labels)
    motion = MotionGate(RULES, Motion(), (1, 1), [Window(0, 0, 1, 1)])
    events, looks, gating, inferring = ([], []), 0, 0.0, 0.0
    with av.open(KIT / "video" / "visitors.mp4") as video:
        for index, decoded in enumerate(video.decode(video=0)):
            picture = BgrPicture(decoded.to_ndarray(format="bgr24"))
            start = time.process_time()
            wanted, _ = motion.choose(
                Frame("door", index, picture, 0, decoded.time), gated.activity
            )
            middle = time.process_time()
            detections = model.lanes[0].infer(picture, Thresholds(conf=plain.floor))
            gating, inferring = gating + middle - start, inferring + time.process_time() - middle
            seen = (detections, decoded.time, (picture.width, picture.height))
            events[0].extend(plain.observe(*seen).events)
            events[1].extend(gated.observe(*seen).events if wanted else [])
            looks += bool(wanted)
    frames = index + 1
    every, kept = ([(event["type"], event.get("direction")) for event in run] for run in events)
    print(f"gate: {looks} of {frames} frames inferred, {1 - looks / frames:.1%} saved")
    print(f"events: {len(every)} without it, {len(kept)} with it; the same: {every == kept}")
    print(
        f"cost: {1000 * gating / frames:.2f} ms a frame; {gating / inferring:.2%} of an inference"
    )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    parts = {"speed": speed, "memory": memory, "gate": gate}
    for name in sys.argv[1:] or parts:
        parts[name]()
