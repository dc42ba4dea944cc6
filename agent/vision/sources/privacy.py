"""Blanking a source's privacy masks, before its pictures reach a model or leave the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from agent.config.sources import Point, Source
from agent.vision.sources.frames import Picture
from agent.vision.sources.pixels.orientation import orient
from backends.contract import Array

MARGIN = 6  # Scaling and coarse colour planes carry a pixel this far into its neighbours.
BLACK = (0, 0, 0)


def as_seen(picture: Picture, source: Source) -> Picture:
    """Turn a camera's picture upright, and put the source's masks on it."""
    upright = orient(picture, source.rotate, source.flip)
    polygons = [mask.polygon for mask in source.privacy.values()]
    return Masked(upright, polygons) if polygons else upright


@dataclass(frozen=True)
class Masked:
    """The masks are drawn after scaling, so that a frame is still converted only once."""

    _picture: Picture
    _polygons: Sequence[Sequence[Point]]

    @property
    def width(self) -> int:
        return self._picture.width

    @property
    def height(self) -> int:
        return self._picture.height

    @property
    def pixel_aspect(self) -> float:
        return self._picture.pixel_aspect

    def scale_into(self, out: Array) -> None:
        self._picture.scale_into(out)
        self._blank(out)

    def bgr(self) -> Array:
        return self._blank(self._picture.bgr().copy())

    def _blank(self, pixels: Array) -> Array:
        height, width, _ = pixels.shape
        margin = math.ceil(MARGIN * max(1, width / self.width, height / self.height))
        for polygon in self._polygons:  # One call for all would leave their overlaps open.
            corners = np.rint(np.multiply(polygon, (width, height)) - 0.5).astype(np.int32)
            cv2.fillPoly(pixels, [corners], BLACK)
            cv2.polylines(pixels, [corners], True, BLACK, 2 * margin + 1)
        return pixels
