"""A crossing counts at any speed and rate, and a bad box makes none."""

import itertools

import numpy as np
import pytest

from decoders.results import Detections
from tests.vision.tracking.test_counting import analyser_for

UPRIGHT, LEVEL = [[0.5, 0], [0.5, 1]], [[0, 0.5], [1, 0.5]]


def box(x, foot=0.8, width=0.05, height=0.2, score=0.9):
    return [x - width / 2, foot - height, x + width / 2, foot, score]


def watch(frames, rate, points=UPRIGHT):
    """Each frame is a list of boxes. Returns the crossings, and each frame's track ids."""
    analyser, events, ids = analyser_for(lines={"gate": {"points": points}}), [], []
    for index, boxes in enumerate([*frames, *[[]] * max(4 * rate, 8)]):
        rows = np.array(boxes, float).reshape(-1, 5)
        found = Detections(rows[:, :4].clip(0, 1), rows[:, 4], np.zeros(len(rows), int))
        seen = analyser.observe(found, index / rate, (1, 1))
        events += seen.events
        ids.append(seen.detections.track_ids.tolist())
    return events, ids[: len(frames)]


@pytest.mark.parametrize("score", [0.3, 0.9])
@pytest.mark.parametrize(("rate", "speed"), [(1, 2), (2, 4), (5, 7), (10, 7), (30, 7), (30, 0.3)])
def test_any_speed_in_any_direction(rate, speed, score):
    """Speeds are in sizes a second: a walker makes about 1.5, and a car in town 5."""
    way = np.arange(0.1, 0.9, 0.1 * speed / rate)
    across = [[box(at, 0.8, 0.1, 0.1, score)] for at in way]
    down = [[box(0.3, at, 0.1, 0.1, score)] for at in way]
    for frames, points, direction in [(across, UPRIGHT, "out"), (down, LEVEL, "in")]:
        (crossing,), _ = watch(frames, rate, points)
        assert (crossing["direction"], crossing["track_id"]) == (direction, 1)


def test_legs_that_are_hidden_for_two_seconds_cross_nothing_and_keep_their_id():
    whole, half = [box(0.5, 0.58)], [box(0.5, 0.47, height=0.09)]
    events, ids = watch([whole] * 10 + [half] * 20 + [whole] * 10, 10, LEVEL)
    assert events == [] and set(itertools.chain(*ids)) == {1}


def test_a_short_step_over_the_line_is_none_and_swaying_on_it_is_one():
    def crossings(*stays):
        frames = [[box(x)] for x, seconds in stays for _ in range(round(10 * seconds))]
        return [event.get("direction") for event in watch(frames, 10)[0]]

    assert crossings((0.48, 2), (0.52, 0.8), (0.48, 2)) == []
    assert crossings(*[(0.485, 2), (0.515, 2)] * 3) == ["out"]
    assert crossings((0.475, 2), (0.525, 2), (0.475, 2)) == ["out", "in"]


def test_a_crossing_seen_once_counts_and_one_not_seen_says_so():
    def crossings(rate, *xs):
        frames = [[box(x, width=0.3, height=0.7)] for x in xs]
        return [
            (event.get("direction"), event.get("estimated")) for event in watch(frames, rate)[0]
        ]

    assert crossings(1, 0.42, 0.59) == [("out", None)]
    assert crossings(1, 0.15, 0.3, 0.45) == [("out", True)]
    assert crossings(10, *np.linspace(0.15, 0.45, 21)) == []


def test_a_sure_box_in_a_crowd_is_tracked_and_a_doubtful_one_is_not():
    def ids(score):
        return watch([[box(0.3), box(0.305, 0.75, 0.04, 0.12, score)]] * 5, 10)[1][-1]

    assert (ids(0.8), ids(0.4)) == ([1, 2], [1, 0])


@pytest.mark.parametrize(("others", "crossings"), [(0, 1), (15, 0)])
def test_who_is_hidden_keeps_the_id_but_in_a_crowd_crosses_nothing(others, crossings):
    crowd = [box(0.06 * n + 0.05, 0.3) for n in range(others)]
    frames = [[box(0.44)]] * 15 + [[]] * 45 + [[box(0.56)]] * 15
    events, ids = watch([boxes + crowd for boxes in frames], 30)
    assert (len(events), ids[-1][0]) == (crossings, 1)


@pytest.mark.parametrize("rate", [3, 10, 20])
@pytest.mark.parametrize(("speed", "post"), [(0.3, 0.2), (0.12, 0.12), (0.06, 0.12)])
def test_who_passes_behind_a_post_on_the_line_counts_once(rate, speed, post):
    def in_sight(x):
        parts = (x - 0.05, min(x + 0.05, 0.5 - post / 2)), (max(x - 0.05, 0.5 + post / 2), x + 0.05)
        return [[left, 0.3, right, 0.7, 0.9] for left, right in parts if right - left > 0.003]

    events, ids = watch([in_sight(x) for x in np.arange(0.3, 0.7, speed / rate)], rate)
    assert (len(events), ids[-1]) == (1, [1])


@pytest.mark.parametrize("seconds", [0.5, 2])
@pytest.mark.parametrize("at", [0.497, 0.503])
def test_who_waits_unseen_on_the_line_counts_once(at, seconds):
    walk = [[box(at + 0.03 * step, width=0.1, height=0.4)] for step in range(-10, 11)]
    events, ids = watch(walk[:11] + [[]] * round(10 * seconds) + walk[11:], 10)
    assert len(events) == 1 and set(itertools.chain(*ids)) == {1}


def test_a_vehicle_that_shrinks_as_it_recedes_passes_between_a_short_lines_ends():
    nears = 1 / np.arange(1, 4, 0.15)
    frames = [[box(0.2 + 0.5 * n, 0.2 + 0.7 * n, 0.25 * n, 0.35 * n)] for n in nears]
    (crossing,), _ = watch(frames, 5, [[0.36, 0.48], [0.425, 0.48]])
    assert crossing["direction"] == "out"


def test_who_comes_in_over_the_edge_keeps_one_id_as_the_box_grows():
    def rising(height):
        return [box(0.3, 0.99, 0.24, height)]

    _, ids = watch([rising(0.12), rising(0.3), [], rising(0.66), rising(0.8)], 5)
    assert set(itertools.chain(*ids)) == {1}
