"""Measures of a small grey picture that do not depend on how the scene is lit."""

from functools import cached_property

import cv2
import numpy as np

from backends.contract import Array

CELL = 12  # pixels each way. Cells vote, so that whatever hides one part spoils only that part.
SAME_EDGES = 0.45  # the correlation from which a cell shows the same thing
# Each of these two is a number of grey levels, and a share of the brightness to add to it.
FAINT = 0.25, 0.008  # An edge with this slope has half the weight of a strong one.
MIN_CONTRAST = 0.4, 0.008  # A cell with less contrast shows nothing.
SHARP = 0.4  # A crisp edge has a sharpness of about 0.9, and a smooth slope one of 0.25.
STRAIGHT = 0.98  # The slopes along a line agree fully, and those of small print by 0.95 at most.
CHEQUER = np.array([1, -2, 1]) / 6**0.5  # Applied each way, it passes noise and little else.
NOISE_GAINS = 0.76, 0.042  # the share of the noise's power in the fine and the coarse detail
BLACK, DARK, DAZZLED = 12, 40, 235  # of 255
MIN_INSIDE = 0.3  # A black border leaves at least this share of the frame to the picture.


class Thumbnail:
    def __init__(self, grey: Array) -> None:
        self.grey = grey

    @cached_property
    def edges(self) -> Array:
        """A complex number for each pixel, whose angle is twice that of the edge there.

        Doubling the angle makes it the same whichever side is brighter, as infrared may swap them.
        Strong edges all have the length 1.
        """
        smooth = _blur(self.grey.astype(np.float32), 1)
        field = np.empty(smooth.shape, np.complex64)  # It is worked on in place, to save memory.
        field.real = cv2.Sobel(smooth, -1, 1, 0, scale=1 / 8)
        field.imag = cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8)
        power = np.square(FAINT[0] + FAINT[1] * smooth, out=smooth)
        for slope in (field.real, field.imag):
            slope -= _from_lighting(slope)
            power += slope * slope
        field *= field
        for part in (field.real, field.imag):
            part /= power
            part -= cv2.blur(part, (9, 9))  # Otherwise any two upright edges would match.
        return field

    @cached_property
    def _noise(self) -> float:
        """The variance of the noise."""
        chequer = cv2.sepFilter2D(self.grey, cv2.CV_32F, CHEQUER, CHEQUER)
        return median(by_cell(chequer * chequer))

    @cached_property
    def _bands(self) -> list[Array]:
        """The strength of each cell's finest detail and of its coarser detail, less the noise."""
        pixels = self.grey.astype(np.float32)
        smooth = _blur(pixels, 1)
        bands = zip((pixels - smooth, smooth - _blur(smooth, 2)), NOISE_GAINS, strict=True)
        return [np.sqrt((by_cell(band**2) - gain * self._noise).clip(0)) for band, gain in bands]

    @property
    def sharpness(self) -> Array:
        """Each cell's fine detail over its coarse detail. Blur lowers it, and dimming does not."""
        fine, coarse = self._bands
        return np.asarray(fine / (coarse + 0.01))

    @property
    def contrast(self) -> Array:
        return self._bands[1]

    @cached_property
    def detailed(self) -> Array:
        """The cells that show something in focus, and not just noise."""
        least = MIN_CONTRAST[0] + MIN_CONTRAST[1] * by_cell(self.grey)
        least = np.maximum(least, 1.5 * (NOISE_GAINS[1] * self._noise) ** 0.5)
        return np.asarray((self.contrast > least) & (self.sharpness > SHARP))

    @cached_property
    def border(self) -> Array:
        """Non-zero in the black surround of a fisheye or a letterboxed picture, and on its rim."""
        border = np.zeros_like(self.grey)
        if self.grey[[0, 0, -1, -1], [0, -1, 0, -1]].max() > BLACK:
            return border
        square = np.ones((7, 7), np.uint8)
        # Opening removes a clock or a caption that is written on the border.
        lit = cv2.morphologyEx((self.grey > BLACK).astype(np.uint8), cv2.MORPH_OPEN, square)
        if lit.mean() < MIN_INSIDE:
            return border
        cv2.fillConvexPoly(border, cv2.convexHull(cv2.findNonZero(lit)), (255,))
        return cv2.dilate(~border, square, iterations=2, borderValue=(255,))

    @property
    def detailed_inside(self) -> Array:
        return np.asarray(self.detailed & (by_cell(self.border) == 0))

    def without_border(self) -> "Thumbnail":
        """Paint the border in the picture's usual grey, since its rim shows through any cover."""
        if not self.border.any():
            return self
        usual = np.uint8(median(self.grey[self.border == 0]))
        return Thumbnail(np.where(self.border, usual, self.grey))

    @property
    def is_dark(self) -> bool:
        return bool(self.grey.mean() < DARK)

    def differs_from(self, other: "Thumbnail") -> bool:
        """Whether something in focus has moved that is larger than a clock's digits."""
        if self.grey.shape != other.grey.shape or not (self.detailed | other.detailed).any():
            return False
        return bool((cv2.absdiff(self.grey, other.grey) > 25).mean() > 0.015)

    def has_layout_of(self, other: "Thumbnail") -> bool:
        """Whether the large patches of light and dark are the same, as they are through a blur."""
        greys = (each.without_border().grey for each in (self, other))
        ours, theirs = (_blur(grey.astype(np.float32), 4) for grey in greys)
        ours, theirs = ours - _blur(ours, 8), theirs - _blur(theirs, 8)
        return bool((np.sign(ours) * theirs).sum() > 0.6 * np.abs(theirs).sum())

    @property
    def is_blank(self) -> bool:
        """Whether it shows nothing at all, or only a caption on a flat, dark or dazzled ground."""
        if not self.detailed_inside.any():
            return True
        pixels = cv2.medianBlur(self.without_border().grey, 3)
        ground = median(pixels)
        is_lit = DARK <= ground <= DAZZLED
        marks = np.abs(pixels - np.float32(ground)) > (2 if is_lit else DARK)
        is_even = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)) <= 2
        # Letters have no even inside, and no long straight edge.
        has_object = is_lit and ((marks & is_even).any() or self._has_straight_edge())
        is_caption = marks.any(axis=1).mean() < 0.3 and marks.mean(axis=1).max() < 0.75
        return bool(is_caption and not has_object and self.detailed_inside.mean() < 0.3)

    def _has_straight_edge(self) -> bool:
        """Whether there are a few cells in each of which all slopes point the same way."""
        smooth = _blur(self.grey.astype(np.float32), 0.7)
        x, y = cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)
        aligned = np.hypot(by_cell(x * x - y * y), by_cell(2 * x * y))
        is_straight = aligned > STRAIGHT * by_cell(x * x + y * y)
        return bool((is_straight & self.detailed_inside).sum() >= 3)


