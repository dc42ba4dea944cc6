"""What the daemon adds around a runtime: against the runtime alone, and with a quick NPU.

python -m benchmarks.pipeline [limit] [npu] [latency] [sources]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from backends import host
from benchmarks import trials
from benchmarks.rig import KIT, clip
from benchmarks.trials import DETECTOR, of, ratios, rounds, spread
from tests.doubles.hailo import board as hailo

PICTURES = sorted((KIT / "coco/images").rglob("*.jpg"))


def row(measure, ours, theirs=None):
    compared = [spread(theirs), spread(ratios(ours, theirs))] if theirs else ["", ""]
    print(f"| {' | '.join([measure, spread(ours), *compared])} |", flush=True)


def limit(folder):
    video = clip(folder, 640, 360)
    ours, alone = rounds(
        lambda: trials.ours(DETECTOR, video).fps,
        lambda: trials.limit(DETECTOR, host.usable_cores()),
    )
    row("Frames a second, 640 px, against ONNX Runtime alone", ours, alone)


def simulated_npu(folder):
    """A model, and the environment of a chip that replays its outputs in 5 ms."""
    subprocess.run([sys.executable, KIT / "twins.py", folder], check=True, capture_output=True)
    twin = folder / "yolov8n-raw/model.onnx"
    hef = hailo.convert(twin, folder, pictures=PICTURES[:4], nms=False, replay_ms=5)
    return hef.parent, hailo.install(folder)


def npu(folder):
    (model, env), video, large = (
        simulated_npu(folder),
        clip(folder, 640, 360),
        clip(folder, 1920, 1080),
    )

    def busy():
        trials.ours(model, video, env=env)
        return 100 * hailo.usage(folder)["busy_share"]

    shares, sizes = rounds(busy, lambda: trials.ours(model, large, env=env).megabytes)
    row("A 5 ms NPU is busy, 640 px, %", shares)
    row("Memory with that NPU, 1080p, MB", sizes)


def latency(folder):
    video = clip(folder, 640, 360, rate=60)
    runs, idle = rounds(
        lambda: trials.ours(DETECTOR, video, pace=True), lambda: trials.idle_percent(DETECTOR)
    )
    row(
        "Capture to subscriber, p99, ms, against one inference",
        of(runs, "p99_ms"),
        of(runs, "infer_ms"),
    )
    row("CPU with no frames, % of a core", idle)


def sources(folder):
    (model, env), video = simulated_npu(folder), clip(folder, 640, 360)
    one, *several = rounds(*(lambda n=n: trials.ours(model, video, n, env) for n in (1, 4, 16)))
    for count, runs in zip((4, 16), several, strict=True):
        unfairness = [100 * share for share in of(runs, "unfairness")]
        row(f"{count} sources: furthest from a fair share, %", unfairness)
        row(
            f"{count} sources: CPU a frame, ms, against one",
            of(runs, "cpu_ms"),
            of(one, "cpu_ms"),
        )
        sizes = of(runs, "megabytes"), of(one, "megabytes")
        row(f"{count} sources: memory, MB, against one", *sizes)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| Measure | Ours | Against | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or ["limit", "npu", "latency", "sources"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
