"""Finding the shift, turn and zoom that lay one field of edges over another."""

import cmath
import math
from typing import NamedTuple

import cv2
import numpy as np

from agent.vision.sources.view.edges import as_complex, as_pairs, correlation
from backends.contract import Array

TURNS = [math.radians(degrees) for degrees in range(-32, 33, 4)]
ZOOMS = [1.07**step for step in range(-5, 6)]
MAX_STEPS = 12  # of one length, in one refinement


class Move(NamedTuple):
    """What was at `p` is now at `factor * p + shift`, in pixels from the centre, as `x + iy`."""

    factor: complex = 1
    shift: complex = 0

    def matrix(self, shape: tuple[int, ...]) -> Array:
        """The same as an affine matrix, for pixels counted from the corner."""
        centre, a = complex(shape[1] - 1, shape[0] - 1) / 2, self.factor
        b = centre + self.shift - a * centre
        return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])

    def in_fractions(self, shape: tuple[int, ...]) -> Array:
        """The same as an affine matrix, for fractions of the frame."""
        size = np.array(shape[::-1])
        linear = self.matrix(shape)[:, :2] * size / size[:, None]
        centre = 0.5 + np.array([self.shift.real, self.shift.imag]) / size
        return np.column_stack([linear, centre - linear @ [0.5, 0.5]])

    def distance(self, other: "Move", shape: tuple[int, ...]) -> float:
        """The furthest apart that the two take a corner, as a fraction of the frame."""
        corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])
        apart = (self.in_fractions(shape) - other.in_fractions(shape)) @ corners
        return float(np.hypot(*apart).max())

    def undo(self, pixels: Array, border: int = cv2.BORDER_CONSTANT) -> Array:
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, pixels.shape[1::-1]
        matrix = self.matrix(pixels.shape)
        return cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=border)

    def undo_edges(self, edges: Array) -> Array:
        if self == STILL:
            return edges
        turned = as_complex(self.undo(as_pairs(edges)))
        turned *= np.complex64(cmath.rect(1, -2 * cmath.phase(self.factor)))
        return turned

    def fit(self, before: Array, now: Array) -> float:
        return correlation(before, self.undo_edges(now))


STILL = Move()


def refine(before: Array, now: Array, move: Move) -> Move:
    """Nudge a move that is within a few pixels for as long as that improves the fit."""
    best, radius = move.fit(before, now), max(before.shape) / 2
    # Short steps come first, since a long one can overshoot a slight sag and stay there.
    for length in (0.5, 1.5, 0.5):
        for _ in range(MAX_STEPS):
            start = move
            for step in (length, -length, length * 1j, -length * 1j):
                for zoom, shift in ((1, step), (1 + step / radius, 0)):
                    nudged = Move(move.factor * zoom, move.shift + shift)
                    if (fit := nudged.fit(before, now)) > best:
                        best, move = fit, nudged
            if move == start:
                break
    return move


def search(before: Array, now: Array) -> Move:
    """Try each turn and zoom at half the size. One Fourier transform tries all shifts at once."""
    small_before, small_now = (as_complex(cv2.pyrDown(as_pairs(each))) for each in (before, now))
    height, width = (cv2.getOptimalDFTSize(side * 4 // 3) for side in small_now.shape)

    def spectrum(edges: Array) -> Array:
        below, right = height - edges.shape[0], width - edges.shape[1]
        return cv2.dft(cv2.copyMakeBorder(as_pairs(edges), 0, below, 0, right, cv2.BORDER_CONSTANT))

    def best_shift(factor: complex) -> tuple[float, Move]:
        turned = Move(1 / factor).undo_edges(small_before)
        fits = cv2.idft(cv2.mulSpectrums(wanted, spectrum(turned), 0, conjB=True))[..., 0]
        y, x = divmod(int(fits.argmax()), width)
        shift = complex(x - width * (x > width / 2), y - height * (y > height / 2))
        return fits[y, x] / (cv2.norm(as_pairs(turned)) + 1e-6), Move(factor, 2 * shift)

    wanted = spectrum(small_now)
    tried = (best_shift(cmath.rect(zoom, turn)) for zoom in ZOOMS for turn in TURNS)
    return refine(before, now, max(tried, key=lambda each: each[0])[1])
