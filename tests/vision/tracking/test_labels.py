"""One object has one label in all its events and figures, whatever the model calls it at times."""

import numpy as np
import pytest

from tests.vision.tracking.test_counting import EXIT, HALL, follow

PERSON, DOG = 0, 1
FOR_ALL = {"zones": {"hall": HALL | {"classes": None}}, "lines": {"exit": EXIT | {"classes": None}}}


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
