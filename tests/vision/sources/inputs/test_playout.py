"""Frames get back the times at which they were filmed, however unevenly they arrive."""

import math
from itertools import pairwise

import pytest

from agent.vision.sources.inputs.playout import MAX_DELAY, Playout

FILMED = [number / 10 for number in range(300)]


def timings(arrivals, stamps):
    playout = Playout()
    return [playout.schedule(*frame) for frame in zip(arrivals, stamps, strict=True)]


@pytest.mark.parametrize(
    ("stamps", "error", "bunched"), [(FILMED, 0.01, 0), ([None] * 300, 0.4, 15)]
)
def test_bursts_are_spaced_out_and_keep_their_own_times(stamps, error, bunched):
    """Without stamps the step is an estimate, so a burst's last frame may come too soon."""
    arrivals = [time if time < 10 else math.ceil(time / 2) * 2 for time in FILMED]
    found = timings(arrivals, stamps)
    assert [timing.captured for timing in found] == pytest.approx(FILMED, abs=error)
    assert sum(b.due - a.due < 0.06 for a, b in pairwise(found)) <= bunched
    assert max(timing.due - time for timing, time in zip(found, FILMED, strict=True)) < 2.1


@pytest.mark.parametrize(
    "stamps",
    [
        FILMED,
        [time * 1.1 for time in FILMED],
        [time * 0.9 for time in FILMED],
        [time + 3600 * (time == 5) for time in FILMED],
        [time - 3600 * (time >= 5) for time in FILMED],
        [0] * 300,
    ],
)
def test_an_even_camera_is_not_delayed_whatever_its_clock_says(stamps):
    for timing, arrived in zip(timings(FILMED, stamps), FILMED, strict=True):
        assert timing.due == pytest.approx(arrived, abs=0.02)
        assert timing.captured == pytest.approx(arrived, abs=0.11)


def test_no_frame_is_taken_to_be_older_than_the_limit():
    assert timings([0, 60], [0, 0.1])[1].captured == 60 - MAX_DELAY
