"""Still pictures, alone or by the folder."""

import os
import re
import stat
from pathlib import Path

import cv2
import numpy as np

from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.pixels.bit_depth import to_bgr8
from agent.vision.sources.raw_frame import (
    MAX_PICTURE_BYTES,
    Damage,
    Position,
    RawFrame,
    RawFrames,
    check_size,
    declared_size,
)

SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jp2", ".avif"]
) | {".pbm", ".pgm", ".ppm", ".pnm"}

# OpenCV would print each failure that we report, and at every retry.
getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def read_picture(path: str | Path) -> Picture:
    """8-bit BGR, turned as the EXIF data says."""
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(f"{path} is not a file")
        if status.st_size > MAX_PICTURE_BYTES:
            raise SourceError(f"{path} is over the limit of {MAX_PICTURE_BYTES >> 20} MB")
        return decode_picture(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None


def decode_picture(data: bytes, what: str) -> Picture:
    if not data:
        raise SourceError(f"{what} is empty")
    check_size(what, *declared_size(data))
    try:
        pixels = cv2.imdecode(
            np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        )
    except cv2.error:
        pixels = None
    if pixels is None:
        raise SourceError(f"{what} is damaged, or is not a picture")
    check_size(what, pixels.shape[1], pixels.shape[0])
    return BgrPicture(to_bgr8(pixels))


def list_pictures(path: Path) -> list[Path]:
    """A folder's pictures, with 2.jpg before 10.jpg; or the one picture that `path` is."""
    try:
        names = os.listdir(path)  # noqa: PTH208 - a Path for each of 100,000 names is slow
    except NotADirectoryError:
        return [path]
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None
    files = [path / name for name in sorted(names, key=_natural) if not name.startswith(".")]
    if pictures := [file for file in files if file.suffix.lower() in SUFFIXES]:
        return pictures
    raise SourceError(f"{path} holds no pictures (JPEG, PNG and the like; subfolders are not read)")


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def pictures_per_second(source: Source) -> float:
    return source.max_fps or 1.0


def read_images(source: Source, last: Position | None) -> RawFrames:
    path = Path(source.url)
    index, time = last or (-1, -1 / pictures_per_second(source))
    files = list_pictures(path)
    unreadable = 0  # in a row. They keep their index, so that an index always names one file.
    while source.loop or index + 1 < len(files):
        index += 1
        file = files[index % len(files)]
        try:
            picture = read_picture(file)
        except SourceError as error:
            if file == path:
                raise
            yield Damage(str(error))
            unreadable += 1
            if unreadable >= len(files):
                raise SourceError(f"none of the pictures in {path} can be read") from None
        else:
            time += 1 / pictures_per_second(source)
            yield RawFrame(picture, time, str(file), skipped=unreadable)
            unreadable = 0
        if source.loop and (index + 1) % len(files) == 0:
            files = list_pictures(path)
