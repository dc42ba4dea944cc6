"""This tree beside an earlier release, taking turns: start-up, memory, frame rate and CPU.

python -m benchmarks.against_release [COMMIT]
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import trials
from benchmarks.rig import clip
from benchmarks.trials import DETECTOR, of, ratios, rounds, spread
from tests.support.releases import RELEASES, Release

MEASURES = {
    "start": "Start to first result, s",
    "megabytes": "Memory of both processes, MB",
    "supervisor_megabytes": "Memory of the supervisor, MB",
    "fps": "Frames a second",
    "cpu_ms": "CPU a frame, ms",
    "supervisor_ms": "CPU a frame in the supervisor, ms",
}


def compare(commit, folder):
    # Both are installed alike: in the benchmark's own venv, ours would share library pages with it.
    old, new = (Release.install(commit, folder / name) for name in ("old", "new"))
    new.upgrade()
    video = clip(folder, 640, 360)
    runs = [partial(trials.ours, DETECTOR, video, command=side.command) for side in (new, old)]
    for run in runs:
        run()  # which compiles its modules
    ours, theirs = rounds(*runs)
    print(f"| Measure | This tree | {commit} | Ratio |\n|---|---|---|---|")
    for name, title in MEASURES.items():
        now, then = of(ours, name), of(theirs, name)
        print(f"| {title} | {spread(now)} | {spread(then)} | {spread(ratios(now, then))} |")


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        compare(sys.argv[1] if sys.argv[1:] else RELEASES[-1], Path(scratch))
