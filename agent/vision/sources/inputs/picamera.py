"""Raspberry Pi camera modules, through Picamera2."""

import concurrent.futures
from functools import partial
from typing import Any

import cv2

from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.raw_frame import RawFrame, RawFrames

DEFAULT_SIZE = (1280, 720)
BUFFERS = 3  # one that we hold, one being filled, and one to spare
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
    try:
        from picamera2 import Picamera2
    except ImportError as error:
        raise SourceError(
            f"{name} needs Picamera2 ({error}); run `sudo apt install python3-picamera2`, "
            "and make the virtual environment with --system-site-packages"
        ) from None
    number = int(name.partition(":")[2] or 0)
    if number >= (found := len(Picamera2.global_camera_info())):
        raise SourceError(
            f"there is no {name}: libcamera finds {found}; see `rpicam-hello --list-cameras`"
        )
    return Picamera2(number)


def _capture(camera: Any, source: Source, layout: str) -> RawFrames:
    main = {"size": source.size or DEFAULT_SIZE, "format": layout}
    camera.configure(camera.create_video_configuration(main=main, buffer_count=BUFFERS))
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
