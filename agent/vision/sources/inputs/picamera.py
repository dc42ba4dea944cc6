"""Raspberry Pi camera modules, through Picamera2."""

import concurrent.futures
import math
import os
from functools import partial
from typing import Any

import cv2

from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.inputs.picamera_controls import camera_controls
from agent.vision.sources.raw_frame import RawFrame, RawFrames

DEFAULT_SIZE = (1280, 720)
BUFFERS = 3  # one that we hold, one being filled, and one to spare
NEARLY_ALL = 0.98  # of the sensor; a mode that joins pixels may lose a few rows
_INSTALL = (
    "run `sudo apt install python3-picamera2`, "
    "and make the virtual environment with --system-site-packages"
)
_HOLD_NUMPY_BACK = (
    "it is built for the system's NumPy, which this virtual environment hides; "
    'on Bookworm run `pip install "numpy==1.24.*" "opencv-python-headless<4.12"` in it'
)
_TO_BGR = {  # libcamera's names read backwards: RGB888 lies in memory as B, G, R
    "RGB888": None,
    "BGR888": cv2.COLOR_RGB2BGR,
    "XRGB8888": cv2.COLOR_BGRA2BGR,
    "XBGR8888": cv2.COLOR_RGBA2BGR,
}


def read_picamera(source: Source) -> RawFrames:
    layout = (source.format or "RGB888").upper()
    if layout not in _TO_BGR:
        raise SourceError(f"{source.url} takes a `format` out of: {', '.join(_TO_BGR)}")
    try:
        camera = _open(source.url)
        try:
            yield from _capture(camera, source, layout)
        finally:
            camera.close()
    except (RuntimeError, OSError) as error:
        raise SourceError(f"cannot read {source.url}: {error}") from None


def _open(name: str) -> Any:
    picamera2 = _library(name)
    number = int(name.partition(":")[2] or 0)
    if number >= (found := len(picamera2.global_camera_info())):
        raise SourceError(
            f"there is no {name}: libcamera finds {found}; see `rpicam-hello --list-cameras`"
        )
    camera = picamera2.__new__(picamera2)  # in two steps, to hold what a failure leaves open
    try:
        camera.__init__(number)
    except RuntimeError:
        camera.close()
        if not camera.notifymeread.closed:  # it closes its pipe only if it got the camera
            camera.notifymeread.close()
            os.close(camera.notifyme_w)
        raise SourceError(f"cannot open {name}; stop any other program that uses it") from None
    return camera


def _library(name: str) -> Any:
    try:
        from picamera2 import Picamera2
    except (ImportError, ValueError) as error:  # the second from a module built for another NumPy
        fix = _HOLD_NUMPY_BACK if "numpy" in str(error).lower() else _INSTALL
        cause = str(error).strip().partition("\n")[0]
        raise SourceError(f"{name} needs Picamera2 ({cause}); {fix}") from None
    return Picamera2


def _configure(camera: Any, source: Source, layout: str) -> None:
    size, sensor = source.size or DEFAULT_SIZE, {}
    if source.view == "full" and (mode := _widest_mode(camera, size)):
        sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]}
        _, _, width, height = mode["crop_limits"]
        size = source.size or (size[0], round(size[0] * height / width / 4) * 4)  # or it is cut
    configuration = camera.create_video_configuration(
        main={"size": size, "format": layout},
        buffer_count=BUFFERS,
        controls=camera_controls(source, camera.camera_controls),
        sensor=sensor,
    )
    camera.configure(configuration)


def _widest_mode(camera: Any, size: tuple[int, int]) -> Any:
    """Choose the smallest of the widest modes that fills `size`, since it is the fastest."""

    def area(mode: Any) -> int:
        return math.prod(mode["crop_limits"][2:])

    modes = [mode for mode in camera.sensor_modes if "crop_limits" in mode]  # a USB camera has none
    widest = [mode for mode in modes if area(mode) >= NEARLY_ALL * max(map(area, modes))]
    widest.sort(key=lambda mode: mode["size"])
    filling = [mode for mode in widest if mode["size"][0] >= size[0] and mode["size"][1] >= size[1]]
    return next(iter(filling or widest[-1:]), None)


def _capture(camera: Any, source: Source, layout: str) -> RawFrames:
    _configure(camera, source, layout)
    camera.start()
    while True:
        try:
            request = camera.capture_request(wait=float(source.timeout))
        except (TimeoutError, concurrent.futures.TimeoutError):  # two classes in Python 3.10
            camera.cancel_all_and_flush()  # or closing would wait for ever
            raise SourceError(
                f"cannot read {source.url}: no frame for {source.timeout:g} s; check its cable"
            ) from None
        try:
            yield RawFrame(partial(_copy, request, layout), borrowed=True)
        finally:
            request.release()


def _copy(request: Any, layout: str) -> Picture:
    pixels, code = request.make_array("main"), _TO_BGR[layout]
    return BgrPicture(pixels if code is None else cv2.cvtColor(pixels, code))
