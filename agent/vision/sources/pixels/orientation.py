"""Turning a picture upright, after it has been scaled down and so is cheap to turn."""

from dataclasses import dataclass

import cv2

from agent.vision.sources.frames import Picture
from agent.vision.sources.pixels.scratch import Scratch
from backends.contract import Array

_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}
_scratch = Scratch()


@dataclass(frozen=True)
class Oriented:
    """Every mix of quarter turns and flips is these three steps, in this order."""

    picture: Picture
    transposed: bool = False
    mirrored: bool = False
    upended: bool = False

    @property
    def width(self) -> int:
        return self.picture.height if self.transposed else self.picture.width

    @property
    def height(self) -> int:
        return self.picture.width if self.transposed else self.picture.height

    @property
    def pixel_aspect(self) -> float:
        return 1 / self.picture.pixel_aspect if self.transposed else self.picture.pixel_aspect

    def scale_into(self, out: Array) -> None:
        if self.transposed:
            unrotated = _scratch.array(out.shape[1], out.shape[0], 3)
            self.picture.scale_into(unrotated)
            cv2.transpose(unrotated, dst=out)
        else:
            self.picture.scale_into(out)
        self._flip(out, out)

    def bgr(self) -> Array:
        pixels = self.picture.bgr()
        return self._flip(cv2.transpose(pixels) if self.transposed else pixels, None)

    def _flip(self, pixels: Array, out: Array | None) -> Array:
        code = _FLIP_CODES.get((self.mirrored, self.upended))
        return pixels if code is None else cv2.flip(pixels, code, dst=out)


def orient(picture: Picture, clockwise: int, flip: str | None = None) -> Picture:
    """Rotate by a multiple of 90 degrees, then flip."""
    if not clockwise and not flip:
        return picture
    was = picture if isinstance(picture, Oriented) else Oriented(picture)
    transposed, mirrored, upended = was.transposed, was.mirrored, was.upended
    for _ in range(clockwise // 90 % 4):
        transposed, mirrored, upended = not transposed, not upended, mirrored
    mirrored ^= flip in ("horizontal", "both")
    upended ^= flip in ("vertical", "both")
    return Oriented(was.picture, transposed, mirrored, upended)
