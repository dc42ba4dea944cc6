"""The interval covers the true bias as often as it says, and clips are chosen evenly."""

import random

import numpy as np
import pytest

from agent.fleet.audit.accuracy import Pair, accuracy
from agent.protocol.clips import MARGIN, Tally, choose_starts


@pytest.mark.parametrize(
    ("clips", "rate", "missed", "doubled", "is_uneven"),
    [(12, 10, 0.1, 0.03, False), (12, 20, 0.05, 0.05, False), (24, 6, 0.08, 0.02, True)],
)
def test_the_interval_covers_the_true_bias(clips, rate, missed, doubled, is_uneven):
    chance, size = np.random.default_rng(7), (1000, clips)
    true = chance.poisson(chance.gamma(2, rate / 2, size) if is_uneven else rate, size)
    misses = chance.beta(2, 2 / missed - 2, size) if is_uneven else missed
    counted = true - chance.binomial(true, misses) + chance.poisson(doubled * true)
    intervals = [
        accuracy([Pair(*pair, 0) for pair in zip(*audit, strict=True)]).interval
        for audit in zip(counted.tolist(), true.tolist(), strict=True)
    ]
    assert 930 <= sum(low <= doubled - missed <= high for low, high in intervals) <= 980


def test_a_sample_with_no_mistake_does_not_prove_that_there_are_none():
    found = accuracy([Pair(10, 10, 0)] * 10)
    assert (found.bias, found.enough) == (0, True)
    assert found.interval == pytest.approx((-0.03, 0.03))


def test_too_few_crossings_have_a_bias_and_ask_for_more_clips():
    found = accuracy([Pair(1, 2, 1), Pair(3, 3, 0), Pair(0, 0, 0)])
    assert (found.bias, found.enough, found.more_clips) == (-0.2, False, 27)
    assert accuracy([Pair(2, 0, 2)] * 3).bias is None


def test_each_part_of_the_open_time_gets_one_clip():
    for seed in range(20):
        starts = choose_starts(4, 60, 86_400, random.Random(seed), lambda at: 3600 <= at <= 18_000)
        assert [round((start - 3600) / 3600 - 0.495) for start in starts] == [0, 1, 2, 3]
    assert choose_starts(3, 10, 30, random.Random(0)) == [0, 10, 20]


def test_a_crossing_belongs_to_the_clip_in_which_it_passed_the_line():
    tally = Tally()
    for label, passed, counted in [("early", 9.5, 10.5), ("last", 19.5, 21), ("slow", 19, 29)]:
        event = {"type": "line_cross", "name": "a", "direction": "in", "label": label}
        tally.add([event | {"passed_at": passed}], counted)
    assert tally.counts(["a"], 10, 10) == {"a": {"in": {"last": 1}, "out": {}}}
    assert tally.counts(["a"], 29 - MARGIN, 1)["a"]["in"] == {"slow": 1}
