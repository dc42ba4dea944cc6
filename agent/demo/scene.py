"""A street seen from above, which knows where everything in it is."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from agent.demo import artwork
from agent.demo.artwork import CROSSINGS, HEIGHT, LANES, PAVEMENTS, SIZES, WIDTH
from backends.contract import Array

LABELS = ("person", "car", "bus")
OFFSTAGE = 60  # how far outside the picture a trip starts and ends
PLACING_ATTEMPTS = 30

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Trip:
    """One object's way across the picture."""

    label: str
    start: complex  # x + yj
    end: complex
    leaves: float
    seconds: float
    shade: float
    sway: float = 0  # pixels to either side of the straight way

    def place(self, elapsed: Array) -> Array:
        way, progress = self.end - self.start, elapsed / self.seconds
        aside = 1j * way / abs(way) * self.sway * np.sin(3 * math.pi * progress)
        return np.where(progress < 1, self.start + way * progress + aside, np.nan)


class Scene:
    """Repeats every `period` seconds, in which `objects` people, cars and buses pass.

    People walk through each other; vehicles hit nothing.
    """

    def __init__(
        self,
        seed: int = 0,
        objects: int = 12,
        size: tuple[int, int] = (WIDTH, HEIGHT),
        period: float = 10,
    ) -> None:
        self.size = size
        self.period = period
        chance = random.Random(seed)
        self._street = artwork.street(chance)
        self._trips: list[Trip] = []
        for number in range(objects):
            label = ("person", "car", "person", "bus", "person", "car")[number % 6]
            tries = (_plan(label, chance, period) for _ in range(PLACING_ATTEMPTS))
            trip = next(filter(self._is_safe, tries), None)
            self._trips.append(trip or _stroll(chance, period))

    def picture(self, time: float) -> Array:
        """Return the street in BGR."""
        canvas = self._street.copy()
        for _, trip, place in self._under_way(time):
            heading = (trip.end - trip.start) / abs(trip.end - trip.start)
            artwork.draw(canvas, trip.label, place, heading, trip.shade)
        return canvas if self.size == (WIDTH, HEIGHT) else cv2.resize(canvas, self.size)

    def truth(self, time: float) -> list[tuple[int, str, Box]]:
        """List the id, label and box of each object whose centre is in view. Ids never repeat."""
        limits = np.array([WIDTH, HEIGHT] * 2)
        found = []
        for number, trip, place in self._under_way(time):
            if 0 <= place.real < WIDTH and 0 <= place.imag < HEIGHT:
                low, high = place - SIZES[trip.label] / 2, place + SIZES[trip.label] / 2
                box = np.clip([low.real, low.imag, high.real, high.imag] / limits, 0, 1)
                found.append((number, trip.label, tuple((box * (self.size * 2)).tolist())))
        return found

    def write_video(self, path: Path | str, seconds: float, fps: int = 10) -> None:
        """Frame n shows time n / fps. A whole number of periods loops without a seam."""
        with av.open(str(path), "w") as file:
            stream = file.add_stream("mpeg4", rate=fps, options={"qmin": "3", "qmax": "3"})
            encoder = stream.codec_context
            (encoder.width, encoder.height), encoder.gop_size = self.size, fps
            for index in range(round(seconds * fps)):
                frame = av.VideoFrame.from_ndarray(self.picture(index / fps), format="bgr24")
                file.mux(stream.encode(frame))
            file.mux(stream.encode())

    def _under_way(self, time: float) -> list[tuple[int, Trip, complex]]:
        found = []
        for index, trip in enumerate(self._trips):
            lap, elapsed = divmod(time - trip.leaves, self.period)
            if elapsed < trip.seconds:
                number = (int(lap) + 1) * len(self._trips) + index + 1
                found.append((number, trip, complex(trip.place(np.array(elapsed)))))
        return found

    def _is_safe(self, trip: Trip) -> bool:
        elapsed = np.arange(0, trip.seconds, 0.1)
        places = trip.place(elapsed)
        for other in self._trips:
            if {trip.label, other.label} != {"person"}:
                apart = places - other.place((trip.leaves + elapsed - other.leaves) % self.period)
                room = (SIZES[trip.label] + SIZES[other.label]) / 2 + 12 + 2j
                if np.any((abs(apart.real) < room.real) & (abs(apart.imag) < room.imag)):
                    return False
        return True


def _plan(label: str, chance: random.Random, period: float) -> Trip:
    if label != "person":
        y, eastward = chance.choice(LANES)
        ends = [complex(-OFFSTAGE, y), complex(WIDTH + OFFSTAGE, y)]
        start, end = ends if eastward else reversed(ends)
        seconds = min(chance.uniform(5.5, 7), period)
        return Trip(label, start, end, chance.uniform(0, period), seconds, chance.random())
    if chance.random() < 0.7:
        return _stroll(chance, period)
    x = chance.choice(CROSSINGS)
    ends = [complex(x + chance.uniform(-20, 20), y) for y in (-OFFSTAGE, HEIGHT + OFFSTAGE)]
    return _walk(ends, chance, period)


def _stroll(chance: random.Random, period: float) -> Trip:
    pavement = chance.choice(PAVEMENTS)
    ends = [complex(x, chance.uniform(*pavement)) for x in (-OFFSTAGE / 3, WIDTH + OFFSTAGE / 3)]
    return _walk(ends, chance, period)


def _walk(ends: list[complex], chance: random.Random, period: float) -> Trip:
    start, end = chance.sample(ends, 2)
    seconds = min(abs(end - start) / chance.uniform(50, 90), period)
    leaves, shade, sway = chance.uniform(0, period), chance.random(), chance.uniform(-8, 8)
    return Trip("person", start, end, leaves, seconds, shade, sway)
