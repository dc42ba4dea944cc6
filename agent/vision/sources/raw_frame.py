"""What every kind of source yields: a generator of raw frames, with notes of damage between them.

The generator connects when first asked, lets go when closed, and raises SourceError when it can
give no more. Only a file ends without an error.
"""

import struct
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from agent.errors import SourceError
from agent.vision.sources.frames import Picture

MAX_PIXELS = 8192 * 8192
MAX_PICTURE_BYTES = 256 << 20
JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

CHECK_LOGIN = "the login was refused; check the user name and the password"
CHECK_PATH = "there is no stream at that path; check the URL"


@dataclass
class RawFrame:
    """A frame that may still be compressed, since it may never be wanted."""

    content: Picture | Callable[[], Picture]
    time: float | None = None  # seconds into a file; None from a camera
    file: str | None = None
    key: bool = True  # made from the sensor alone, and not from earlier frames
    borrowed: bool = False  # the camera takes its buffer back when asked for the next frame
    skipped: int = 0  # frames before this one that were left out on purpose
    lost: int = 0  # and those that there was no time to decode
    captured: float = field(default_factory=monotonic)

    def decode(self) -> Picture:
        """Decode, once. Raises SourceError."""
        if callable(self.content):
            self.content = self.content()
        return self.content


class Damage(NamedTuple):
    """Something was unreadable, and the source carries on."""

    message: str
    no_picture: bool = False  # Nothing can be decoded for now, so this does not bring a source up.


class LoginError(SourceError):
    """The camera refused the login. Many lock the account after a few such tries."""


class Position(NamedTuple):
    """The last frame that a source gave."""

    frame: int
    time: float


RawFrames = Generator[RawFrame | Damage, None, None]


def check_size(what: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SourceError(
            f"{what} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels; "
            "scale it down"
        )


def declared_size(data: bytes) -> tuple[int, int]:
    """A PNG's or JPEG's width and height, before it takes any memory. Zeros if unknown."""
    if data.startswith(PNG_START) and len(data) >= 24:
        return struct.unpack_from(">II", data, 16)
    at = 2
    while data.startswith(JPEG_START) and at + 9 <= len(data) and data[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", data, at + 1)
        if marker in _JPEG_FRAME_MARKERS:
            return width, height
        at += 1 if marker == 0xFF else 2 + length
    return 0, 0
