"""Measuring where a model's frames spend their time on this board."""

import contextlib
import math
import os
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent.config.sources import Source
from agent.errors import SourceError
from agent.protocol import messages
from agent.system import memory
from agent.vision.inference.model import Model
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.result_json import render
from agent.workbench.offline import outcomes
from backends import host
from decoders.geometry import place

WARM_UP_FRAMES = 5
STRIDE = 32  # the sides of most networks' inputs are multiples of this
BUSY = 0.8  # the share of their time for which the slots work, unless frames come too slowly


@dataclass(frozen=True)
class TileCost:
    columns: int
    rows: int
    size: tuple[int, int]  # of each, in the frame's pixels
    runs_per_frame: float  # of the model, with the look at the whole; fewer with `motion`
    ms_per_run: float


@dataclass(frozen=True)
class Timing:
    frames: int
    size: tuple[int, int]
    fps: float
    stages_ms: dict[str, float]  # medians, or means if the work differs from frame to frame
    slots: int
    slots_busy: float
    cpu_percent: float  # where 100 is one core
    cores: int
    pss_bytes: int
    buffer_bytes: int
    fitting_imgsz: tuple[int, int] | None  # a smaller input that would see as much
    tiles: TileCost | None
    crops_per_frame: float | None  # that a second stage classified

    @property
    def bottleneck(self) -> str:
        if self.slots_busy < BUSY:
            return "source"
        return max(self.stages_ms, key=self.stages_ms.__getitem__)


def measure(models: Mapping[str, Model], source: Source, seconds: float) -> Timing:
    model, work, count = models[source.model], Counter[str](), 0
    stages: defaultdict[str, list[float]] = defaultdict(list)
    problems: list[str] = []
    frames = outcomes(model, "bench", source, problems.append, classifiers=models)
    with contextlib.closing(frames):
        warm_up = len(model.lanes) if source.tiles else WARM_UP_FRAMES
        for _ in zip(range(warm_up), frames, strict=False):
            pass
        started, cpu = time.monotonic(), time.process_time()
        for outcome in frames:
            assert outcome.result is not None  # the motion gate skips no frame here
            rendering = time.monotonic()
            render(outcome.result, model.labels, messages.MAX_BODY_BYTES)
            now, count = time.monotonic(), count + 1
            work.update(outcome.work)
            for stage, spent in {**outcome.stages, "render": now - rendering}.items():
                stages[stage].append(spent)
            # Slots finish their frames at about the same time, which shows when frames are few.
            if now - started >= seconds and count % len(model.lanes) == 0:
                break
        else:
            raise SourceError(next(iter(problems), "the source ended before the time was up"))
        runs = work["tiles_run"]
        uneven = source.motion_in_force or source.classify
        typical = {k: sum(v) / count if uneven else statistics.median(v) for k, v in stages.items()}
        return Timing(
            frames=count,
            size=(outcome.frame.picture.width, outcome.frame.picture.height),
            fps=round(count / (now - started), 2),
            stages_ms={stage: round(1000 * spent, 3) for stage, spent in typical.items()},
            slots=len(model.lanes),
            slots_busy=_share(sum(map(sum, stages.values())) / len(model.lanes), now - started),
            cpu_percent=round(100 * (time.process_time() - cpu) / (now - started)),
            cores=host.usable_cores(),
            pss_bytes=memory.usage(os.getpid()).pss,
            buffer_bytes=sum(each.buffer_bytes for each in models.values()),
            fitting_imgsz=_fitting_imgsz(model, outcome.windows[-1]),
            tiles=_tile_cost(outcome.windows, stages, runs, count) if source.tiles else None,
            crops_per_frame=round(work["crops_classified"] / count, 3) if source.classify else None,
        )


def _tile_cost(
    windows: Sequence[Window], stages: Mapping[str, list[float]], runs: int, frames: int
) -> TileCost:
    seconds = sum(sum(stages.get(stage, ())) for stage in ("prepare", "infer", "decode"))
    return TileCost(
        columns=len({window.left for window in windows}),
        rows=len({window.top for window in windows}),
        size=(windows[-1].width, windows[-1].height),
        runs_per_frame=round(runs / frames, 2),
        ms_per_run=round(1000 * seconds / max(runs, 1), 3),
    )


def _fitting_imgsz(model: Model, window: Window) -> tuple[int, int] | None:
    full = model.lanes[0].input_spec.picture_size
    at = place((window.height, window.width), full, model.facts["resize"].value)
    height, width = (math.ceil(side / STRIDE) * STRIDE for side in (at.height, at.width))
    return (height, width) if height * width < 0.9 * math.prod(full) else None


def _share(part: float, whole: float) -> float:
    return round(min(1, part / whole), 3)
