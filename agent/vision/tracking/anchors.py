"""Where a rule tests an object. Points are x + yj, in fractions of the frame."""

import math
from collections.abc import Sequence

from agent.config.sources import Rule
from agent.vision.tracking.tracker import Track

MARGIN = 0.2  # of an object's size: how far past an edge it must go to have left it behind
INSET = 1e-3  # keeps a box that the frame cuts off inside a zone drawn to the frame's edge


def anchor(rule: Rule, box: Sequence[float]) -> complex:
    x = (box[0] + box[2]) / 2
    y = box[3] if rule.anchor == "foot" else (box[1] + box[3]) / 2
    if not (INSET < x < 1 - INSET and INSET < y < 1 - INSET):
        x, y = (min(max(value, INSET), 1 - INSET) for value in (x, y))
    return complex(x, y)


def may_count(rule: Rule, track: Track) -> bool:
    """What seems to be a part of a person counts only if the rule asks for it by name."""
    return track.label in rule.classes if rule.classes else not track.is_part


def margin(box: Sequence[float]) -> float:
    return MARGIN * math.sqrt(abs((box[2] - box[0]) * (box[3] - box[1])))
