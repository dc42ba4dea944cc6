"""How far line counts lie from people's labels, on the kit's recorded detections.

python -m benchmarks.counting [FOLDER]

The error is the sum of |counted - true| over lines and directions, as a share of the true
crossings. The tracker's constants were chosen on upright and level lines, and not on slanted ones.
"""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from agent.config.sources import Source
from agent.vision.sources.reader import RateLimit
from benchmarks.tracking import KIT, analyser_for
from decoders.results import Detections

RATES = (None, 5, 2, 1)


def lines_for(feet):
    levels = np.quantile(feet.imag.clip(0, 0.95), [0.25, 0.5, 0.75]).tolist()
    xs = (0.2, 0.35, 0.5, 0.65, 0.8)
    return {
        "straight": [[[x, 0], [x, 1]] for x in xs] + [[[0, y], [1, y]] for y in levels],
        "slanted": [[[x - lean, 0], [x + lean, 1]] for x in xs for lean in (-0.2, 0.2)]
        + [[[0, 0.2], [1, 1]], [[0, 1], [1, 0.2]]],
    }


def true_crossings(points, people, seconds, feet):
    """A foot changes sides, and stays there for a second or until its labels end."""
    start, end = (complex(*point) for point in points)
    crossings = Counter()
    for person in np.unique(people):
        times, right = seconds[people == person], ((feet - start) / (end - start)).imag > 0
        right = right[people == person]
        home = right[0]
        for time, side in zip(times, right, strict=True):
            if side != home and (right[(times >= time) & (times <= time + 1)] == side).all():
                home = side
                crossings["in" if side else "out"] += 1
    return crossings


def counted(lines, found, info, rate):
    rules = {name: {"points": points} for name, points in lines.items()}
    analyser, limit = analyser_for(Source(url="0", lines=rules)), RateLimit(rate, None)
    size, events = (info["width"], info["height"]), []
    for frame in range(info["frames"]):
        if limit.admits(now := frame / info["fps"]):
            rows = found[found[:, 0] == frame + 1]
            rows = rows[(-rows[:, 5]).argsort(kind="stable")]
            boxes = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]]).clip(0, size * 2)
            seen = Detections(boxes, rows[:, 5], np.zeros(len(rows), int))
            events += analyser.observe(seen, now, size).events
    return Counter((e["name"], e.get("direction")) for e in events + analyser.finish("source_down"))


def main(folder=KIT / "counting"):
    true, wrong, net = Counter(), Counter(), Counter()
    for sequence in sorted(Path(folder).iterdir()):
        info = json.loads((sequence / "info.json").read_text())
        found, truth = (
            np.loadtxt(sequence / f"{name}.csv", delimiter=",", skiprows=1)
            for name in ("detections", "truth")
        )
        frames, people, left, top, width, height = truth[truth[:, 0].argsort()].T[:6]
        feet = (left + width / 2) / info["width"] + 1j * (top + height) / info["height"]
        kinds = lines_for(feet)
        lines = {f"{kind}-{n}": line for kind in kinds for n, line in enumerate(kinds[kind])}
        counts = {rate: counted(lines, found, info, rate) for rate in RATES}
        for name, points in lines.items():
            kind = name.partition("-")[0]
            expected = true_crossings(points, people, frames / info["fps"], feet)
            true[kind] += expected.total()
            for rate, way in itertools.product(RATES, ("in", "out")):
                net[kind, rate] += (excess := counts[rate][name, way] - expected[way])
                wrong[kind, rate] += abs(excess)
    for (kind, rate), count in wrong.items():
        shares = f"error {count / true[kind]:.3f}, total {net[kind, rate] / true[kind]:+.1%}"
        print(f"{true[kind]:,} crossings of {kind} lines, rate {rate or 'full'}: {shares}")


if __name__ == "__main__":
    main(*sys.argv[1:])
