"""Two answers agree if they differ by no more than quantisation makes them, whatever the task."""

import json

import numpy as np
import pytest

from agent.vision.checks.answers import as_answer
from agent.vision.checks.comparison import compare
from agent.vision.checks.known_answers.cases import Cases
from agent.vision.sources.frames import BgrPicture
from decoders.results import Classes, Depth, Detections, Regions
from tests.support.models import COLOURS, colour_picture


def detections(shift=0, label=0, score=0.9):
    return Detections(np.array([[0.0, 0, 40, 40]]) + shift, np.array([score]), np.array([label]))


def classes(*order):
    return Classes(np.array([0.5, 0.3, 0.2]), np.array(order))


def regions(share):
    class_map = np.tile(np.arange(100) >= 100 * share, (100, 1)).astype(np.uint8)
    return Regions(class_map, np.array([0, 1]), np.array([share, 1 - share]))


def misses(known, found):
    answers = (as_answer(r, COLOURS, BgrPicture(colour_picture())) for r in (known, found))
    return [miss for miss in compare(*answers) if miss]


@pytest.mark.parametrize(
    ("known", "near", "far", "reason"),
    [
        (detections(), detections(shift=2), detections(shift=15), "but found nothing"),
        (detections(), detections(), detections(label=1), "but found green 0.90"),
        (detections(), detections(score=0.7), detections(score=0.3), "but found red 0.30"),
        (classes(0, 1, 2), classes(1, 0, 2), classes(2, 1, 0), "but found blue 0.50"),
        (regions(0.7), regions(0.65), regions(0.3), "but found mostly green"),
        (*(Depth(np.full((2, 2), metres)) for metres in (5.0, 5.3, 7.0)), "but found 7.00 m"),
    ],
)
def test_small_differences_pass_and_large_ones_are_described(known, near, far, reason):
    assert misses(known, near) == []
    assert reason in misses(known, far)[0]


def test_known_answers_keep_their_released_keys():
    answer = {"sightings": [{"label": "red", "score": 0.9}], "classes": [], "metres": []}
    case = {"picture": "0.png", "origin": "red.png", "answer": answer, "mirrored": answer}
    released = {"schema": 1, "cases": [case]}
    cases = Cases.model_validate(released)
    assert cases.cases[0].swapped.predictions[0].label == "red"
    assert json.loads(cases.model_dump_json(by_alias=True, exclude_none=True)) == released