def matching(edges: Array, other: Array) -> Array:
    """The cells in which both have the same edges."""
    shared, ours, theirs = (
        by_cell(a.real * b.real + a.imag * b.imag)
        for a, b in ((edges, other), (edges, edges), (other, other))
    )
    return np.asarray(shared > SAME_EDGES * np.sqrt(ours * theirs) + 1e-5)


def correlation(one: Array, other: Array) -> float:
    a, b = one.view(np.float32), other.view(np.float32)
    return float(np.einsum("ij,ij", a, b) / (cv2.norm(a) * cv2.norm(b) + 1e-6))


def by_cell(values: Array) -> Array:
    height, width = values.shape
    return cv2.resize(values, (width // CELL, height // CELL), interpolation=cv2.INTER_AREA)


def median(values: Array) -> float:
    """NumPy's own median imports `numpy.ma`, which takes more memory than the whole check."""
    ordered = np.sort(values, axis=None, kind="stable")
    return (float(ordered[(ordered.size - 1) // 2]) + float(ordered[ordered.size // 2])) / 2


def as_complex(pairs: Array) -> Array:
    return pairs.view(np.complex64)[..., 0]


def as_pairs(numbers: Array) -> Array:
    """Complex numbers as OpenCV takes them."""
    return numbers.view(np.float32).reshape(*numbers.shape, 2)


def _from_lighting(slope: Array) -> Array:
    """The part of a slope that is too wide to be an edge, as where a lamp's light falls off."""
    coarse = cv2.resize(slope, None, fx=1 / 4, fy=1 / 4, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.medianBlur(coarse, 5), slope.shape[::-1])


def _blur(pixels: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)
