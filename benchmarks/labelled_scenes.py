"""Recorded detections with people's own labels, and the tracker's counts on them."""

import itertools
import json
from collections import Counter, defaultdict

import numpy as np

from agent.config.sources import Line, Route, Rule
from agent.vision.sources.reader import RateLimit
from agent.vision.tracking.anchors import anchor
from agent.vision.tracking.lines import LineCounter
from agent.vision.tracking.routes import RouteCounter
from agent.vision.tracking.scene import WEAK_SCORE
from agent.vision.tracking.tracker import Measurements, Tracker
from benchmarks.tracking import KIT

CONF = 0.25
XS = (0.2, 0.35, 0.5, 0.65, 0.8)  # of the upright lines
BY_FOOT = Rule()


class Recording:
    """One detector's boxes for one scene."""

    def __init__(self, folder):
        self.scene = folder.name.removesuffix("-yolov8n")
        info = json.loads((folder / "info.json").read_text())
        self._fps, size = info["fps"], (info["width"], info["height"])
        found, truth = (
            np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
            for name in ("detections", "truth")
        )
        found = found[found[:, 5] >= WEAK_SCORE]
        found, truth = found[(-found[:, 5]).argsort(kind="stable")], truth[truth[:, 0].argsort()]
        boxes = _corners(found[:, 1:5] / (size * 2)).clip(0, 1)
        visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        self._frames = []
        for frame in range(info["frames"]):
            rows = (found[:, 0] == frame + 1) & visible
            scores = found[rows, 5]
            seen = Measurements(boxes[rows], scores, np.zeros(len(scores), int), scores >= CONF)
            self._frames.append(seen)

        left, _, right, bottom = _corners(truth[:, 2:6] / (size * 2)).T
        feet = (left + right) / 2 + 1j * bottom
        self._lines = {name: Line(points=points) for name, points in _lines_for(feet).items()}
        self._crossings = defaultdict(list)  # by person: each time and line
        self.true = Counter()
        for person, name in itertools.product(np.unique(truth[:, 1]), self._lines):
            rows = truth[:, 1] == person
            sides = _is_right_of(self._lines[name], feet[rows])
            for time, way in _crossings(truth[rows, 0] / self._fps, sides):
                self._crossings[person].append((time, name))
                self.true[name, way] += 1

    def counted(self, rate):
        """Count the crossings by line and direction, at so many frames a second."""
        counts = Counter()
        for path in self._paths(rate):
            feet = [anchor(BY_FOOT, track.steady) for _, track in path]
            feet = np.array([*feet, *(feet + np.array([track.stride for _, track in path]))])
            for name, line in self._lines.items():
                # Most tracks stay on one side of a line, and skipping them saves most of the time.
                if len(set(_is_right_of(line, feet).tolist())) == 2:
                    events = _follow(LineCounter(name, line), path)
                    counts.update((name, event["direction"]) for event in events)
        return counts

    def journeys(self, rate):
        """For each pair of upright lines: how far apart they are, and true and counted routes."""
        frames = list(self._tracked(rate))
        upright = [("straight", number) for number in range(len(XS))]
        for pair in itertools.combinations(upright, 2):
            names = dict(zip(pair, "ab", strict=True))
            routes = {a + b: Route(**{"from": a, "to": b}) for a, b in ("ab", "ba")}
            true = Counter()
            for crossings in self._crossings.values():
                own = [(time, names[line]) for time, line in sorted(crossings) if line in names]
                steps = [(a + b, end - start) for (start, a), (end, b) in itertools.pairwise(own)]
                true.update(
                    [n for n, took in steps if n in routes and took <= routes[n].within][:1]
                )
            lines = [LineCounter(names[line], self._lines[line]) for line in pair]
            counted = Counter(event["name"] for event in _routes_taken(frames, lines, routes))
            yield round(XS[pair[1][1]] - XS[pair[0][1]], 2), true, counted

    def _tracked(self, rate):
        """Yield each frame's time and living tracks."""
        tracker, limit = Tracker(itertools.count(1)), RateLimit(rate, None)
        tracker.use(["person"], np.array([CONF]))
        for frame, found in enumerate(self._frames):
            if limit.admits(now := frame / self._fps):
                tracker.update(found, now)
                yield now, tracker.tracks()

    def _paths(self, rate):
        paths = defaultdict(list)
        for now, tracks in self._tracked(rate):
            for track in tracks:
                if not track.unseen:
                    paths[track.id].append((now, track))
        return paths.values()


def _routes_taken(frames, lines, routes):
    counter, before = RouteCounter(routes), set()
    for now, tracks in [*frames, (0, [])]:
        alive, seen = {each.id for each in tracks}, [each for each in tracks if not each.unseen]
        lost, before = before - alive, alive
        crossings = [event for line in lines for event in line.update(seen, now)]
        crossings += [event for line in lines for each in lost if (event := line.lose(each))]
        yield from (e for e in counter.update(crossings, tracks, lost) if e["type"] == "route")


def recordings():
    return [Recording(folder) for folder in sorted((KIT / "counting").iterdir())]


def _follow(line, path):
    return [event for now, track in path for event in line.update([track], now)] + line.finish(
        "lost"
    )


def _corners(boxes):
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _lines_for(feet):
    """Name each line by its kind and a number."""
    levels = np.quantile(feet.imag.clip(0, 0.95), [0.25, 0.5, 0.75]).tolist()
    kinds = {
        "straight": [[[x, 0], [x, 1]] for x in XS] + [[[0, y], [1, y]] for y in levels],
        "slanted": [[[x - lean, 0], [x + lean, 1]] for x in XS for lean in (-0.2, 0.2)]
        + [[[0, 0.2], [1, 1]], [[0, 1], [1, 0.2]]],
    }
    return {(kind, n): line for kind in kinds for n, line in enumerate(kinds[kind])}


def _is_right_of(line, feet):
    start, end = (complex(*point) for point in line.points)
    return ((feet - start) / (end - start)).imag > 0


def _crossings(times, sides):
    """A foot crosses when it changes sides and stays for a second, or until its labels end."""
    home = sides[0]
    for at in np.flatnonzero(sides[1:] != sides[:-1]) + 1:
        if sides[at] != home and (sides[at:][times[at:] <= times[at] + 1] == sides[at]).all():
            home = sides[at]
            yield times[at], "in" if home else "out"
