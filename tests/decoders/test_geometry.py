"""A rotated box keeps its direction and area when a frame's pixels are not square."""

import numpy as np
import pytest

from decoders.geometry import place


@pytest.mark.parametrize(
    ("angle", "expected"),
    [(0, (10, 4, 0)), (np.pi / 2, (20, 2, np.pi / 2)), (np.pi / 4, (15.81, 2.53, np.arctan(2)))],
)
def test_a_rotated_box_is_squeezed_as_its_frame_is(angle, expected):
    placement = place((100, 50), (100, 100), "letterbox", pixel_aspect=2)
    (box,) = placement.rotated_to_frame(np.array([[50, 50, 20, 4, angle]]))
    assert box == pytest.approx([25, 50, *expected], abs=0.01)
