"""Finding what has moved in a picture. Noise, a change of light and a clock are no movement."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from agent.config.sources import Point
from agent.vision.sources.frames import Picture
from agent.vision.sources.pixels.scratch import Scratch
from backends.contract import Array

WIDTH, HEIGHT = 160, 90  # of the thumbnails that are compared, at least
TILE_CELLS = 80  # across a tile's part of a thumbnail, so that small objects show
MAX_DETAIL = 4  # times that least size
CHANGE = 14  # of 255, in any colour: above a camera's noise once that is averaged
NOISE_MARGIN = 6  # In a noisier picture, a change must be this many times the typical one.
MAX_GAIN, MAX_OFFSET = 2, 60  # More than this may be an object that fills the view.
SPARSE = np.s_[::5, ::5]  # These cells are enough to judge the light and the noise by.

# A small place that changes from look to look, while no track moves, is taken to flicker.
MAX_FLICKER_SHARE = 0.02
FLICKER_STEP = 0.9  # seconds, at least, between two looks that count
FLICKER_LOOKS = 3  # It takes this many to learn such a place, and two to forget it.

_scratch = Scratch()


class Thumbnail:
    """The latest picture, small and smoothed."""

    def __init__(self, tile_share: float) -> None:
        """`tile_share` is the width of the narrowest window, as a share of the frame's."""
        detail = min(math.ceil(TILE_CELLS / WIDTH / tile_share), MAX_DETAIL)
        self.width, self.height = WIDTH * detail, HEIGHT * detail
        self.pixels = np.zeros((self.height, self.width, 3), np.uint8)

    def update(self, picture: Picture) -> None:
        sample = _scratch.array(2 * self.height, 2 * self.width, 3)
        picture.scale_into(sample)
        halved = cv2.resize(sample, (self.width, self.height), interpolation=cv2.INTER_AREA)
        cv2.blur(halved, (3, 3), self.pixels)

    def cells_at(self, points: Sequence[Point] | Array) -> Array:
        """From fractions of the frame to columns and rows."""
        return np.asarray(np.multiply(points, (self.width - 1, self.height - 1)).round(), np.int32)


class Part:
    """A window's part of the thumbnail.

    It is compared with how it was when the model last saw it, so that slow movement adds up.
    """

    def __init__(self, thumbnail: Thumbnail, corners: Array) -> None:
        self._thumbnail = thumbnail
        cells = corners.reshape(2, 2) * (thumbnail.width, thumbnail.height)
        self._origin = left, top = np.floor(cells[0]).astype(np.int32)
        right, bottom = np.ceil(cells[1]).astype(int)
        self._slices = np.s_[top:bottom, left:right]
        self._now = self.of(thumbnail.pixels)
        self._then = np.zeros_like(self._now)
        self._changed, self._flickers = np.zeros((2, *self._now.shape[:2]), np.uint8)
        self.cells = self._changed.size
        self.remembered_at = self._learnt_at = -math.inf

    def of(self, cells: Array) -> Array:
        """Its part of an array that is laid out like the thumbnail."""
        return cells[self._slices]

    def movement(self, least: float, ignored: Iterable[Sequence[Point]]) -> Array | None:
        """A mask of the cells that have moved, or None if there are fewer than `least`."""
        moved = _differs(self._now, self._then, CHANGE)
        for polygon in ignored:
            outline = [self._thumbnail.cells_at(polygon) - self._origin]
            cv2.fillPoly(moved, outline, 0)
            cv2.polylines(moved, outline, True, 0, 3)  # Smoothing spreads a change over the edge.
        if cv2.countNonZero(moved) < least:
            return None
        moved &= _differs_in_any_light(self._now, self._then)
        self._changed |= moved
        moved[self._flickers >= FLICKER_LOOKS] = 0
        return moved if cv2.countNonZero(moved) >= least else None

    def blank_boxes(self, mask: Array, boxes: Array) -> None:
        for corners in boxes.reshape(-1, 2, 2):
            first, last = (self._thumbnail.cells_at(corners) - self._origin).tolist()
            cv2.rectangle(mask, first, last, 0, cv2.FILLED)

    def remember(self, time: float, learn: bool) -> None:
        """The model is seeing it. Without `learn`, its changes may well be an object's."""
        self._then[:], self.remembered_at = self._now, time
        if time - self._learnt_at >= FLICKER_STEP:
            if learn and cv2.countNonZero(self._changed) <= MAX_FLICKER_SHARE * self.cells:
                changed = cv2.dilate(self._changed, np.ones((5, 5), np.uint8)) > 0
                more = np.minimum(self._flickers + 1, FLICKER_LOOKS + 1)
                self._flickers[:] = np.where(changed, more, np.maximum(self._flickers, 1) - 1)
            self._changed[:], self._learnt_at = 0, time


def _differs(now: Array, then: Array, limit: float) -> Array:
    return cv2.bitwise_not(cv2.inRange(cv2.absdiff(now, then), (0, 0, 0), (limit,) * 3))


def _differs_in_any_light(now: Array, then: Array) -> Array:
    """The light may have multiplied each colour, as exposure does, or added to it, as haze does."""
    lit = then[SPARSE].any(axis=2)  # A privacy mask is black in any light.
    if not lit.any():
        return _differs(now, then, CHANGE)
    after, before = (each[SPARSE][lit].T.astype(np.float32) + 1 for each in (now, then))
    gains = _median(after / before).clip(1 / MAX_GAIN, MAX_GAIN)
    offsets = _median(after - before).clip(-MAX_OFFSET, MAX_OFFSET)
    errors = abs(after - before * gains[:, None]), abs(after - before - offsets[:, None])
    noise = min(float(_median(each.ravel())) for each in errors)
    limit = min(max(CHANGE, NOISE_MARGIN * noise), MAX_OFFSET)
    multiplied = cv2.transform(then, np.diag(gains))
    added = cv2.transform(then, np.column_stack([np.eye(3), offsets]))
    return cv2.bitwise_and(_differs(now, multiplied, limit), _differs(now, added, limit))


def _median(rows: Array) -> Array:
    """Several times as fast as NumPy's own on so few values."""
    middle = rows.shape[-1] // 2
    return np.partition(rows, middle)[..., middle]
