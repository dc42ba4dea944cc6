"""Things that happen to a camera, harmful and harmless, as changes to its frames."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np


class Case(NamedTuple):
    name: str
    fault: str | None
    change: Callable  # given a frame and the second
    matrix: np.ndarray | None = None  # of a move, in fractions of the frame
    before: Callable | None = None  # the change before and after that one


def cases(shape, seed, after):
    random = np.random.default_rng(seed)
    faults = [*blocked(shape, random), *blurred(), *moved(shape, random)]
    return [*faults, *harmless(shape, random, after)]


def blocked(shape, random):
    def case(name, change, before=None):
        return Case(name, "source_blocked", change, before=before)

    for name, colour in {"dark": 18, "brown": (50, 80, 110), "white": 215}.items():
        cloth = gain(clouds(shape, random, 6), 0.15, np.subtract(colour, 19))
        for share in (1, 0.9, 0.8):
            suffix = f" {share:.0%}" * (share < 1)
            yield case(f"{name} cover{suffix}", cover(cloth, share))
        yield case(f"{name} cover from the start", cover(cloth, 1), cover(cloth, 1))
    for name, colour in {"blue": (255, 0, 0), "grey": 128, "green": (0, 135, 0)}.items():
        flat = np.full(shape, colour, np.uint8)
        yield case(f"{name} screen", cover(flat, 1))
        yield case(f"{name} screen, caption", screen(flat))
        yield case(f"{name} screen from the start", screen(flat), screen(flat))
    yield case("cover under a clock", lambda f, t: clock(gain(f, 0, 30), t), clock)
    yield case("dazzled", lambda f, t: gain(f, 2, 235))
    yield case("too dark", lambda f, t: gain(f, 0.003, 10))
    yield case("snow", lambda f, t: random.integers(0, 255, shape, np.uint8))


def blurred():
    for percent in (0.5, 0.7, 1, 1.5, 2, 3):
        yield Case(f"blur {percent}%", "source_blurred", blur(percent))
        yield Case(f"fog {percent}%", "source_blurred", blur(percent, 0.5, 100))


def moved(shape, random):
    def case(name, after=lambda f, t: f, **how):
        matrix = move(shape, **how)
        return Case(name, "source_moved", lambda f, t: after(warp(f, matrix), t), matrix)

    for percent in (3, 4, 5, 7, 10, 15, 20, 25, 30):
        size, way, sign = percent / 100, random.uniform(0, 2 * math.pi), random.choice([-1, 1])
        shift = size * math.cos(way), size * math.sin(way)
        yield case(f"shift {percent}%", shift=shift)
        yield case(f"pan {percent}%", shift=(sign * size, 0))
        yield case(f"turn {percent}%", turn=sign * size * 90)
        yield case(f"zoom {percent}%", zoom=(1 + size) ** sign)
        yield case(f"knock {percent}%", shift=shift, turn=size * 30, zoom=1 + size / 3)
    yield case("shift, then infrared", infrared(shape, random), shift=(0.08, 0.05))
    yield case("shift, then dim", lambda f, t: gain(f, 0.25), shift=(-0.06, 0.1))
    yield case("shift in a crowd", crowd(shape, random, 0.3), shift=(0.1, -0.04))


def harmless(shape, random, after):
    def case(name, change, before=None):
        return Case(name, None, change, before=before)

    yield case("nothing", lambda f, t: f)
    for share in (0.3, 0.6, 0.8, 0.95):
        yield case(f"crowd {share:.0%}", crowd(shape, random, share))
    yield case("crowd from the start", crowd(shape, random, 0.6), crowd(shape, random, 0.6))
    side = gain(clouds(shape, random, 4), 0.2, 170)
    for share in (0.6, 0.8, 1):
        hide = cover(side, share)
        yield case(
            f"lorry {share:.0%}", lambda f, t, hide=hide: hide(f, t) if t < 0.6 * after else f
        )
    yield case("parked van", cover(side, 0.4))
    for level in (0.4, 0.2, 0.1, 0.06):
        yield case(f"lights at {level:.0%}", lambda f, t, level=level: gain(f, level))
    yield case("lights on", lambda f, t: f, lambda f, t: gain(f, 0.1))
    yield case("lights on and off", lambda f, t: gain(f, 0.03) if t % 30 < 24 else f)
    yield case("dusk", lambda f, t: gain(f, max(1 - t / 20, 0.15)))
    yield case("overexposed", lambda f, t: gain(f, 1.8))
    yield case("exposure swings", lambda f, t: gain(f, 2 ** (1.3 * math.sin(t / 5))))
    for number in range(3):
        yield case(f"infrared {number}", infrared(shape, random))
        shade = np.clip(4.0 * clouds(shape, random, 8) - 350, 90, 255).astype(np.uint8)
        yield case(f"shadows {number}", lambda f, t, s=shade: cv2.multiply(f, s, scale=1 / 255))
    yield case("infrared off", lambda f, t: f, infrared(shape, random))
    for share in (0.4, 0.7):
        yield case(f"trees {share:.0%}", *[trees(shape, random, share)] * 2)
    yield case("shaking", lambda f, t: warp(f, move(shape, random.normal(0, 0.006, 2))))
    yield case("sag 1%", lambda f, t: warp(f, move(shape, (0, 0.01))))
    yield case("slightly soft", blur(0.15))
    floor = gain(clouds(shape, random, 3), 0.1, 120)
    cv2.line(floor, (0, shape[0] // 5), (shape[1], shape[0] // 4), (90, 90, 90), 3)
    yield case("plain floor", cover(floor, 1), cover(floor, 1))
    yield case("mostly plain floor", cover(floor, 0.85), cover(floor, 0.85))


def room(seed=0, shape=(240, 320, 3)):
    """A made-up scene with edges all over."""
    random, picture = np.random.RandomState(seed), np.full(shape, 120, np.uint8)
    for x, y, width, height, turn in random.randint(0, 320, (150, 5)).tolist():
        box = cv2.boxPoints(((x, y * 3 / 4), (8 + width / 8, 8 + height / 8), turn))
        cv2.fillPoly(picture, [box.astype(np.int32)], random.randint(20, 230, 3).tolist())
    return picture


def gain(frame, factor, offset=0):
    offsets = (*map(float, np.broadcast_to(offset, 3)), 0)
    return cv2.add(cv2.convertScaleAbs(frame, alpha=factor), offsets)


def clouds(shape, random, across):
    coarse = random.integers(0, 255, (across, across, 1), np.uint8).repeat(3, axis=2)
    return cv2.resize(coarse, shape[1::-1], interpolation=cv2.INTER_CUBIC)


def cover(cloth, share):
    edge = round(share * cloth.shape[1])
    return lambda frame, second: np.hstack([cloth[:, :edge], frame[:, edge:]])


def write(frame, text, x, y, size):
    height, width, _ = frame.shape
    place, scale = (int(x * width), int(y * height)), size * width / 768
    return cv2.putText(frame.copy(), text, place, cv2.FONT_HERSHEY_SIMPLEX, scale, (255,) * 3, 2)


def clock(frame, second):
    return write(frame, f"2026-03-01 12:{second // 60:02}:{second % 60:02}", 0.02, 0.07, 0.8)


def screen(flat):
    return lambda frame, second: clock(write(flat, "NO SIGNAL", 0.3, 0.55, 1.8), second)


def blur(percent, factor=1, offset=0):
    def change(frame, second):
        sigma = frame.shape[1] * percent / 100
        if sigma > 3:  # Three box filters are much faster, and nearly the same.
            for _ in range(3):
                frame = cv2.blur(frame, (int(sigma) * 2 + 1,) * 2)
        else:
            frame = cv2.GaussianBlur(frame, (0, 0), sigma)
        return gain(frame, factor, offset)

    return change


def move(shape, shift=(0, 0), turn=0, zoom=1):
    size = np.array(shape[1::-1])
    matrix = cv2.getRotationMatrix2D(tuple(size / 2), turn, zoom) * [*size, 1] / size[:, None]
    matrix[:, 2] += shift
    return matrix


def warp(frame, matrix):
    size = np.array(frame.shape[1::-1])
    in_pixels = matrix / [*size, 1] * size[:, None]
    return cv2.warpAffine(frame, in_pixels, frame.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def crowd(shape, random, share):
    height, width, _ = shape
    body = width // 22, height // 7
    people = round(-math.log(1 - share) * width * height / (math.pi * body[0] * body[1]))

    def change(frame, second):
        frame = frame.copy()
        for x, y in random.integers(0, (width, height), (people, 2)).tolist():
            cv2.ellipse(frame, (x, y), body, 0, 0, 360, random.integers(0, 200, 3).tolist(), -1)
            cv2.circle(frame, (x, y - body[1]), body[0] // 2, (110, 130, 180), -1)
        return frame

    return change


def infrared(shape, random):
    """Materials change their brightness, the lamp leaves the corners dark, and it is grainy."""
    weights = np.roll([[0.9, -0.6, 0.6]], random.integers(3))
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    lamp = (255 * np.exp(-1.2 * (x * x + y * y))).astype(np.uint8)
    grain = random.normal(0, 6, (5, *shape[:2])).astype(np.int8)

    def change(frame, second):
        grey = cv2.multiply(cv2.blur(cv2.transform(frame, weights), (3, 3)), lamp, scale=1 / 255)
        return cv2.merge([cv2.add(grey, grain[second % 5], dtype=cv2.CV_8U)] * 3)

    return change


def trees(shape, random, share):
    leaves = gain(clouds(shape, random, 70), 0.5, (0, 40, 0))

    def change(frame, second):
        return cover(np.roll(leaves, random.integers(-12, 13, 2), (0, 1)), share)(frame, second)

    return change
