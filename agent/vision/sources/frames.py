"""A frame on its way from a source to a model."""

from dataclasses import dataclass
from typing import Protocol

import cv2

from backends.contract import Array


class Picture(Protocol):
    """Upright pixels, converted only when asked for: most frames of a fast camera never are."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width over its height, as it is meant to be shown."""

    def scale_into(self, out: Array) -> None:
        """Fill a contiguous (h, w, 3) uint8 array with the whole picture: BGR, bilinear."""

    def bgr(self) -> Array:
        """The picture at its own size. Not to be written to."""


@dataclass(frozen=True)
class BgrPicture:
    pixels: Array
    pixel_aspect: float = 1.0

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    def scale_into(self, out: Array) -> None:
        cv2.resize(self.pixels, (out.shape[1], out.shape[0]), dst=out)

    def bgr(self) -> Array:
        return self.pixels


@dataclass(frozen=True)
class Frame:
    source: str
    index: int  # counts every frame that the source gave, dropped ones too, from 0
    picture: Picture
    captured: float  # by the wall clock
    time: float  # seconds, never going back: stream time for files, else the monotonic clock
    dropped: int = 0  # frames lost since the last one taken, because the model was busy
    file: str | None = None  # the path of a still picture
    sequence: int = 0  # how many frames were taken from this source before this one
    repeated: bool = False  # The camera repeats one picture, so it may have frozen.
    backlog: float = 0  # seconds for which another source has been waiting for the same model
