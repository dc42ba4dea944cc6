"""Tracks hold, and each object counts once, however its boxes waver."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from agent.config.sources import Source
from agent.demo import DETECTOR
from agent.demo.scene import Scene
from agent.vision.inference.loading import load_best
from agent.vision.sources.frames import BgrPicture
from agent.vision.tracking.scene import SceneAnalyser
from decoders.results import Detections, Thresholds
from tests.support.waiting import wait_for

HALL = {"polygon": [[0.45, 0.5], [0.75, 0.5], [0.75, 1], [0.45, 1]], "classes": ["person"]}
EXIT = {"points": [[0.7, 0], [0.7, 1]], "classes": ["person"]}
RULES = {"zones": {"hall": HALL}, "lines": {"exit": EXIT}}
FOR_ALL = {"zones": {"hall": HALL | {"classes": None}}, "lines": {"exit": EXIT | {"classes": None}}}


def analyser_for(labels=("person", "dog"), **settings):
    analyser = SceneAnalyser(Source(url="0", **settings), itertools.count(1), tracking=True)
    analyser.use(labels, 0.25)
    return analyser


def follow(path, rate=10, **settings):
    """Observations of one object, given as (x, score, class) or None in each frame."""
    analyser = analyser_for(**RULES | settings)
    for index, step in enumerate(path):
        rows = np.array([step] if step else [], float).reshape(-1, 3)
        boxes = np.array([[x - 0.05, 0.5, x + 0.05, 0.8] for x in rows[:, 0]]).reshape(-1, 4)
        found = Detections(boxes, rows[:, 1], rows[:, 2].astype(int))
        yield analyser.observe(found, index / rate, (1, 1))


def events(observations):
    return [
        (e["type"], e.get("direction"), e["track_id"]) for seen in observations for e in seen.events
    ]


PASSAGE = [("zone_enter", None, 1), ("line_cross", "out", 1), ("zone_exit", None, 1)]


@pytest.mark.parametrize("rate", [2, 10, 30])
def test_one_passage_at_any_rate(rate):
    path = [(x, 0.9, 0) for x in np.linspace(0.1, 0.95, 8 * rate)]
    assert events(follow(path, rate)) == PASSAGE


def test_weak_missing_and_mislabelled_boxes_split_no_track():
    def waver(index, x):
        return [(x, 0.9, 0), (x, 0.12, 0), None, (x, 0.9, 0), (x, 0.5, 1), (x, 0.9, 0)][index % 6]

    seen = list(follow(itertools.starmap(waver, enumerate(np.linspace(0.1, 0.95, 80)))))
    assert events(seen) == PASSAGE
    assert all(frame.present == {"person": 1} for frame in seen[10:])
    assert all((frame.detections.scores >= 0.25).all() for frame in seen)


def test_jitter_on_an_edge_counts_once_and_a_lost_track_leaves():
    chance = random.Random(0)
    on_edge = [(0.45 + chance.uniform(-0.02, 0.02), 0.9, 0) for _ in range(300)]
    assert events(follow([*on_edge, *[None] * 40])) == [PASSAGE[0], PASSAGE[2]]
    on_line = [(x + 0.25, score, label) for x, score, label in on_edge]
    assert events(follow(on_line, zones={})) == []


def test_a_class_may_have_its_own_threshold():
    seen = follow([(0.5, 0.5, 0)] * 9, detect={"class_conf": {"person": 0.6}})
    assert not any(len(frame.detections) or frame.events for frame in seen)


def test_a_busy_street_is_counted_within_2_percent():
    """A simple pass of a centre over the line is the truth, as no trip turns back."""
    model, counted, true = load_best(DETECTOR), Counter(), Counter()
    lines = {"middle": {"points": [[0.5, 0], [0.5, 1]], "anchor": "center"}}
    for seed in range(3):
        scene, sides = Scene(seed, objects=40, period=20), {}
        analyser = analyser_for(model.labels, lines=lines)
        for time in np.arange(-30, 230) / 10:
            if 0 <= time <= 20:  # each object passes once in a period
                for number, label, (x1, _, x2, _) in scene.truth(time):
                    side = x1 + x2 > scene.size[0]
                    true[label] += sides.setdefault(number, side) != side
                    sides[number] = side
            picture = BgrPicture(scene.picture(time))
            found = model.lanes[0].infer(picture, Thresholds(analyser.floor))
            raised = analyser.observe(found, time, scene.size).events
            counted.update(event["label"] for event in raised if 2.95 < time < 22.95)
    model.close()
    assert true.total() > 90
    assert sum(abs(true[label] - counted[label]) for label in true) <= 0.02 * true.total()


@pytest.mark.peers
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("model", "more"),
    [("yolov8n", {}), ("yolov8n", {"motion": True}), ("yolox-nano", {"max_fps": 3})],
    ids=str,
)
def test_the_kits_six_visits(make_daemon, kit, model, more):
    door = {"url": str(kit / "video/visitors.mp4"), "pace": False, **FOR_ALL, **more}
    daemon = make_daemon(model=str(kit / "models" / model), sources={"door": door}).start()
    daemon.now("status", lambda s: s["sources"]["door"]["state"] == "ended", timeout=1100)
    wait_for(lambda: len(daemon.messages("events/door")) >= 18)
    raised = Counter((e["type"], e.get("direction")) for e in daemon.messages("events/door"))
    assert raised == {event[:2]: 6 for event in PASSAGE}
    assert {event["label"] for event in daemon.messages("events/door")} == {"person"}
