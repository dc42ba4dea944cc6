"""Measuring where a model's frames spend their time on this board."""

import contextlib
import math
import os
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass

from agent import messages
from agent.config.sources import Source
from agent.errors import SourceError
from agent.system import memory
from agent.vision.inference.model import Model
from agent.vision.pipeline.offline import outcomes
from agent.vision.pipeline.result_json import render
from agent.vision.sources.frames import Picture
from backends import host
from decoders.geometry import place

WARM_UP_FRAMES = 5
STRIDE = 32  # the sides of most networks' inputs are multiples of this
BUSY = 0.8  # the share of their time for which the slots work, unless frames come too slowly


@dataclass(frozen=True)
class Timing:
    frames: int
    size: tuple[int, int]
    fps: float
    stages_ms: dict[str, float]  # medians
    slots: int
    slots_busy: float
    cpu_percent: float  # where 100 is one core
    cores: int
    pss_bytes: int
    buffer_bytes: int
    fitting_imgsz: tuple[int, int] | None  # an input with less border, that sees as much

    @property
    def bottleneck(self) -> str:
        if self.slots_busy < BUSY:
            return "source"
        return max(self.stages_ms, key=self.stages_ms.__getitem__)


def measure(model: Model, source: Source, seconds: float) -> Timing:
    stages: defaultdict[str, list[float]] = defaultdict(list)
    problems: list[str] = []
    with contextlib.closing(outcomes(model, "bench", source, problems.append)) as frames:
        for _ in zip(range(WARM_UP_FRAMES), frames, strict=False):
            pass
        started, cpu = time.monotonic(), time.process_time()
        for outcome in frames:
            assert outcome.result is not None  # the motion gate is off
            rendering = time.monotonic()
            render(outcome.result, model.labels, messages.MAX_BODY_BYTES)
            now = time.monotonic()
            for stage, spent in {**outcome.stages, "render": now - rendering}.items():
                stages[stage].append(spent)
            if now - started >= seconds:
                return Timing(
                    frames=(count := len(stages["infer"])),
                    size=(outcome.frame.picture.width, outcome.frame.picture.height),
                    fps=round(count / (now - started), 2),
                    stages_ms={k: round(1000 * statistics.median(v), 3) for k, v in stages.items()},
                    slots=len(model.lanes),
                    slots_busy=_share(
                        sum(map(sum, stages.values())) / len(model.lanes), now - started
                    ),
                    cpu_percent=round(100 * (time.process_time() - cpu) / (now - started)),
                    cores=host.usable_cores(),
                    pss_bytes=memory.usage(os.getpid()).pss,
                    buffer_bytes=model.buffer_bytes,
                    fitting_imgsz=_fitting_imgsz(model, outcome.frame.picture),
                )
    raise SourceError(problems[0] if problems else "the source ended before the time was up")


def _fitting_imgsz(model: Model, picture: Picture) -> tuple[int, int] | None:
    full = model.lanes[0].input_spec.picture_size
    at = place((picture.height, picture.width), full, model.facts["resize"].value)
    height, width = (math.ceil(side / STRIDE) * STRIDE for side in (at.height, at.width))
    return (height, width) if height * width < 0.9 * math.prod(full) else None


def _share(part: float, whole: float) -> float:
    return round(min(1, part / whole), 3)
