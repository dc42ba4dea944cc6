"""The parts of a frame that a model is shown: a crop, and tiles of it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agent.config.sources import MAX_TILES, Source
from agent.vision.sources.frames import BgrPicture
from backends.contract import Array
from decoders.results import Detections, Mask

OVERLAP = 1 / 6  # of a tile's side, at least
MAX_SHRINK = 1.15  # `auto` scales tiles down by up to this, if that saves a row or a column


class Window(NamedTuple):
    """A rectangle of a frame, in whole pixels."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def holds(self, boxes: Array) -> Array:
        inside = (boxes[..., :2] >= self[:2]) & (boxes[..., 2:] <= self[2:])
        return np.asarray(inside.all(axis=-1))

    def cut(self, pixels: Array) -> BgrPicture:
        return BgrPicture(pixels[self.top : self.bottom, self.left : self.right])


def _crop_window(source: Source, width: int, height: int) -> Window:
    """Return the source's crop in pixels. It is at least one pixel wide and high."""
    fractions = source.crop or (0, 0, 1, 1)
    left, top, right, bottom = (
        round(part * side) for part, side in zip(fractions, (width, height) * 2, strict=True)
    )
    left, top = min(left, width - 1), min(top, height - 1)
    return Window(left, top, max(right, left + 1), max(bottom, top + 1))


def windows(source: Source, size: tuple[int, int], input_size: tuple[int, int]) -> list[Window]:
    """Return the whole crop, and then its tiles if it has several. Sizes are width, height."""
    whole = _crop_window(source, *size)
    if source.tiles is None:
        return [whole]
    lengths = whole.width, whole.height
    if source.tiles == "auto":
        counts, sides = _fit(lengths, input_size)
    else:
        counts = list(source.tiles)
        sides = [math.ceil(length / _span(n)) for length, n in zip(lengths, counts, strict=True)]
    columns, rows = (
        np.unique(np.linspace(start, start + length - side, count).round()).astype(int).tolist()
        for start, length, side, count in zip(whole[:2], lengths, sides, counts, strict=True)
    )
    tiles = [Window(x, y, x + sides[0], y + sides[1]) for y in rows for x in columns]
    return [whole, *tiles] if len(tiles) > 1 else [whole]


def _span(count: int) -> float:
    """Return the length that this many overlapping tiles cover, where one tile is 1."""
    return count - (count - 1) * OVERLAP


def _fit(lengths: tuple[int, int], input_size: tuple[int, int]) -> tuple[list[int], list[int]]:
    """Return the counts and sides of the fewest tiles that are about the input's size."""
    spans = np.divide(lengths, input_size)
    shrink = MAX_SHRINK
    while (
        counts := np.ceil((spans / shrink - OVERLAP) / (1 - OVERLAP)).clip(1)
    ).prod() > MAX_TILES:
        shrink *= 1.05
    scale = max(1, *(span / _span(count) for span, count in zip(spans, counts, strict=True)))
    sides = np.minimum(np.rint(np.multiply(input_size, scale)), lengths)
    return counts.astype(int).tolist(), sides.astype(int).tolist()


def in_frame(found: Detections, window: Window, size: tuple[int, int]) -> Detections:
    """Move detections from a window's coordinates to those of its frame."""
    x, y = window.left, window.top
    found = replace(found, boxes=np.add(found.boxes, (x, y, x, y)))
    if found.keypoints is not None:
        found = replace(found, keypoints=np.add(found.keypoints, (x, y, 0)))
    if found.obb is not None:
        found = replace(found, obb=np.add(found.obb, (x, y, 0, 0, 0)))
    if found.masks is not None:
        masks = [_mask_in_frame(mask, window, size) for mask in found.masks]
        found = replace(found, masks=np.array(masks, object))
    return found


def _mask_in_frame(mask: Mask, window: Window, size: tuple[int, int]) -> Mask:
    """Move a window's mask onto a grid of the same cells that covers the whole frame."""
    down, across = mask.grid[0] / window.height, mask.grid[1] / window.width
    grid = round(size[1] * down), round(size[0] * across)
    left, top = mask.left + round(window.left * across), mask.top + round(window.top * down)
    return Mask(mask.patch[: grid[0] - top, : grid[1] - left], left, top, grid)
