"""The daemon beside Ultralytics on 1080p video, before and after optimising: `make bench`.

python -m benchmarks.peer [MODEL ...]     times these folders in place of two that it optimises
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import trials
from benchmarks.rig import KIT, clip
from benchmarks.trials import DETECTOR, of, ratios, rounds, spread
from tests.runtimes import workshop
from tests.support.daemon import COMMAND

BACKENDS = ("onnxruntime", "openvino")


def optimised(folder, backend):
    command = [COMMAND, "model", "optimise", DETECTOR, KIT / "video/visitors.mp4"]
    command += ["--backend", backend, "--output", folder / backend]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return folder / backend


def compare(folder):
    on_onnxruntime, on_openvino = sys.argv[1:] or [optimised(folder, name) for name in BACKENDS]
    their_best, video = workshop.export("yolov8n-peer"), clip(folder, 1920, 1080)
    contestants = {
        "Ultralytics, the ONNX file": partial(trials.peer, DETECTOR),
        "edge-agent, the ONNX file": partial(trials.ours, DETECTOR),
        "edge-agent, optimised for ONNX Runtime": partial(trials.ours, on_onnxruntime),
        "Ultralytics, its best export": partial(trials.peer, their_best),
        "edge-agent, optimised for OpenVINO": partial(trials.ours, on_openvino),
    }
    every = list(rounds(*(partial(run, video) for run in contestants.values())))
    first, *_, best, ours = (of(runs, "fps") for runs in every)
    print("| | Frames a second | Speed | CPU a frame, ms | Memory, MB | First result, s |")
    print("|---|---|---|---|---|---|")
    for title, runs in zip(contestants, every, strict=True):
        cells = [of(runs, "fps"), ratios(of(runs, "fps"), first)]
        cells += [of(runs, name) for name in ("cpu_ms", "megabytes", "start")]
        print(f"| {title} | {' | '.join(map(spread, cells))} |")
    print(f"\nOn OpenVINO, against Ultralytics' best export: {spread(ratios(ours, best))}")


if __name__ == "__main__":
    # Both sides start from compiled modules, as they would after an install with pip.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch))
