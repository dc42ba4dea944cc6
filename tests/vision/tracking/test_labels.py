"""One object has one label in all its events and figures, whatever the model calls it at times."""

import numpy as np
import pytest

from decoders.results import Detections
from tests.vision.tracking.test_counting import EXIT, FOR_ALL, HALL, analyser_for, follow

PERSON, DOG = 0, 1


def walk(wrong, rate=10):
    """It starts in the zone, and leaves over the line."""
    path = enumerate(np.linspace(0.5, 0.95, 8 * rate))
    return list(follow([(x, 0.9, DOG if n in wrong else PERSON) for n, x in path], rate, **FOR_ALL))


@pytest.mark.parametrize(
    ("rate", "wrong"), [(10, range(4)), (10, range(2, 6)), (3, [0]), (10, range(15, 80))]
)
def test_wrong_labels_reach_no_event_and_no_count(rate, wrong):
    seen = walk(wrong, rate)
    assert [event["label"] for frame in seen for event in frame.events] == ["person"] * 3
    assert {label for frame in seen for label in frame.present | frame.zones["hall"]} == {"person"}


def test_the_wait_for_a_label_lasts_a_second_and_costs_no_dwell():
    seen = list(follow([(0.5, 0.9, PERSON)] * 21 + [None] * 40))
    assert [bool(frame.events) for frame in seen].index(True) == 10
    assert [event.get("dwell") for frame in seen for event in frame.events] == [None, 2]


def test_a_passage_that_is_over_within_the_wait_still_counts():
    seen = follow([(x, 0.9, PERSON) for x in np.linspace(0.5, 0.98, 13)] + [None] * 90, rate=20)
    kinds = [event["type"] for frame in seen for event in frame.events]
    assert sorted(kinds) == ["line_cross", "zone_enter", "zone_exit"]


@pytest.mark.parametrize(
    ("outer", "inner", "score", "ahead", "classes", "counted"),
    [
        ("person", "skateboard", 0.4, 0, None, ["person"]),
        ("person", "skateboard", 0.4, 0, ["skateboard"], ["skateboard"]),
        ("person", "skateboard", 0.4, 0.1, None, ["person", "skateboard"]),
        ("person", "helmet", 0.85, 0, None, ["helmet", "person"]),
        ("bus", "person", 0.4, 0, None, ["bus", "person"]),
    ],
)
def test_a_doubtful_thing_within_a_person_counts_only_by_name(
    outer, inner, score, ahead, classes, counted
):
    rule = {"classes": classes}
    analyser = analyser_for(
        (outer, inner), zones={"hall": HALL | rule}, lines={"exit": EXIT | rule}
    )
    events = []
    for index, x in enumerate(np.linspace(0.3, 0.85, 80)):
        boxes = [[x - 0.06, 0.3, x + 0.06, 0.9], [x + ahead - 0.03, 0.6, x + ahead + 0.03, 0.8]]
        found = Detections(np.array(boxes), np.array([0.9, score]), np.arange(2))
        events += analyser.observe(found, index / 10, (1, 1)).events
    for kind in ("zone_enter", "line_cross"):
        assert sorted(event["label"] for event in events if event["type"] == kind) == counted
