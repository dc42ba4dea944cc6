"""A classifier gives tracks their attributes in few looks, and zones and lines depend on them."""

import itertools
import json
from collections import Counter
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from agent.config.sources import Source
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.second_stage import SecondStage
from agent.vision.sources.frames import BgrPicture, Frame
from agent.vision.tracking.scene import SceneAnalyser
from decoders.results import Classes, Detections
from tests.support.models import colour_classifier, colour_detector, colour_picture

LABELS, SIZE = ["person", "car"], (400, 200)
BARE, WORN = {"bare": 0.9, "worn": 0.1}, {"worn": 0.8, "bare": 0.2}
STANDING = [100, 50, 130, 120]
PIT = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
GATE = {"points": [[0.5, 0], [0.5, 1]]}
WHEN_BARE = {"when": {"helmet": "bare"}}


class Site:
    """A source at ten frames a second, and a classifier that says whatever is in `says`."""

    independent = False

    def __init__(self, helmet=(), **keys):
        classify = {"helmet": {"model": "helmets", "classes": ["person"], **dict(helmet)}}
        source = Source(url="x", classify=classify, **keys)
        self.stage = SecondStage(source)
        self.analyser = SceneAnalyser(source, itertools.count(1), source.track is not False)
        self.analyser.use(LABELS, 0.25)
        self.says, self.release, self.frames = BARE, 1, 0
        self.work, self.looks, self.events = Counter(), [], []

    def model(self, name):
        return self.says and SimpleNamespace(candidate=self.release)

    def classify(self, name, crop):
        if self.says is None:
            return None
        self.looks.append((self.frames, crop.picture.width))
        scores = np.array(list(self.says.values()))
        scores = Classes(scores, np.arange(len(scores)), self.independent)
        return Outcome(crop, SimpleNamespace(labels=list(self.says)), result=scores)

    def see(self, *boxes, frames=1, class_id=0):
        """The label of each box's helmet, after so many frames."""
        picture, count = BgrPicture(np.zeros((*SIZE[::-1], 3), np.uint8)), len(boxes)
        boxes = np.array(boxes, float).reshape(-1, 4)
        found = Detections(boxes, np.full(count, 0.9), np.full(count, class_id))
        for _ in range(frames):
            frame = Frame("cam", self.frames, picture, 0, self.frames / 10)
            model, windows = SimpleNamespace(labels=LABELS), [Window(0, 0, *SIZE)]
            outcome = Outcome(frame, model, windows=windows, work=self.work)
            describe = partial(self.stage.describe, self, outcome)
            self.last = self.analyser.observe(found, frame.time, SIZE, describe)
            self.events += self.last.events
            self.frames += 1
        return [each.get("helmet", {}).get("label") for each in self.last.detections.attributes]

    def walk(self, start, end):
        for x in range(start, end, 5):
            self.see([x, 50, x + 30, 120])


def test_a_track_gets_a_few_looks_and_then_one_now_and_then():
    site = Site()
    assert site.see(STANDING, frames=60) == ["bare"]
    assert [frame for frame, _ in site.looks] == [0, 3, 6, 36]


def test_one_odd_look_is_outvoted():
    site = Site()
    site.see(STANDING, frames=4)
    site.says = WORN
    site.see(STANDING, frames=3)
    assert list(site.last.detections.attributes) == [{"helmet": {"label": "bare", "score": 0.6667}}]


def test_an_object_that_has_grown_gets_another_look():
    site = Site()
    site.see(STANDING, frames=10)
    for more in range(0, 12, 2):
        site.see([100, 50, 130 + more, 120 + 2 * more])
    assert site.looks[3:] == [(14, 38)]


@pytest.mark.parametrize(
    ("box", "allowed"),
    [([100, 50, 110, 90], {"min_size": 8}), ([0, 50, 30, 120], {"cut_off": True})],
)
def test_tiny_and_cut_off_objects_are_counted_and_not_judged(box, allowed):
    site = Site()
    assert (site.see(box, frames=2), site.work) == ([None], {"crops_unfit": 2})
    assert Site(allowed).see(box) == ["bare"]


def test_only_the_chosen_classes_are_looked_at():
    site = Site()
    assert (site.see(STANDING, class_id=1), site.work) == ([None], {})


def test_the_newest_tracks_go_first_and_the_rest_are_counted():
    site = Site({"max_per_frame": 2})
    crowd = [[x, 50, x + 30, 120] for x in range(10, 260, 50)]
    assert site.see(*crowd) == [None, None, None, "bare", "bare"]
    assert site.work == {"crops_classified": 2, "crops_skipped": 3}
    assert site.see(*crowd, frames=2) == ["bare"] * 5


def test_with_no_tracking_each_frame_is_classified_afresh():
    site = Site(track=False)
    assert site.see(STANDING) == ["bare"]
    site.says = WORN
    assert site.see(STANDING) == ["worn"]


def test_answers_stand_while_the_classifier_is_away_and_a_new_one_is_asked_at_once():
    site, newcomer = Site(), [300, 50, 330, 120]
    site.see(STANDING, frames=10)
    site.says = None
    assert site.see(STANDING, newcomer) == ["bare", None]
    assert site.work["crops_skipped"] == 1
    site.says, site.release = WORN, 2
    assert site.see(STANDING, newcomer) == ["worn", "worn"]


