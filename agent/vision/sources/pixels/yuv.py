"""A decoded video frame as a picture: its planes are scaled first, and only then coloured."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.pixels.bit_depth import to_bgr8
from agent.vision.sources.pixels.orientation import orient
from backends.contract import Array

# The formats that OpenCV can scale plane by plane, and what each becomes.
_SCALED_FORMATS = {
    **{f"yuv{j}{sampling}p": "yuv420p" for j in ("", "j") for sampling in (420, 422, 440, 444)},
    **{f"yuv{sampling}p10le": "yuv420p10le" for sampling in (420, 422, 444)},
    "nv12": "nv12",
}
_DEEP_GREY = re.compile(r"gray(\d+)(le|be)")
_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M", 9: "BT2020", 10: "BT2020"}  # by AVColorSpace
_FULL_RANGE = 2  # by AVColorRange


def as_picture(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Picture:
    quarter_turns = round(-frame.rotation / 90)
    picture: Picture = VideoPicture(frame, pixel_aspect)
    if deep := _DEEP_GREY.fullmatch(frame.format.name):
        dtype = np.dtype(f"{'<' if deep[2] == 'le' else '>'}u2")
        levels = _view(frame.planes[0], dtype, channels=1).astype(np.uint16)
        picture = BgrPicture(to_bgr8(levels, int(deep[1])), pixel_aspect)
    return orient(picture, quarter_turns % 4 * 90)


@dataclass(frozen=True)
class VideoPicture:
    frame: av.VideoFrame
    pixel_aspect: float = 1.0

    @property
    def width(self) -> int:
        return self.frame.width

    @property
    def height(self) -> int:
        return self.frame.height

    def scale_into(self, out: Array) -> None:
        height, width, _ = out.shape
        scaled_format = _SCALED_FORMATS.get(self.frame.format.name)
        if not scaled_format or width >= self.width or self.frame.planes[0].line_size < 0:
            BgrPicture(self._to_bgr(self.frame)).scale_into(out)
            return
        small, small_planes = _local.small_frame(width, height, scaled_format)
        for plane, scaled in zip(_planes(self.frame), small_planes, strict=True):
            _scale(plane, scaled)
        out[:] = self._to_bgr(small)[:height, :width]

    def bgr(self) -> Array:
        return np.ascontiguousarray(self._to_bgr(self.frame))

    def _to_bgr(self, frame: av.VideoFrame) -> Array:
        """`frame` is ours, or a scaled copy that lacks our colour tags."""
        full = self.frame.color_range == _FULL_RANGE or self.frame.format.name.startswith("yuvj")
        matrix = _MATRICES.get(self.frame.colorspace, "ITU601")
        converter = _local.converter(frame.width, frame.height, frame.format.name, matrix, full)
        colours = {} if frame.format.is_rgb else _colour_options(matrix, full)
        return converter.reformat(frame, format="bgr24", **colours, **_ONE_THREAD).to_ndarray()


def _scale(plane: Array, out: Array) -> None:
    height, width, _ = out.shape
    step = len(plane) // height
    if step in (1, 3, 5, 7) and plane.shape == (height * step, width * step, 1):
        # As from 1080p to 640 px: each bilinear sample falls exactly on a pixel.
        rows = plane[step // 2 :: step].reshape(height, width, step)
        cv2.extractChannel(rows, step // 2, out)  # twice as fast as NumPy's copy
    else:
        cv2.resize(plane, (width, height), dst=out)


@cache
def _colour_options(matrix: str, full: bool) -> dict[str, Any]:
    known = av.video.reformatter.Colorspace.__members__
    return {
        "src_colorspace": matrix if matrix in known else "ITU709",  # older PyAV lacks BT.2020
        "src_color_range": "JPEG" if full else "MPEG",
        # BGR has no matrix, but older PyAV ignores the source's unless something differs.
        "dst_colorspace": "ITU601" if matrix == "FCC" else "FCC",
        "dst_color_range": "JPEG",
    }


def _planes(frame: av.VideoFrame) -> list[Array]:
    name = frame.format.name
    dtype = np.dtype("<u2" if name.endswith("10le") else np.uint8)
    return [
        _view(plane, dtype, channels=2 if name == "nv12" and index else 1)
        for index, plane in enumerate(frame.planes)
    ]


def _view(plane: VideoPlane, dtype: "np.dtype[Any]", channels: int) -> Array:
    strides = (plane.line_size, channels * dtype.itemsize, dtype.itemsize)
    return np.ndarray((plane.height, plane.width, channels), dtype, memoryview(plane), 0, strides)


def _small_frame(width: int, height: int, name: str) -> tuple[av.VideoFrame, list[Array]]:
    frame = av.VideoFrame(width, height, name)
    return frame, _planes(frame)


class _PerThread(threading.local):
    """Setting up a conversion costs more than running it, so each thread keeps a few."""

    def __init__(self) -> None:
        self.small_frame = lru_cache(8)(_small_frame)
        self.converter = lru_cache(8)(lambda *_: VideoReformatter())


def _one_thread() -> dict[str, Any]:
    """Newer PyAV gives every converter a pool of threads, unless told not to."""
    options: dict[str, Any] = {"threads": 1}
    with suppress(TypeError):
        VideoReformatter().reformat(av.VideoFrame(2, 2, "yuv420p"), **options)
        return options
    return {}


_local = _PerThread()
_ONE_THREAD = _one_thread()
