"""Checks on a polygon that is being drawn. Stored settings do not have to pass them."""

from collections.abc import Sequence
from itertools import combinations

Point = tuple[float, float]
Side = tuple[Point, Point]

LEAST_AREA = 1e-5  # of the frame, which is about 20 pixels of 1080p


def polygon_fault(corners: Sequence[Point]) -> str | None:
    """Return the end of a sentence that begins with the polygon's name, or None if it is sound."""
    sides = list(zip(corners, [*corners[1:], corners[0]], strict=True))
    if any(_straddles(a, b) and _straddles(b, a) for a, b in combinations(sides, 2)):
        return "crosses itself"
    if abs(sum(_turn(side, corners[0]) for side in sides)) / 2 < LEAST_AREA:
        return "has no area"
    return None


def _turn(side: Side, point: Point) -> float:
    """Return twice the area of their triangle. The sign says on which side the point lies."""
    (x1, y1), (x2, y2) = side
    return (x2 - x1) * (point[1] - y1) - (y2 - y1) * (point[0] - x1)


def _straddles(one: Side, other: Side) -> bool:
    return _turn(one, other[0]) * _turn(one, other[1]) < -1e-18  # beyond any rounding error