def test_nothing_is_kept_of_a_lost_track():
    site = Site()
    site.see(STANDING, frames=5)
    site.see(frames=40)
    assert (site.stage._attributes["helmet"].votes, site.analyser._attributes) == ({}, {})


def test_a_visit_lasts_while_its_condition_holds():
    site = Site(zones={"pit": PIT | WHEN_BARE, "all": PIT})
    site.see(STANDING, frames=11)
    assert site.last.zones == {"pit": {"person": 1}, "all": {"person": 1}}
    site.says = WORN
    site.see(STANDING, frames=35)
    assert site.last.zones == {"pit": {}, "all": {"person": 1}}
    events = site.events + site.analyser.finish("source_down")
    assert [
        (e["type"], e["name"], e.get("reason"), e["attributes"]["helmet"]["label"]) for e in events
    ] == [
        ("zone_enter", "pit", None, "bare"),
        ("zone_enter", "all", None, "bare"),
        ("zone_exit", "pit", "when", "worn"),
        ("zone_exit", "all", "source_down", "worn"),
    ]


@pytest.mark.parametrize(("says", "crossings"), [(BARE, 1), (WORN, 0), (None, 0)])
@pytest.mark.parametrize("end", [300, 200])  # the second vanishes just past the line
def test_a_line_counts_only_those_who_meet_its_condition(says, crossings, end):
    site = Site(lines={"gate": GATE | WHEN_BARE})
    site.says = says
    site.walk(100, end)
    site.see(frames=40)
    assert [event["attributes"]["helmet"]["label"] for event in site.events] == ["bare"] * crossings


def test_a_condition_must_name_an_attribute():
    with pytest.raises(ValidationError, match="did you mean `helmet`"):
        Site(zones={"pit": PIT | {"when": {"helmt": "bare"}}})


@pytest.fixture
def predict(edge_agent, tmp_path):
    """Runs the colour detector, with a classifier beside it, on one red and one blue cell."""
    picture = cv2.resize(colour_picture(("red", 1, 2), ("blue", 5, 5)), (256, 256))
    cv2.imwrite(str(tmp_path / "site.png"), picture)
    detector = colour_detector(tmp_path / "detector/m.onnx")
    classifier = colour_classifier(tmp_path / "helmets/m.onnx", ("bare", 'a "cap"', "worn"))

    def run(**keys):
        models = {"helmets": str(classifier), "boxes": str(detector)}
        settings = {"models": models, "sources": {"cam": {"url": "site.png", **keys}}}
        (tmp_path / "s.yaml").write_text(json.dumps(settings))
        return edge_agent("predict", detector, "--config", tmp_path / "s.yaml")

    return run


def test_an_attribute_is_what_predict_says_of_the_saved_crop(predict, edge_agent, tmp_path):
    found = json.loads(predict(classify={"helmet": {"model": "helmets"}}).stdout)["detections"]
    picture, crops = cv2.imread(str(tmp_path / "site.png")), tmp_path / "crops"
    crops.mkdir()
    for number, each in enumerate(found):
        left, top, right, bottom = map(round, each["box"])
        cv2.imwrite(str(crops / f"{number}.png"), picture[top:bottom, left:right])
    lines = edge_agent("predict", tmp_path / "helmets", crops).stdout.splitlines()
    best = [json.loads(line)["classes"][0] for line in lines]
    assert {each["label"] for each in best} == {"bare", "worn"}
    assert [each["attributes"]["helmet"] for each in found] == [
        {"label": each["label"], "score": each["score"]} for each in best
    ]


def test_a_crop_with_a_classifier_judges_that_part_alone(predict):
    done = predict(model="helmets", crop=[0.625, 0.625, 0.75, 0.75])
    assert json.loads(done.stdout)["classes"][0]["label"] == "worn"


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"classify": {"helmet": {"model": "boxes"}}}, "`classify.helmet` needs a classifier"),
        ({"model": "helmets", "tiles": "auto"}, "`tiles` needs boxes"),
        (
            {
                "classify": {"h": {"model": "helmets"}},
                "lines": {"a": GATE | {"when": {"h": "bar"}}},
            },
            "did you mean `bare`",
        ),
    ],
)
def test_a_model_that_does_not_suit_is_refused(predict, keys, error):
    done = predict(**keys)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert error in done.stderr


@pytest.mark.parametrize(
    ("says", "independent", "matches"),
    [
        ({"hat": 0.03, "vest": 0.02}, True, []),
        ({"hat": 0.95, "vest": 0.5, "bag": 0.49}, True, ["hat", "vest"]),
        ({"hat": 0.03}, False, []),
        ({"hat": 0.4, "vest": 0.35, "bag": 0.25}, False, ["hat"]),
    ],
)
def test_when_matches_each_independent_label_from_a_half(says, independent, matches):
    site = Site(zones={label: PIT | {"when": {"helmet": label}} for label in says})
    site.says, site.independent = says, independent
    site.see(STANDING, frames=30)
    assert sorted(each["name"] for each in site.events if each["type"] == "zone_enter") == matches
