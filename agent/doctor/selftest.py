"""Testing one backend on the real hardware."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from agent.config.settings import Settings
from agent.doctor import checks, runtimes
from agent.protocol.ipc import Candidate
from agent.vision.checks.answers import Answer, ask
from agent.vision.checks.comparison import compare
from agent.vision.inference import loading
from agent.vision.inference.model import Lane
from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.inputs.images import read_picture
from backends.contract import Array, Finding, NotBuiltError, Spec

TIMED_RUNS, TIMED_SECONDS = 50, 3.0  # whichever comes first
ROUNDS = 3
LEAST_AGREEMENT = 0.8
CHECK_CONVERSION = (
    "check `color` and the mean and scale given to the converter, and calibrate on your own scenes"
)
REPORT_IT = "report this, with the whole output"


def build(candidates: Sequence[Candidate], settings: Settings) -> Iterator[Finding]:
    backend, started = candidates[0].backend, time.monotonic()
    try:
        checks.load_first(candidates, settings).close()
    except NotBuiltError:
        source = next(c for c in candidates if c.file.suffix.lower() == ".onnx")
        loading.build(source, checks.options_for(backend, settings))
        yield Finding("build", True, f"{source.file.name}, in {time.monotonic() - started:.0f} s")


def run(
    candidates: Sequence[Candidate], settings: Settings, files: Sequence[Path]
) -> Iterator[Finding | list[Answer]]:
    """Yield the findings, and a list of the model's answers for the pictures."""
    pictures = [read_picture(file) for file in files] or [_street()]
    started = time.monotonic()
    with closing(checks.load_first(candidates, settings)) as model:
        seconds, lanes = time.monotonic() - started, model.lanes
        yield Finding("load", True, f"{checks.describe(model)}, in {seconds:.1f} s")
        yield Finding("input", True, _describe([lanes[0].input_spec]))
        yield Finding("outputs", True, _describe(lanes[0].output_specs))
        yield _repeatability(lanes, pictures[0])
        yield _speed(lanes)
        yield from runtimes.readings(model.info.backend)
        yield [ask(model, picture) for picture in pictures]
    checks.load_first(candidates, settings).close()
    yield Finding("reload", True, "closes, and loads again")


def agreement(answers: Sequence[Answer], references: Sequence[Answer]) -> Finding:
    """Tell whether two exports of one network see the same, allowing for quantisation."""
    misses = [miss for pair in zip(references, answers, strict=True) for miss in compare(*pair)]
    if not misses:
        detail = "not checked: neither found anything; give --picture with objects that it knows"
        return Finding("agreement", True, detail)
    agreed = misses.count(None)
    ok = agreed >= LEAST_AGREEMENT * len(misses)
    detail = f"{agreed} of {len(misses)} results agree with the ONNX file"
    return Finding("agreement", ok, detail, "" if ok else CHECK_CONVERSION)


def _repeatability(lanes: Sequence[Lane], picture: Picture) -> Finding:
    """Run two pictures in turn on all slots at once, to find stale caches and shared buffers."""
    pair = picture, _colour_bars()
    expected = [_outputs(lanes[0], shown) for shown in pair]
    # An empty list of detections, or a map of one class, may well be the answer to both.
    if _same(*expected) and any(len(np.unique(array)) > 2 for array in expected[0]):
        return Finding("repeat", False, "two different pictures gave the same outputs", REPORT_IT)

    def repeats(index: int) -> list[bool]:
        order = [(index + run) % 2 for run in range(2 * ROUNDS)]
        return [_same(_outputs(lanes[index], pair[n]), expected[n]) for n in order]

    with ThreadPoolExecutor(len(lanes)) as threads:
        matches = list(itertools.chain(*threads.map(repeats, range(len(lanes)))))
    detail = f"{sum(matches)} of {len(matches)} runs gave the same outputs, slots: {len(lanes)}"
    return Finding("repeat", all(matches), detail, "" if all(matches) else REPORT_IT)


def _speed(lanes: Sequence[Lane]) -> Finding:
    milliseconds = 1000 * statistics.median(_time(lanes[0]))
    with ThreadPoolExecutor(len(lanes)) as threads:
        started = time.monotonic()
        runs = sum(map(len, threads.map(_time, lanes)))
        rate = runs / (time.monotonic() - started)
    detail = f"inference alone: median {milliseconds:.1f} ms; {rate:.1f} a second on all slots"
    return Finding("speed", True, detail)


def _time(lane: Lane) -> list[float]:
    durations: list[float] = []
    while len(durations) < TIMED_RUNS and sum(durations) < TIMED_SECONDS:
        started = time.monotonic()
        lane.run()
        durations.append(time.monotonic() - started)
    return durations


def _outputs(lane: Lane, picture: Picture) -> list[Array]:
    lane.prepare(picture)
    return [array.copy() for array in lane.run()]


def _same(some: list[Array], others: list[Array]) -> bool:
    # Threads may add floats up in another order.
    pairs = zip(some, others, strict=True)
    return all(np.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True) for a, b in pairs)


def _describe(specs: Sequence[Spec]) -> str:
    def one(spec: Spec) -> str:
        quantised = (spec.scale, spec.zero) != (1, 0)
        real = f"(raw{-spec.zero:+g})*{spec.scale:.4g}" if quantised else None
        return " ".join(filter(None, ["x".join(map(str, spec.shape)), spec.dtype, spec.axes, real]))

    return ", ".join(map(one, specs))


def _street() -> Picture:
    from agent.demo.scene import Scene

    return BgrPicture(Scene().picture(0))


def _colour_bars() -> Picture:
    colours = np.array(list(itertools.product((0, 255), repeat=3)), np.uint8)
    return BgrPicture(np.tile(colours.repeat(40, axis=0), (320, 1, 1)))
