"""Us, Ultralytics and the limit side by side, on the same files: `make bench`.

python -m benchmarks.peer [decoding] [rates] [small] [npu] [latency] [sources]
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from backends import host
from benchmarks import trials
from benchmarks.rig import KIT, clip
from tests.doubles.hailo import board as hailo

ROUNDS = 5
DETECTOR = KIT / "models/yolov8n/yolov8n.onnx"
SEGMENTER = KIT / "models/yolo11n-seg/yolo11n-seg.onnx"
PICTURES = sorted((KIT / "coco/images").rglob("*.jpg"))


def spread(values):
    return f"{statistics.median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


def row(measure, ours, theirs, target=None, at_least=False):
    """Each round gives one ratio. With nothing to compare against, the target is absolute."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)] if theirs else ours
    cells = [measure, spread(ours), *([spread(theirs), spread(ratios)] if theirs else ["", ""])]
    cells += verdict(statistics.median(ratios), target, at_least) if target else ["", ""]
    print(f"| {' | '.join(cells)} |", flush=True)


def verdict(ratio, target, at_least):
    met = ratio >= target if at_least else ratio <= target
    return [f"{'≥' if at_least else '≤'} {target:g}", "met" if met else "**missed**"]


def rounds(*runs):
    """Interleaved, so that a change in the machine's load meets all alike."""
    return zip(*([run() for run in runs] for _ in range(ROUNDS)), strict=True)


def of(runs, name):
    return [getattr(run, name) for run in runs]


def decoding(folder):
    from benchmarks.peer_decoding import CASES, measure

    for name, (ours, theirs) in measure().items():
        in_ms = [[1000 * seconds for seconds in side] for side in (ours, theirs)]
        row(f"Decoding raw heads, {name}, ms", *in_ms, 1 / CASES[name][1])


def rates(folder):
    video = clip(folder, 1920, 1080)
    for model in (DETECTOR, SEGMENTER):
        host_ms, ours, peer, limit = rounds(
            lambda model=model: trials.our_host_ms(model, video),
            lambda model=model: trials.ours(model, video),
            lambda model=model: trials.peer(model, video),
            lambda model=model: trials.limit(model, host.usable_cores()),
        )
        row(f"Frames a second, 1080p, {model.stem}", of(ours, "fps"), of(peer, "fps"), 1.3, True)
        row("The limit, which decodes no video, against that peer", limit, of(peer, "fps"))
        both = [ms + run.supervisor_ms for ms, run in zip(host_ms, ours, strict=True)]
        row(f"Host CPU a frame, {model.stem}, ms", both, of(peer, "host_ms"), 0.4)
        if model == DETECTOR:
            row("Memory in that run, MB", of(ours, "megabytes"), of(peer, "megabytes"), 0.333)
            row("Start to first result, s", of(ours, "start"), of(peer, "start"), 0.25)
    crowds = str(PICTURES[0].parent)
    ours, peer = rounds(
        lambda: trials.ours(SEGMENTER, crowds), lambda: trials.peer(SEGMENTER, crowds)
    )
    row("Frames a second, COCO pictures, yolo11n-seg", of(ours, "fps"), of(peer, "fps"), 1.3, True)


def small(folder):
    video, cores = clip(folder, 640, 360), host.usable_cores()
    for model in (DETECTOR, SEGMENTER):
        ours, limit = rounds(
            lambda model=model: trials.ours(model, video).fps,
            lambda model=model: trials.limit(model, cores),
        )
        row(f"Frames a second, 640 px, {model.stem}, against the limit", ours, limit, 0.9, True)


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
    row("A 5 ms NPU is busy, 640 px, %", shares, None, 95, True)
    row("Memory with that NPU, 1080p, MB", sizes, None, 150)


def latency(folder):
    video = clip(folder, 640, 360, rate=60)
    runs, idle = rounds(
        lambda: trials.ours(DETECTOR, video, pace=True), lambda: trials.idle_percent(DETECTOR)
    )
    allowed = [2 * run.infer_ms + 20 for run in runs]
    row("Capture to subscriber, p99, against 2 inferences + 20 ms", of(runs, "p99_ms"), allowed, 1)
    row("CPU with no frames, % of a core", idle, None, 1)


def sources(folder):
    (model, env), video = simulated_npu(folder), clip(folder, 640, 360)
    one, *several = rounds(*(lambda n=n: trials.ours(model, video, n, env) for n in (1, 4, 16)))
    for count, runs in zip((4, 16), several, strict=True):
        unfairness = [100 * share for share in of(runs, "unfairness")]
        row(f"{count} sources: furthest from a fair share, %", unfairness, None, 10)
        row(
            f"{count} sources: CPU a frame, ms, against one",
            of(runs, "cpu_ms"),
            of(one, "cpu_ms"),
            1,
        )
        sizes = of(runs, "megabytes"), of(one, "megabytes")
        row(f"{count} sources: memory, MB, against one", *sizes, count)


if __name__ == "__main__":
    # Both sides start from compiled modules, as they would after an install with pip.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    trials.peer(DETECTOR, PICTURES[0]), trials.ours(DETECTOR, str(PICTURES[0]))
    print("| Measure | Ours | Theirs | Ratio | Target | |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or ["decoding", "rates", "small", "npu", "latency", "sources"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
