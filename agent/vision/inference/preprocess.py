"""Writing a picture into a model's input, with no tensor allocated on the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from agent.vision.sources.frames import Picture
from backends.contract import Array, Spec
from decoders.geometry import Placement, place

SCALING_KEYS = ("pixel_max", "mean", "std")
MAX_OVERSAMPLING = 4
MAX_CROP_OVERHANG = 4  # times the input's size; a longer strip of a picture is squeezed to that


@dataclass(frozen=True)
class Preparation:
    """The network takes (pixel / 255 * pixel_max - mean) / std. Each field is a metadata key."""

    resize: str = "letterbox"
    crop_fraction: float = 1.0
    pad: int = 114
    color: str = "rgb"
    pixel_max: float = 1.0
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)


def takes_pixels(spec: Spec) -> bool:
    """Tell whether the scaling of an input is compiled into its model."""
    return np.dtype(spec.dtype).kind != "f" and spec.scale == 1


class Preparer:
    """Fills one slot's input."""

    def __init__(self, spec: Spec, buffer: Array, preparation: Preparation) -> None:
        self._preparation = preparation
        self._input = buffer if spec.axes == "hwc" else buffer.transpose(1, 2, 0)
        height, width, channels = self._input.shape
        self._planar = spec.axes == "chw" or channels == 1
        self._table = _value_table(spec, preparation, channels)
        self._plain = spec.dtype == "uint8" and (self._table == np.arange(256)[:, None]).all()
        if spec.dtype in ("float16", "uint16"):  # OpenCV only has to move their bits
            self._input, self._table = self._input.view(np.int16), self._table.view(np.int16)
        self._columns = np.ascontiguousarray(self._table.T)
        self._scaled = np.empty(height * width * 3, np.uint8)
        self._spare = np.empty(0 if self._plain else height * width * channels, np.uint8)
        self._uncropped = np.empty(0, np.uint8)
        self._placement: Placement | None = None

    @property
    def buffer_bytes(self) -> int:
        return self._scaled.nbytes + self._spare.nbytes + self._uncropped.nbytes

    def __call__(self, picture: Picture) -> Placement:
        how, (height, width) = self._preparation, self._input.shape[:2]
        size = picture.height, picture.width
        at = place(size, (height, width), how.resize, how.crop_fraction, picture.pixel_aspect)
        if how.resize == "crop":
            self._write(self._crop(picture, at), self._input)
            return at
        if at != self._placement:
            self._fill_border(at)
        scaled = _shaped(self._scaled, at.height, at.width, 3)
        picture.scale_into(scaled)
        self._write(scaled, self._input[at.top : at.top + at.height, at.left : at.left + at.width])
        return at

    def _fill_border(self, at: Placement) -> None:
        bottom, right = at.top + at.height, at.left + at.width
        for strip in np.s_[: at.top, :], np.s_[bottom:, :], np.s_[:, : at.left], np.s_[:, right:]:
            self._input[strip] = self._table[self._preparation.pad]
        self._placement = at

    def _crop(self, picture: Picture, at: Placement) -> Array:
        """Classifiers are trained on antialiased crops, so scale to a multiple and average down."""
        height, width = self._input.shape[:2]
        times = min(math.ceil(picture.height / at.height), MAX_OVERSAMPLING)
        rows = min(at.height, height * MAX_CROP_OVERHANG)
        columns = min(at.width, width * MAX_CROP_OVERHANG)
        if self._uncropped.size < (size := rows * columns * times**2 * 3):
            self._uncropped = np.empty(size, np.uint8)
        whole = _shaped(self._uncropped, rows * times, columns * times, 3)
        picture.scale_into(whole)
        top, left = (
            min(-at.top, (rows - height + 1) // 2),
            min(-at.left, (columns - width + 1) // 2),
        )
        middle = whole[top * times : (top + height) * times, left * times : (left + width) * times]
        scaled = _shaped(self._scaled, height, width, 3)
        cv2.resize(middle, (width, height), dst=scaled, interpolation=cv2.INTER_AREA)
        return scaled

    def _write(self, bgr: Array, target: Array) -> None:
        height, width, channels = target.shape
        swap = self._preparation.color == "rgb"
        if not self._planar:
            if swap:
                bgr = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=target if self._plain else bgr)
            if not self._plain:
                cv2.LUT(bgr, self._table[None], dst=target)
            elif not swap:
                target[:] = bgr
            return
        targets = list(target.transpose(2, 0, 1))
        planes = targets if self._plain else list(_shaped(self._spare, channels, height, width))
        if channels == 1:
            cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY, dst=planes[0])
        else:
            cv2.split(bgr, planes[::-1] if swap else planes)
        for plane, column, out in zip(planes, self._columns, targets, strict=True):
            if out.dtype == np.float32:  # twice as fast as the table
                gain = (float(column[255]) - float(column[0])) / 255
                cv2.addWeighted(plane, gain, plane, 0, float(column[0]), out, cv2.CV_32F)
            elif not self._plain:
                cv2.LUT(plane, column, dst=out)


def _shaped(buffer: Array, *shape: int) -> Array:
    return buffer[: math.prod(shape)].reshape(shape)


def _value_table(spec: Spec, how: Preparation, channels: int) -> Array:
    """Return the input's value for each of the 256 levels of each channel."""
    values = np.repeat(np.arange(256.0)[:, None], channels, 1)
    if not takes_pixels(spec):
        values = (values / 255 * how.pixel_max - how.mean[:channels]) / how.std[:channels]
    elif spec.dtype == "int8" and not spec.zero:
        values -= 128
    values = values / spec.scale + spec.zero
    if np.dtype(spec.dtype).kind != "f":
        values = np.rint(values).clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    return values.astype(spec.dtype)
