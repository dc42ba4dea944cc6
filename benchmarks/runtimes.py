"""The CPU runtimes on one network, yolov8n at 640 px.

python -m benchmarks.runtimes [rank] [bench]

`rank` gives the CPU time of an inference on one thread. The runtimes take turns frame by frame, so
its ratios hold on a busy machine. `bench` runs `edge-agent bench` on every core, and needs an idle
one. Each ratio is to ONNX Runtime in the same round.
"""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median, quantiles

from agent.vision.inference.loading import load_best
from agent.vision.sources.inputs.images import read_picture
from tests.runtimes.workshop import KIT, edge_agent, export, venv

BASELINE = "onnxruntime"
FRAMES, BENCHES = 20, 3


def subjects():
    """By title, the backend and the model."""
    onnx = {name: (name, KIT / "models/yolov8n") for name in (BASELINE, "opencv")}
    names = ("openvino", "ncnn", "mnn", "litert", "openvino-int8", "litert-int8")
    return onnx | {name: (name.split("-")[0], export(f"yolov8n-{name}")) for name in names}


def summary(rounds, title):
    ratios = [each[title] / each[BASELINE] for each in rounds]
    low, middle, high = quantiles(ratios, method="inclusive")
    value = median(each[title] for each in rounds)
    return f"{title:14}{value:7.1f}  {middle:.2f} x ({low:.2f}-{high:.2f})"


def rank():
    def cpu_ms(lane, picture):
        lane.prepare(picture)
        start = time.process_time()
        lane.run()
        return 1000 * (time.process_time() - start)

    models = {
        title: load_best(path, backend, backend_options={backend: {"threads": 1}})
        for title, (backend, path) in subjects().items()
    }
    pictures = map(read_picture, sorted((KIT / "coco/images").iterdir())[:FRAMES])
    rounds = [
        {title: cpu_ms(model.lanes[0], picture) for title, model in models.items()}
        for picture in pictures
    ]
    order = sorted(models, key=lambda title: median(r[title] / r[BASELINE] for r in rounds))
    print("CPU ms an inference; ratio, with its quartiles")
    print(*(summary(rounds, title) for title in order), sep="\n")


def bench():
    def report(backend, model):
        flags = ["--backend", backend, "--seconds", 5, "--json"]
        run = edge_agent("board", "bench", model, KIT / "video/visitors.mp4", *flags)
        return json.loads(run.stdout) if run.returncode == 0 else sys.exit(run.stderr)

    cases = subjects()
    rounds = [{title: report(*case) for title, case in cases.items()} for _ in range(BENCHES)]
    rates = [{title: each[title]["fps"] for title in cases} for each in rounds]
    print("frames a second; ratio, with its quartiles; memory (PSS)")
    for title in cases:
        megabytes = median(each[title]["pss_bytes"] for each in rounds) / 1e6
        print(f"{summary(rates, title)}{megabytes:6.0f} MB")


if __name__ == "__main__":
    programs = venv("board")  # which has the runtimes
    if Path(sys.executable).parent != programs:
        os.execv(programs / "python", [programs / "python", "-m", __spec__.name, *sys.argv[1:]])
    parts = {"rank": rank, "bench": bench}
    for name in sys.argv[1:] or parts:
        parts[name]()
