"""How far a count is from the truth, and how sure a few clips can make us of that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, pvariance
from typing import NamedTuple

Z = NormalDist().inv_cdf(0.975)
MIN_CROSSINGS, MIN_CLIPS = 50, 5  # Only clips that have a crossing count towards this.
GOAL = 0.05  # the margin, each way, that counters are commonly sold by


class Pair(NamedTuple):
    """One clip's crossings."""

    counted: int
    true: int
    wrong: int  # the differences by line, direction and label, with none cancelling another


@dataclass(frozen=True)
class Accuracy:
    counted: int
    true: int
    bias: float | None  # counted less true, as a share of true
    error: float | None  # `wrong`, as a share of true
    interval: tuple[float, float] | None  # 95%, of the bias
    enough: bool  # whether there are enough crossings to tell
    more_clips: int | None  # to have enough; None if no crossing gives a rate to go by
    clips_for_5_percent: int | None  # how many more would narrow the interval to that, each way


def accuracy(pairs: Sequence[Pair]) -> Accuracy:
    counted, true = sum(pair.counted for pair in pairs), sum(pair.true for pair in pairs)
    if not true:
        return Accuracy(counted, 0, None, None, None, False, None, None)
    busy = [pair for pair in pairs if pair.counted or pair.true]
    shortfall = max(MIN_CROSSINGS / true, MIN_CLIPS / len(busy))
    interval = _interval(busy) if len(busy) > 1 else None
    narrowing = None
    if interval and shortfall <= 1:
        narrowing = _more(len(pairs), ((interval[1] - interval[0]) / 2 / GOAL) ** 2)
    bias, more = (counted - true) / true, _more(len(pairs), shortfall)
    error = sum(pair.wrong for pair in pairs) / true
    return Accuracy(counted, true, bias, error, interval, not more, more, narrowing)


def _more(clips: int, factor: float) -> int:
    return max(0, math.ceil(clips * factor - 1e-9) - clips)


def _interval(pairs: Sequence[Pair]) -> tuple[float, float]:
    """Return the 95% interval of the bias. It is the union of two intervals.

    Mistakes come in groups, as people do, so the first takes the clip as its unit. It is Student's
    interval for a ratio, with the jackknife's variance and Kish's effective number of clips, both
    of which allow for a few clips having most of the crossings.

    That shrinks to nothing when the clips happen to show few mistakes. So the second is the score
    interval for the least number of mistakes from which a bias could come.
    """
    size, true = len(pairs), sum(pair.true for pair in pairs)
    excess = sum(pair.counted for pair in pairs) - true
    others = [(excess - pair.counted + pair.true) / max(1, true - pair.true) for pair in pairs]
    degrees = max(1, round(true**2 / sum(pair.true**2 for pair in pairs)) - 1)
    margin = _student(degrees) * math.sqrt((size - 1) * pvariance(others))
    low = min(excess / true - margin, -_score_limit(-excess) / true)
    high = max(excess / true + margin, _score_limit(excess) / true)
    return max(-1, low), high


def _score_limit(excess: int) -> float:
    """Return the upper limit of a Poisson count. For none it is 3, as by the rule of three."""
    reach = math.sqrt(3 * abs(excess) + 9 / 4)
    return excess + reach + (1.5 if excess >= 0 else -1.5)


def _student(degrees: int) -> float:
    """Return the 97.5% point of Student's t, from three degrees on by Fisher's expansion."""
    if degrees < 3:
        return (12.706, 4.303)[degrees - 1]
    terms = (
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
    )
    return Z + sum(term / degrees**power for power, term in enumerate(terms, 1))
