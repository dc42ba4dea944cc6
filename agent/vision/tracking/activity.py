"""What a source's tracks and rules say about which frames they need."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agent.config.sources import Point
from backends.contract import Array


class Activity(NamedTuple):
    """As of the last frame that the model saw. Boxes are in fractions of the frame."""

    busy: bool = True  # Something is under way that a skipped frame could miss.
    occupied: bool = False  # An object is in view, of a kind that the rules count.
    moving: Array = np.zeros((0, 4))  # the tracks that are not at rest
    standing: Array = np.zeros((0, 4))  # the people who are
    next_alert: float = math.inf  # when a `zone_dwell` falls due, in the frames' time
    ignored: Sequence[Sequence[Point]] = ()  # the polygons in which nothing counts
