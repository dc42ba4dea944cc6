"""What tiles and a second stage cost, and what `motion` saves.

python -m benchmarks.tiles [sahi] [motion] [looks]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from agent.config.sources import Source
from agent.vision.inference.loading import load_best
from agent.workbench.offline import outcomes
from benchmarks.pipeline import row
from benchmarks.rig import KIT
from benchmarks.trials import DETECTOR
from tests.runtimes import workshop

ROUNDS = int(os.environ.get("ROUNDS", "3"))
FRAMES = int(os.environ.get("FRAMES", "70"))  # of the campus, at 7 a second
CAMPUS = left, top, right, bottom = 1536, 792, 2304, 1368  # in the middle of a 4K frame


def run(model, classifiers=None, **keys):
    return outcomes(model, "cam", Source(pace=False, **keys), print, classifiers=classifiers)


def sheets(folder):
    """The kit's three 4K sheets of small pictures."""
    write = f"import mosaic, pathlib; mosaic.write_sheets(pathlib.Path({str(folder)!r}), 0)"
    subprocess.run([sys.executable, "-B", "-c", write], cwd=KIT, check=True)
    return sorted(folder.glob("*.jpg"))


def sahi(folder):
    """Each side reads the same JPEG files, after a warm-up. Rounds are interleaved."""
    pictures, model = sheets(folder), load_best(DETECTOR)
    pictures += [picture.with_stem(f"{picture.stem}-again") for picture in pictures]
    for first, again in zip(pictures[:3], pictures[3:], strict=True):
        again.hardlink_to(first)
    command = [workshop.venv("sahi") / "python", Path(__file__).with_name("sahi_loop.py")]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        started, cpu = time.monotonic(), time.process_time()
        (count,) = {each.work["tiles_run"] for each in run(model, url=str(folder), tiles="auto")}
        ours.append([time.monotonic() - started, time.process_time() - cpu])
        said = subprocess.check_output(
            [*command, DETECTOR, *pictures], env=os.environ | workshop.QUIET
        )
        *spent, slices = json.loads(said.splitlines()[-1])
        assert slices + 1 == count
        theirs.append(spent)
    rates = len(pictures) / np.array([ours, theirs])
    row("4K frames a second, against SAHI", *rates[..., 0].tolist())
    row("4K frames a second of CPU, against SAHI", *rates[..., 1].tolist())


def motion(folder):
    """The campus plays in the middle of a still sheet, which is full of things that stay."""
    video, model = folder / "campus-4k.mp4", load_best(DETECTOR)
    inputs = ["-i", sheets(folder)[0], "-i", KIT / "video/campus.mp4"]
    overlay = f"[0]loop=-1:1,settb=1/7,setpts=N,fps=7[still];[still][1]overlay={left}:{top}"
    encoding = ["-frames:v", str(FRAMES), "-pix_fmt", "yuv420p", "-preset", "veryfast", "-g", "14"]
    subprocess.run(
        ["ffmpeg", "-v", "error", *inputs, "-filter_complex", overlay, *encoding, video], check=True
    )
    work, gated = Counter(), []
    for outcome in run(model, url=str(video), tiles="auto", motion=True):
        work += outcome.work
        gated.append(outcome.result)
    row("Share of tiles run with motion", [work["tiles_run"] / work.total()])
    kept, playing = [], []
    for found, outcome in zip(gated, run(model, url=str(video), tiles="auto"), strict=True):
        kept += found_again(outcome.result, found)
        centres = outcome.result.boxes.reshape(-1, 2, 2).mean(axis=1)
        playing += ((centres > CAMPUS[:2]) & (centres < CAMPUS[2:])).all(axis=1).tolist()
    for name, chosen in ("all", np.array(kept)), ("the campus's", np.array(kept)[playing]):
        row(f"Share lost of {name} {len(chosen)} detections", [1 - chosen.mean()])


def found_again(known, found):
    """For each known detection: whether one of its class overlaps it with an IoU of 0.5."""
    a, b = known.boxes[:, None], found.boxes
    shared = (np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])).clip(0).prod(2)
    areas = (a[..., 2:] - a[..., :2]).prod(2) + (b[:, 2:] - b[:, :2]).prod(1)
    alike = known.class_ids[:, None] == found.class_ids
    return (alike & (shared >= 0.5 * (areas - shared))).any(axis=1).tolist()


def looks(folder):
    classifiers = {"kinds": load_best(KIT / "models/yolo11n-cls")}
    keys = {"classify": {"kind": {"model": "kinds"}}, "detect": {"classes": ["person"]}}
    work, video = Counter(), str(KIT / "video/visitors.mp4")
    for outcome in run(load_best(DETECTOR), classifiers, url=video, **keys):
        work += outcome.work
        work.update(seen=len(outcome.result), known=np.count_nonzero(outcome.result.attributes))
    share = work["crops_classified"] / work["seen"]
    row(f"Looks for each of {work['seen']} detections", [share])
    row("Share of them that have the attribute", [work["known"] / work["seen"]])


if __name__ == "__main__":
    print("| Measure | Ours | Theirs | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or ["sahi", "motion", "looks"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
