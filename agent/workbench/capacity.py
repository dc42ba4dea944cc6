"""Estimating how many cameras like one source this board can count with."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from agent.config.sources import Source
from agent.errors import SourceError
from agent.protocol.ipc import SourceState
from agent.vision.inference.model import Lane, Model
from agent.vision.pipeline.movement import Thumbnail
from agent.vision.pipeline.scanner import Scanner
from agent.vision.sources.frames import Picture
from agent.vision.sources.manager import SourceManager
from backends import host
from decoders.results import Thresholds

BUSY_SHARE = 1 / 6  # of the time, for which someone is at a door
BUSY_FPS = 2  # that a camera needs meanwhile
MAX_VIDEO_SECONDS = 5  # of a file, which is read as fast as it can be
ADVICE = {
    "model": "a faster model would help most: try `edge-agent model optimise`, or an accelerator",
    "decoding": "a smaller stream would help most: lower the size or the rate in the camera",
}


@dataclass(frozen=True)
class Capacity:
    cameras: int  # that are each busy for a sixth of the time
    always_busy: int
    limit: Literal["model", "decoding"]

    @classmethod
    def of(cls, fps: float, frame_cpu: float, decoding_cpu: float, cores: int) -> "Capacity":
        """Work it out from the CPU seconds of a frame, and the cores that decode one camera."""

        def cameras(rate: float) -> int:
            return int(min(fps / rate, cores / (rate * frame_cpu + decoding_cpu)))

        rate = BUSY_SHARE * BUSY_FPS
        model_share = max(rate / fps, rate * frame_cpu / cores)
        limit: Literal["model", "decoding"]
        limit = "decoding" if decoding_cpu / cores > model_share else "model"
        return cls(cameras(rate), cameras(BUSY_FPS), limit)

    def __str__(self) -> str:
        return (
            f"about {self.cameras} such cameras if each is busy for a sixth of the time, "
            f"or {self.always_busy} that are always busy; {ADVICE[self.limit]}"
        )


def estimate(model: Model, source: Source, seconds: float) -> Capacity:
    """Read the source for this many seconds, and then run the model for as long."""
    picture, decoding_cpu = _read(source, seconds)
    started, cpu = time.monotonic(), time.process_time()

    def look_until_done(lane: Lane) -> int:
        scanner, looks = Scanner(source, model), 0
        while not looks or time.monotonic() - started < seconds:
            scanner.look(picture, lambda part: lane.infer(part, Thresholds()))
            looks += 1
        return looks

    with ThreadPoolExecutor(len(model.lanes)) as threads:
        looks = sum(threads.map(look_until_done, model.lanes))
    fps, frame_cpu = looks / (time.monotonic() - started), (time.process_time() - cpu) / looks
    return Capacity.of(fps, frame_cpu, decoding_cpu, host.usable_cores())


def _read(source: Source, seconds: float) -> tuple[Picture, float]:
    """Return a picture, and the cores that it takes to decode the source and watch for motion."""
    unpaced, thumbnail = source.model_copy(update={"pace": False}), Thumbnail(1)
    states: list[SourceState] = []
    manager = SourceManager({"camera": unpaced}, lambda _, state: states.append(state), retry=False)
    with contextlib.closing(manager):
        if (first := manager.take()) is None:
            raise SourceError(states[-1].message or "the source ended without a frame")
        last, cpu, timer = first, time.process_time(), threading.Timer(seconds, manager.close)
        timer.start()
        while last.time - first.time < MAX_VIDEO_SECONDS and (frame := manager.take()):
            thumbnail.update((last := frame).picture)
        timer.cancel()
        span = last.time - first.time
        return last.picture, (time.process_time() - cpu) / span if span else 0
