"""Telling the kinds of source apart. FFmpeg is loaded only for those that need it."""

import os
from pathlib import Path

from agent.config.sources import Source
from agent.config.urls import is_url
from agent.errors import SourceError
from agent.vision.sources.certificates import Certificates
from agent.vision.sources.inputs import images
from agent.vision.sources.inputs.picamera import read_picamera
from agent.vision.sources.inputs.v4l2 import read_device
from agent.vision.sources.raw_frame import Position, RawFrames


def open_source(
    source: Source, last: Position | None, certificates: Certificates | None = None
) -> RawFrames:
    """A file starts after `last`."""
    if is_url(source.url):
        return _open_url(source, last, certificates or Certificates())
    if source.is_picamera:
        return read_picamera(source)
    if _is_device(source):
        return read_device(source)
    if is_images(source):
        return images.read_images(source, last)
    from agent.vision.sources.inputs.video_file import read_video_file

    return read_video_file(source, last)


def _open_url(source: Source, last: Position | None, certificates: Certificates) -> RawFrames:
    try:
        address = source.address()  # afresh each time, so a changed password file is picked up
    except ValueError as error:
        raise SourceError(str(error)) from None
    if address.scheme in ("rtsp", "rtsps", "rtmp"):
        from agent.vision.sources.inputs.rtsp import read_rtmp, read_rtsp

        if address.scheme == "rtmp":
            return read_rtmp(source, address)
        return read_rtsp(source, address, certificates)
    if address.scheme == "srt":
        from agent.vision.sources.inputs.srt import read_srt

        return read_srt(source, address)
    from agent.vision.sources.inputs.http import read_http

    return read_http(source, address, last)


def is_images(source: Source) -> bool:
    """Whether it is a picture, or a folder of them."""
    named_so = Path(source.url).suffix.lower() in images.SUFFIXES
    return _is_path(source) and (named_so or os.path.isdir(source.url))  # noqa: PTH112 - never raises


def count_frames(source: Source) -> int | None:
    """How many frames one pass will give, where that is known. For video it is an estimate."""
    if not _is_path(source) or source.loop:
        return None
    try:
        if is_images(source):
            return len(images.list_pictures(Path(source.url)))
        from agent.vision.sources.inputs.video_file import measure

        frames, rate = measure(source)
    except SourceError:
        return None
    if source.keyframes_only or not frames:
        return None
    return max(1, round(frames * min(1, (source.max_fps or rate) / rate)))


def frame_rate(source: Source) -> float | None:
    """Frames a second after `max_fps`, where that is known without connecting to a camera."""
    if not _is_path(source):
        return source.max_fps
    if is_images(source):
        return images.pictures_per_second(source)
    from agent.vision.sources.inputs.video_file import measure

    try:
        _, rate = measure(source)
    except SourceError:
        return None
    return min(rate, source.max_fps or rate)


def _is_path(source: Source) -> bool:
    return not (is_url(source.url) or source.is_picamera or _is_device(source))


def _is_device(source: Source) -> bool:
    path = os.path.realpath(source.url)
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")
