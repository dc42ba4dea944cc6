"""How the demo's street looks. A change here calls for scripts/train_demo_detector.py."""

import random

import cv2
import numpy as np

from backends.contract import Array

WIDTH, HEIGHT = 640, 360
ROAD = (132, 228)  # from y, to y
LANES = ((156, False), (204, True))  # y, and whether traffic goes east
PAVEMENTS = ((46, 108), (252, 314))  # where people's centres may be
CROSSINGS = (150, 490)  # x
SIZES = {"person": 26 + 26j, "car": 56 + 28j, "bus": 96 + 34j}  # width + height j

Colour = tuple[float, float, float]  # BGR
PAINTS: dict[str, tuple[Colour, Colour]] = {
    "person": ((20, 150, 250), (50, 205, 250)),
    "car": ((45, 40, 190), (80, 75, 235)),
    "bus": ((190, 100, 30), (230, 150, 60)),
}
GLASS, WHITE, HAIR = (70, 55, 45), (235, 238, 238), (35, 45, 70)
SUBPIXEL_BITS = 4


def street(chance: random.Random) -> Array:
    canvas = np.full((HEIGHT, WIDTH, 3), (196, 204, 208), np.uint8)
    canvas[::22] = canvas[:, ::22] = (184, 192, 197)
    canvas[:22] = canvas[-22:] = (112, 168, 128)
    top, bottom = ROAD
    canvas[top - 3 : bottom + 3] = (160, 165, 168)
    canvas[top:bottom] = (88, 84, 82)
    for x in range(6, WIDTH, 40):
        canvas[HEIGHT // 2 - 1 : HEIGHT // 2 + 1, x : x + 20] = WHITE
    for x in CROSSINGS:
        canvas[top:bottom, x - 36 : x + 36] = (88, 84, 82)
        for y in range(top + 5, bottom - 5, 13):
            canvas[y : y + 7, x - 28 : x + 28] = WHITE
    for y in (6, HEIGHT - 6):
        for x in range(chance.randrange(40), WIDTH, 58):
            tree, radius = complex(x + chance.uniform(-12, 12), y), chance.uniform(13, 21)
            _fill(canvas, tree + _oval(radius, radius), (70, 122, 66))
            _fill(canvas, tree - 2 - 2j + _oval(radius, radius) * 0.7, (84, 144, 82))
    return canvas


def draw(canvas: Array, label: str, place: complex, heading: complex, shade: float) -> None:
    dark, light = np.array(PAINTS[label])
    paint = tuple(dark + (light - dark) * shade)
    length, width = SIZES[label].real / 2, SIZES[label].imag / 2
    if label == "person":
        parts = [
            (_oval(length, width), tuple(dark * 0.7)),
            (_oval(length - 2, width - 2), paint),
            (_oval(6, 6) + 2, HAIR),
        ]
    elif label == "car":
        parts = [
            (_oval(length, width, 0.35), paint),
            (_oval(17, width - 3, 0.4) - 3, GLASS),
            (_oval(9, width - 3, 0.2) - 5, paint),
        ]
    else:
        parts = [
            (_oval(length, width, 0.15), paint),
            (_oval(4, width - 3, 0.3) + length - 7, GLASS),
            *((_oval(8, 7, 0.2) + x, WHITE) for x in (-28, -4, 20)),
        ]
    for outline, colour in parts:
        _fill(canvas, place + outline * heading, colour)


_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)


def _oval(a: float, b: float, roundness: float = 1) -> Array:
    """Return an ellipse's outline, which tends to a rectangle as `roundness` falls."""
    x, y = (np.sign(axis) * abs(axis) ** roundness for axis in (_CIRCLE.real, _CIRCLE.imag))
    return np.asarray(a * x + 1j * b * y)


def _fill(canvas: Array, outline: Array, colour: tuple[float, ...]) -> None:
    corners = (np.column_stack([outline.real, outline.imag]) - 0.5) * 2**SUBPIXEL_BITS
    cv2.fillConvexPoly(canvas, corners.astype(np.int32), colour, cv2.LINE_AA, SUBPIXEL_BITS)
