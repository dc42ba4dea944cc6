"""Footage for audits, and looking into their clips."""

import av
import numpy as np

from tests.support.cameras import write_video
from tests.support.models import colour_picture

GATE = {"gate": {"points": [[0.5, 1], [0.5, 0]], "classes": ["red"], "anchor": "center"}}
MASK = {"window": {"polygon": [[0.7, 0], [1, 0], [1, 0.2], [0.7, 0.2]]}}
RATE, PERIOD = 4, 4  # frames a second, and seconds from one walk to the next


def walks(folder, count):
    """A red cell passes the middle one second into each period. A green one lies under MASK."""
    marker = ("green", 0, 7)
    steps = [colour_picture(marker, ("red", 4, column)) for column in range(8)]
    pictures = (steps + [colour_picture(marker)] * 8) * count
    chance = np.random.default_rng(0)
    pictures = [each.copy() for each in pictures]
    for each in pictures:  # Grey noise makes a clip too large for one reply.
        each[12:28] = chance.integers(256, size=(16, 64, 1))
        each[44:] = chance.integers(256, size=(20, 64, 1))
    return write_video(folder / "walks.mp4", pictures, RATE, pixels="yuv444p", preset="ultrafast")


def frames(file):
    with av.open(str(file)) as video:
        return [frame.to_ndarray(format="bgr24").astype(int) for frame in video.decode(video=0)]


def shows_marker(file):
    return any((each[..., 1] - each[..., 0] > 80).any() for each in frames(file))


def crossings_seen(file):
    """Count the frames in which the red cell has just reached the right half."""
    return sum(each[36, 36, 2] - each[36, 36, 0] > 120 for each in frames(file))
