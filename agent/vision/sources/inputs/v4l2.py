"""USB and other V4L2 cameras, through OpenCV, whose reads time out where FFmpeg's would hang."""

import math
import os
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.pixels.bit_depth import to_bgr8
from agent.vision.sources.raw_frame import RawFrame, RawFrames, check_size
from backends.contract import Array

_FOURCCS = {
    "mjpeg": "MJPG",
    "yuyv422": "YUYV",
    "uyvy422": "UYVY",
    "yuv420p": "YU12",
    "gray": "GREY",
    "gray16le": "Y16",
}
_PACKED = {"YUYV": cv2.COLOR_YUV2BGR_YUYV, "UYVY": cv2.COLOR_YUV2BGR_UYVY}
_DEEP_BAYER = ("RG1", "BG1", "GB1", "BA1", "GR1", "BYR2", "pRA", "pBA", "pGA", "pgA")  # 10 bits up
RAW_UP_TO = 640 * 480  # pixels. OpenCV prefers YUYV, but USB 2 carries no more at 30 a second.
DEEP_GREY = "Y16 "  # of thermal cameras; OpenCV would keep only the top bits
_ADVICE: dict[type[OSError], str] = {
    FileNotFoundError: "there is no such camera; `ls /dev/v4l/by-id` lists those plugged in",
    PermissionError: "permission denied; add this user to the group `video`",
}


def read_device(source: Source) -> RawFrames:
    device = source.url
    try:
        os.close(os.open(device, os.O_RDWR | os.O_NONBLOCK))  # OpenCV would not say why
    except OSError as error:
        reason = _ADVICE.get(type(error), error.strerror)
        raise SourceError(f"cannot read {device}: {reason}") from None
    # OpenCV reads this once, so the first camera's `timeout` stands for all.
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(math.ceil(source.timeout)))
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
    try:
        if not camera.isOpened():
            raise SourceError(f"cannot read {device}: it is not a camera, or it is in use")
        as_raw_frame = _configure(camera, source)
        while (data := camera.read()[1]) is not None:
            yield as_raw_frame(data)
        raise SourceError(f"cannot read {device}: no frames; check its cable and its power")
    finally:
        camera.release()


def _configure(camera: cv2.VideoCapture, source: Source) -> Callable[[Array], RawFrame]:
    """Where we can convert the camera's format later, have OpenCV hand it over as it is."""
    if source.format:
        wanted = _FOURCCS.get(source.format.lower(), source.format.upper()).ljust(4)
        _ask_for(camera, wanted)
    elif source.size and math.prod(source.size) > RAW_UP_TO:
        _ask_for(camera, "MJPG")  # a camera that lacks it stays as it is
    if source.size:
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, source.size[0])
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, source.size[1])
    fourcc = (int(camera.get(cv2.CAP_PROP_FOURCC)) % 2**32).to_bytes(4, "little").decode("latin-1")
    width = int(camera.get(cv2.CAP_PROP_FRAME_WIDTH))
    height = int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
    check_size(source.url, width, height)
    if source.format and fourcc != wanted:
        raise SourceError(
            f"{source.url} has no format `{source.format}`; "
            f"`v4l2-ctl -d {source.url} --list-formats-ext` lists those that it has"
        )
    if fourcc.startswith(_DEEP_BAYER):
        raise SourceError(
            f"{source.url} gives a sensor's raw Bayer data, as a Jetson's CSI camera does; serve "
            "it as RTSP from GStreamer's `nvarguscamerasrc`, or on a Raspberry Pi use `picamera:0`"
        )
    if fourcc in ("MJPG", "JPEG"):
        from agent.vision.sources.pixels.jpeg import JpegDecoder

        camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        jpegs = JpegDecoder(source.url)
        return lambda data: jpegs.raw_frame(data.tobytes())
    if fourcc in (*_PACKED, DEEP_GREY):
        camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return lambda data: RawFrame(partial(_unpack, data, width, height, fourcc, source.url))
    if not camera.get(cv2.CAP_PROP_CONVERT_RGB):
        raise SourceError(f"{source.url} gives {fourcc!r}; set `format: mjpeg` or `format: yuyv`")
    return lambda pixels: RawFrame(BgrPicture(pixels))


def _ask_for(camera: cv2.VideoCapture, fourcc: str) -> None:
    camera.set(cv2.CAP_PROP_FOURCC, int.from_bytes(fourcc.encode()[:4], "little"))


def _unpack(data: Array, width: int, height: int, fourcc: str, device: str) -> Picture:
    data = data.view(np.uint8)
    if data.size % height or data.size < width * height * 2:
        raise SourceError(f"{device} sent part of a frame; try `format: mjpeg`, or a smaller size")
    rows = data.reshape(height, -1)[:, : width * 2].reshape(height, width, 2)  # less any padding
    if fourcc == DEEP_GREY:
        return BgrPicture(to_bgr8(np.ascontiguousarray(rows).view("<u2")))
    return BgrPicture(cv2.cvtColor(rows, _PACKED[fourcc]))
