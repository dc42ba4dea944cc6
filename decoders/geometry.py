"""Where a frame lies in a network's input, the way back, and the forms of a box."""

import math
from dataclasses import dataclass

import numpy as np

from backends.contract import Array

# A centre plus its distances to the four sides, with these signs, gives x1, y1, x2, y2.
OUTWARDS = np.array([-1, -1, 1, 1], np.float32)
_TO_CORNERS = np.array(
    [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32
)


@dataclass(frozen=True)
class Placement:
    """The scaled frame's rectangle, in input pixels. It overhangs an input that crops it."""

    frame_width: int
    frame_height: int
    left: int
    top: int
    width: int
    height: int

    @property
    def gain(self) -> tuple[float, float]:
        """Frame pixels per input pixel, across and down."""
        return self.frame_width / self.width, self.frame_height / self.height

    def to_frame(self, points: Array) -> Array:
        """Map (..., 2) input pixels to frame pixels."""
        mapped: Array = (points - (self.left, self.top)) * self.gain
        return mapped

    def rotated_to_frame(self, obb: Array) -> Array:
        """Map rows of x, y, width, height and angle. Unequal gains keep direction and area."""
        (across, down), (width, height, angle) = self.gain, obb[:, 2:].T
        if math.isclose(across, down, rel_tol=0.01):  # they differ only by rounding
            return np.column_stack([self.to_frame(obb[:, :2]), obb[:, 2:4] * self.gain, angle])
        along = np.exp(1j * angle)
        mapped = along.real * across + 1j * along.imag * down
        sides = width * abs(mapped), height * across * down / abs(mapped)
        turned = angle + np.angle(mapped / along)
        return np.column_stack([self.to_frame(obb[:, :2]), *sides, turned])

    def clip(self, points: Array) -> Array:
        clipped: Array = np.minimum(np.maximum(points, 0), (self.frame_width, self.frame_height))
        return clipped


def place(
    frame_size: tuple[int, int],
    input_size: tuple[int, int],
    resize: str,
    crop_fraction: float = 1,
    pixel_aspect: float = 1,
) -> Placement:
    """Fit a frame to an input, unsqueezed. Sizes are height, width."""
    (frame_height, frame_width), (full_height, full_width) = frame_size, input_size
    shown = frame_height, frame_width * pixel_aspect
    ratios = full_height / shown[0], full_width / shown[1]
    if resize == "stretch":
        return Placement(frame_width, frame_height, 0, 0, full_width, full_height)
    if resize == "crop":
        height, width = (int(side * max(ratios) / crop_fraction + 1e-6) for side in shown)
        left, top = -round((width - full_width) / 2), -round((height - full_height) / 2)
    elif resize == "corner":
        height, width = (max(int(side * min(ratios) + 1e-6), 1) for side in shown)
        left = top = 0
    else:
        height, width = (max(round(side * min(ratios)), 1) for side in shown)
        left, top = (full_width - width) // 2, (full_height - height) // 2
    return Placement(frame_width, frame_height, left, top, width, height)


def to_corners(boxes: Array) -> Array:
    """Convert boxes from cx, cy, w, h to x1, y1, x2, y2."""
    corners: Array = boxes @ _TO_CORNERS
    return corners


def rotated_corners(obb: Array) -> Array:
    """Return the (n, 4, 2) corners of rotated boxes, in order around each."""
    cos, sin = np.cos(obb[:, 4]), np.sin(obb[:, 4])
    along = np.stack([cos, sin], 1) * obb[:, 2:3] / 2
    across = np.stack([-sin, cos], 1) * obb[:, 3:4] / 2
    spokes = np.stack([along + across, along - across, -along - across, across - along], 1)
    corners: Array = obb[:, None, :2] + spokes
    return corners
