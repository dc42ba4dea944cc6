"""Time to decode the kit's models, as a ratio to another checkout's decoders.

usage: python -m benchmarks.decoding_change OTHER_CHECKOUT [--kit DIR] [--twins DIR]

Both decode the same outputs in one process, taking turns. Times are CPU time.
"""

import argparse
import importlib
import statistics
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from agent.vision.inference.loading import load_best
from agent.vision.sources.frames import BgrPicture
from decoders.heads import recognise
from decoders.results import Thresholds

PICTURES, TURNS = 8, 100


def recognise_of(checkout):
    """Ours stay in use through the names that were imported above."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "decoders"]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    importlib.import_module("decoders")
    del sys.path[0]
    return importlib.import_module("decoders.heads").recognise


def measure(folder, pictures, recognisers):
    """The mean over the pictures of each side's median milliseconds."""
    model = load_best(folder, "onnxruntime")
    lane, medians = model.lanes[0], []
    lane.prepare(model.warm_up_picture)
    evidence = lane.input_spec, lane.output_specs, lane.run(), model.metadata.values
    decodes = [each(*evidence)[0].decode for each in recognisers]
    for picture in pictures:
        placement, outputs, times = lane.prepare(picture), lane.run(), ([], [])
        for side in [0, 1, 1, 0] * (TURNS // 2):
            started = time.thread_time()
            decodes[side](outputs, placement, Thresholds())
            times[side].append(time.thread_time() - started)
        medians.append([1000 * statistics.median(side) for side in times])
    model.close()
    return np.mean(medians, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--kit", type=Path, default=Path("../shared/kit"))
    parser.add_argument("--twins", type=Path, help="what the kit's twins.py wrote")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    files = sorted((arguments.kit / "coco/images").iterdir())[:PICTURES]
    pictures = [BgrPicture(cv2.imread(str(file))) for file in files]
    recognisers = recognise, recognise_of(arguments.other)
    print("| Model | Here, ms | Other, ms | Ratio |\n|---|---|---|---|")
    for parent in filter(None, [arguments.kit / "models", arguments.twins]):
        for folder in sorted(parent.iterdir()):
            with np.errstate(all="ignore"):
                ours, theirs = measure(folder, pictures, recognisers)
            print(f"| {folder.name} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
