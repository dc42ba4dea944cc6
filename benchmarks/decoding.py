"""Host time to decode quantised raw heads, beside converting the whole tensors to floats first.

usage: python -m benchmarks.decoding [--kit DIR] [--twins DIR] [--pictures N]

The kit's models are cut where an NPU compiler cuts them and run on the kit's pictures. Their
outputs are then quantised and laid out as each chip would. Times are CPU time, as medians over
the pictures, so a busy machine disturbs them little.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from agent.models.discovery import find_candidates
from agent.vision.inference.model import Model
from agent.vision.pipeline.result_json import render
from agent.vision.sources.frames import BgrPicture
from backends.contract import Options, Spec
from decoders.heads import recognise
from decoders.results import Thresholds
from decoders.tensors import Tensor

CASES = [  # model, number type, layout, target in ms
    ("yolov8n-raw", "uint8", "hwc", 0.5),
    ("yolov8n-raw", "int8", "chw", 0.5),
    ("yolov8n-raw", "float16", "chw", None),
    ("yolo26n-raw", "uint16", "hwc", 0.5),
    ("yolo11n-pose-raw", "uint8", "hwc", None),
    ("yolo11n-seg-raw", "uint8", "hwc", None),
    ("yolo11n-obb-raw", "uint8", "hwc", None),
    ("yolo-fastest", "int32", "chw", 0.5),
]
TINY_SIZE = 416  # yolo-fastest has yolov4-tiny's head; its maps are tiled out to that model's
REPEATS = 9


def record(path, pictures):
    """The model, and each picture's placement and float outputs with the channels last."""
    model = Model(find_candidates(path, "onnxruntime")[0], Options(settings={"slots": 1}))
    lane, frames = model.lanes[0], []
    for picture in [model.warm_up_picture, *pictures]:
        placement = lane.prepare(picture)
        outputs = [array.copy() for array in lane.run()]
        if path.name == "yolo-fastest":
            placement = replace(placement, width=TINY_SIZE, height=TINY_SIZE)
            growth = [len(array[0]) * 3 // 10 for array in outputs]
            outputs = [
                np.pad(array.transpose(1, 2, 0), [(0, more), (0, more), (0, 0)], "wrap")
                for array, more in zip(outputs, growth, strict=True)
            ]
        frames.append((placement, outputs))
    spec = lane.input_spec
    if path.name == "yolo-fastest":
        spec = spec._replace(shape=(3, TINY_SIZE, TINY_SIZE))
    model.close()
    return model, spec, frames


def calibrate(arrays, dtype, axes):
    height, width, channels = arrays[0].shape
    shape = (height, width, channels) if axes == "hwc" else (channels, height, width)
    if dtype in ("float16", "int32"):
        return Spec(shape, dtype, axes, 1 / 4096 if dtype == "int32" else 1.0)
    low, high = min(0, *(a.min() for a in arrays)), max(1, *(a.max() for a in arrays))
    limits = np.iinfo(dtype)
    scale = float(high - low) / (limits.max - limits.min)
    return Spec(shape, dtype, axes, scale, round(limits.min - low / scale))


def quantise(array, spec):
    raw = (array if spec.axes == "hwc" else array.transpose(2, 0, 1)) / spec.scale + spec.zero
    if spec.dtype != "float16":
        raw = np.rint(raw).clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    spare = -spec.shape[2] % 4 if spec.dtype == "int32" else 0  # NNIE pads rows to 16 bytes
    padded = np.zeros((*spec.shape[:2], spec.shape[2] + spare), spec.dtype)
    padded[..., : spec.shape[2]] = raw
    return padded[..., : spec.shape[2]]


def milliseconds(function, *arguments):
    times = []
    for _ in range(REPEATS):
        started = time.thread_time()
        function(*arguments)
        times.append(time.thread_time() - started)
    return 1000 * statistics.median(times)


def in_floats(decode, outputs, specs, placement):
    """The usual way: dequantise and decode every cell, and only then look at the scores."""
    original = Tensor.cells_above
    Tensor.cells_above = lambda self, *_: tuple(np.indices(self.grid).reshape(len(self.grid), -1))
    try:
        pairs = zip(outputs, specs, strict=True)
        floats = [(raw.astype(np.float32) - spec.zero) * spec.scale for raw, spec in pairs]
        return decode(floats, placement, Thresholds())
    finally:
        Tensor.cells_above = original


def measure(model, input, frames, dtype, axes):
    specs = [calibrate(arrays, dtype, axes) for arrays in zip(*(f[1] for f in frames), strict=True)]
    (_, trial), *raw = [(at, list(map(quantise, arrays, specs))) for at, arrays in frames]
    ours = recognise(input, specs, trial, model.metadata.values)[0].decode
    plain = [Spec(spec.shape, "float32", axes) for spec in specs]
    real = [(t - np.float32(s.zero)) * s.scale for t, s in zip(trial, specs, strict=True)]
    whole = recognise(input, plain, real, model.metadata.values)[0].decode
    rows = []
    for placement, outputs in raw:
        result = ours(outputs, placement, Thresholds())
        assert abs(len(result) - len(in_floats(whole, outputs, specs, placement))) <= 1
        rows.append(
            (
                len(result),
                milliseconds(ours, outputs, placement, Thresholds()),
                milliseconds(in_floats, whole, outputs, specs, placement),
                milliseconds(render, result, model.labels, 128_000),
            )
        )
    return np.array(rows).T


def table_or_arithmetic(cells=100, channels=80):
    """Microseconds to dequantise the survivors of a typical frame, each way."""
    raw = np.random.default_rng(0).integers(0, 256, (cells, channels), np.uint8)
    tensor = Tensor.of(0, Spec(raw.shape, "uint8", None, 0.1, 100))
    table = tensor.to_real(np.arange(256))
    return [
        10 * milliseconds(lambda way=way: [way(raw) for _ in range(100)])
        for way in (table.take, tensor.to_real)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, default=Path("../shared/kit"))
    parser.add_argument("--twins", type=Path, help="what the kit's twins.py wrote, if it has run")
    parser.add_argument("--pictures", type=int, default=16)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    files = sorted((arguments.kit / "coco/images").iterdir())[: arguments.pictures]
    pictures = [BgrPicture(cv2.imread(str(file))) for file in files]
    missed = False
    print("| Head | Tensors | Objects | Decode, ms | Slowest | In floats | Ratio | JSON |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        twins = arguments.twins or Path(scratch)
        if not arguments.twins:
            subprocess.run([sys.executable, arguments.kit / "twins.py", twins], check=True)
        for name, dtype, axes, target in CASES:
            folder = twins if name.endswith("-raw") else arguments.kit / "models"
            counts, ours, floats, text = measure(*record(folder / name, pictures), dtype, axes)
            median, usual = np.median(ours), np.median(floats)
            missed |= median > (target or median)
            print(
                f"| {name} | {dtype} {axes} | {counts.mean():.1f} | {median:.2f} | {ours.max():.2f}"
                f" | {usual:.2f} | {usual / median:.0f}x | {np.median(text):.2f} |"
            )
    print(
        "\nSurvivors by table: {:.1f} us; by arithmetic: {:.1f} us".format(*table_or_arithmetic())
    )
    return "a median is over its target" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
