"""Our decoding of quantised raw heads, beside Ultralytics' Hailo host decoding of the same tensors.

usage: python -m benchmarks.peer_decoding

Each side goes from a Hailo's outputs to results in frame pixels, on one thread of one process,
taking turns picture by picture. A time is the median CPU time of several runs on one picture.
The peer gets its tensors already converted to floats, since HailoRT does that for it, at a cost
that is left out here. It leaves YOLOv8 detection to HailoRT's NMS, so that case takes its
segmentation path with no mask coefficients.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from agent.vision.sources.frames import BgrPicture
from benchmarks.decoding import calibrate, milliseconds, quantise, record
from decoders.heads import recognise
from decoders.results import Thresholds
from tests.runtimes import workshop

CASES = {  # the number type that Hailo's compiler gives each, and how many times faster to be
    "yolov8n": ("uint8", 20),
    "yolo26n": ("uint16", 10),
    "yolo11n-pose": ("uint8", 5),
    "yolo11n-seg": ("uint8", 5),
}
PICTURES = 16


def measure():
    """By model: our seconds for each picture, and the peer's."""
    run = subprocess.run(
        [workshop.venv("main") / "python", "-m", __spec__.name, "--beside-the-peer"],
        cwd=workshop.PROJECT,
        env={**os.environ, **workshop.QUIET},
        stdout=subprocess.PIPE,
        check=True,
    )
    return {name: tuple(sides) for name, sides in json.loads(run.stdout.splitlines()[-1]).items()}


def peer_for(model, size):
    """Its own backend and predictor, around a model that they did not load."""
    import torch
    from ultralytics.models import yolo
    from ultralytics.nn.backends.hailo import HailoBackend
    from ultralytics.nn.modules import DFL

    torch.set_num_threads(1)
    task, known = model.info.task, model.metadata.values
    backend = HailoBackend.__new__(HailoBackend)
    vars(backend).update(
        input_info=SimpleNamespace(shape=size),
        names=dict(enumerate(model.labels)),
        end2end=known.get("end2end", False),
        kpt_shape=known.get("kpt_shape"),
        _anchors=None,
        _dfl=DFL(),
    )
    predictor = {
        "detect": yolo.detect.DetectionPredictor,
        "pose": yolo.pose.PosePredictor,
        "segment": yolo.segment.SegmentationPredictor,
    }[task](overrides={"conf": Thresholds.conf, "iou": Thresholds.iou})
    predictor.model, predictor.batch = backend, [["picture"]]
    batch = torch.zeros(1, 3, *size[:2])

    def boxes_only(maps):
        threes = [m for i in (0, 2, 4) for m in (maps[i], maps[i + 1], maps[i][..., :0])]
        return backend._decode_segment([*threes, maps[0]])[0]

    heads = {"pose": backend._decode_pose, "segment": backend._decode_segment}.get(task, boxes_only)
    if model.facts["reg_max"].value == 1:
        heads = lambda maps: torch.as_tensor(backend._decode_raw(maps))  # noqa: E731

    @torch.inference_mode()
    def decode(maps, picture):
        return predictor.postprocess(heads(maps), batch, [picture])[0]

    return decode


def compare(folder, dtype, pictures):
    model, input, frames = record(folder, pictures)
    specs = [calibrate(maps, dtype, "hwc") for maps in zip(*(f[1] for f in frames), strict=True)]
    (_, trial), *raw = [(at, list(map(quantise, maps, specs))) for at, maps in frames]
    ours = recognise(input, specs, trial, model.metadata.values)[0].decode
    peer, times = peer_for(model, input.shape), []
    for picture, (placement, outputs) in zip(pictures, raw, strict=True):
        pairs = zip(outputs, specs, strict=True)
        floats = [((q - np.float32(s.zero)) * np.float32(s.scale))[None] for q, s in pairs]
        calls = (ours, outputs, placement, Thresholds()), (peer, floats, picture.pixels)
        mine, theirs = (function(*arguments) for function, *arguments in calls)
        assert abs(len(mine) - len(theirs)) <= 1, "the two sides do not find the same objects"
        times.append([milliseconds(*call) / 1000 for call in calls])
    return list(zip(*times, strict=True))


def beside_the_peer():
    cv2.setNumThreads(1)
    files = sorted((workshop.KIT / "coco/images").iterdir())[:PICTURES]
    pictures = [BgrPicture(cv2.imread(str(file))) for file in files]
    with tempfile.TemporaryDirectory() as twins, np.errstate(all="ignore"):
        subprocess.run([sys.executable, workshop.KIT / "twins.py", twins], check=True)
        times = {
            name: compare(Path(twins, f"{name}-raw"), dtype, pictures)
            for name, (dtype, _) in CASES.items()
        }
    print(json.dumps(times))


def main():
    print("| Head | Ours, ms | The peer's, ms | Times faster | Target |\n|---|---|---|---|---|")
    for name, sides in measure().items():
        ours, peer = (1000 * statistics.median(seconds) for seconds in sides)
        print(f"| {name} | {ours:.2f} | {peer:.2f} | {peer / ours:.1f} | {CASES[name][1]} |")


if __name__ == "__main__":
    beside_the_peer() if "--beside-the-peer" in sys.argv else main()
