"""However a frame is stored and turned, scaling it gives the same upright, true colours."""

import itertools

import av
import cv2
import numpy as np
import pytest

from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.pixels.orientation import orient
from agent.vision.sources.pixels.yuv import as_picture

OLD_PYAV = int(av.__version__.split(".")[0]) < 18  # lacks BT.2020, and is rougher with 10 bits
BGR = (40, 190, 90)
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 2: (0.299, 0.114), 9: (0.2627, 0.0593)}
SMOOTH = cv2.resize(np.random.default_rng(1).integers(40, 216, (3, 4, 3), np.uint8), (322, 182))


def scaled(picture, width, height):
    out = np.zeros((height, width, 3), np.uint8)
    picture.scale_into(out)
    return out


@pytest.mark.parametrize(("colorspace", "full"), list(itertools.product(LUMA_WEIGHTS, (0, 1))))
def test_the_matrix_and_the_range_are_obeyed(colorspace, full):
    (blue, green, red), (kr, kb) = BGR, LUMA_WEIGHTS[colorspace]
    y = kr * red + (1 - kr - kb) * green + kb * blue
    u, v = (blue - y) / (2 - 2 * kb), (red - y) / (2 - 2 * kr)
    chroma = 1 if full else 224 / 255
    values = (y if full else 16 + y * 219 / 255), 128 + u * chroma, 128 + v * chroma
    frame = av.VideoFrame(128, 64, "yuv420p")
    frame.colorspace, frame.color_range = colorspace, 1 + full
    for plane, value in zip(frame.planes, values, strict=True):
        plane.update(bytes([round(value)]) * plane.buffer_size)
    picture = as_picture(frame)
    for pixels in (picture.bgr(), scaled(picture, 64, 32), scaled(picture, 256, 128)):
        assert np.abs(pixels - np.array(BGR)).max() <= (6 if OLD_PYAV and colorspace == 9 else 3)


@pytest.mark.parametrize("size", [(160, 90), (97, 55), (90, 51), (1, 1), (322, 182), (640, 361)])
@pytest.mark.parametrize(
    "stored", ["yuv420p", "yuvj422p", "yuv444p", "nv12", "yuv420p10le", "yuyv422", "rgba"]
)
def test_scaling_planes_matches_scaling_colours(stored, size):
    frame = av.VideoFrame.from_ndarray(SMOOTH, format="bgr24")
    frame = frame.reformat(format=stored, dst_color_range=2 if "j" in stored else 1)
    error = np.abs(scaled(as_picture(frame), *size) - cv2.resize(SMOOTH, size).astype(int))
    assert error.mean() < 2.5
    assert error.max() < (32 if OLD_PYAV and stored == "yuv420p10le" else 16)


@pytest.mark.parametrize("times", [2, 3, 4, 5])
def test_scaling_by_a_whole_number_is_bilinear(times):
    noise = np.random.default_rng(2).integers(16, 236, (18 * times, 32 * times), np.uint8)

    def grey(luma):
        planes = np.vstack([luma, np.full_like(luma[::2], 128)])
        return as_picture(av.VideoFrame.from_ndarray(planes, format="yuv420p"))

    assert (scaled(grey(noise), 32, 18) == grey(cv2.resize(noise, (32, 18))).bgr()).all()


def test_odd_and_grey_frames():
    for stored, size in [("yuv420p", (321, 181)), ("yuv420p", (1, 1)), ("gray", (33, 17))]:
        frame = av.VideoFrame.from_ndarray(np.full(size[::-1], 99, np.uint8), format="gray")
        picture = as_picture(frame.reformat(format=stored))
        assert picture.bgr().shape == (size[1], size[0], 3)
        assert np.abs(scaled(picture, 16, 9) - 99.0).max() <= 3


@pytest.mark.parametrize("flip", [None, "horizontal", "vertical", "both"])
@pytest.mark.parametrize(("stored", "asked"), list(itertools.product((0, 90), (0, 90, 180, 270))))
def test_rotation_is_clockwise_and_comes_before_the_flip(stored, asked, flip):
    axes = {None: (), "horizontal": 1, "vertical": 0, "both": (0, 1)}[flip]
    expected = np.ascontiguousarray(np.flip(np.rot90(SMOOTH, -(stored + asked) // 90), axes))
    picture = orient(orient(BgrPicture(SMOOTH), stored), asked, flip)
    assert (picture.height, picture.width) == expected.shape[:2]
    np.testing.assert_array_equal(picture.bgr(), expected)
    assert np.abs(scaled(picture, 60, 40) - cv2.resize(expected, (60, 40)).astype(int)).max() <= 1
