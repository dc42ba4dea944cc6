"""A video of a red cell that walks from left to right, and settings that count it."""

from tests.support.cameras import write_video
from tests.support.models import colour_picture

RULES = {
    "zones": {"hall": {"polygon": [[0.25, 0], [0.5, 0], [0.5, 1], [0.25, 1]]}},
    "lines": {"gate": {"points": [[0.75, 0], [0.75, 1]]}},
}
# Whoever walks takes `east`, and nobody takes `west`.
ROUTES = {
    "lines": RULES["lines"] | {"door": {"points": [[0.25, 0], [0.25, 1]]}},
    "routes": {
        "east": {"from": "door", "to": "gate", "metres": 5},
        "west": {"from": "gate", "to": "door"},
    },
}
ONE_WALK = ["zone_enter", "zone_exit", "line_cross"]


def walking(folder, walks=1, **settings):
    """The settings of a source. Each walk takes 16 frames, at two a second."""
    steps = [colour_picture(("red", 3, column)) for column in range(8)]
    return _film(folder, (steps + [colour_picture()] * 8) * walks, 2) | {"pace": False, **settings}


def standing(folder):
    """Five minutes in the hall."""
    return _film(folder, [colour_picture(("red", 3, 2))] * 1500, 5)


def _film(folder, pictures, rate):
    write_video(folder / "walk.mp4", pictures, rate, pixels="yuv444p", preset="ultrafast")
    return {"url": str(folder / "walk.mp4"), **RULES}
