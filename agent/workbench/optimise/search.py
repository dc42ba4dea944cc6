"""Trying each way to make a model faster, and keeping the fastest that stays good enough."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from agent.errors import AgentError, ModelError
from agent.models.discovery import find_candidates
from agent.system import logs
from agent.system.disk import move_into_place
from agent.vision.checks.comparison import distance
from agent.vision.inference.model import Model
from agent.vision.inference.preprocess import SCALING_KEYS, Preparer
from agent.vision.sources.inputs.images import read_picture
from agent.workbench.accuracy.scoring import EVALUATOR
from agent.workbench.optimise import graph, head, inputs
from agent.workbench.optimise.graph import NotApplicableError
from agent.workbench.optimise.judge import Judge, load_for_timing, look
from agent.workbench.optimise.pictures import Pictures, choose_pictures
from agent.workbench.optimise.quantise import Quantiser
from agent.workbench.optimise.variant import (
    OF_THE_OLD_HEAD,
    RUNTIMES,
    Variant,
    metadata_of,
    preparation_of,
)
from backends.contract import Array, Spec
from backends.table import import_backend
from decoders.evidence import HeadError

ONNX_RUNTIME, TENSORRT = "onnxruntime", "tensorrt"
CANNOT_CONVERT = ("litert", "mnn", "ncnn")
WORTHWHILE = 1.05  # times as fast; less may be chance
GROUPS = 8  # of neighbouring layers, each of which is quantised or left alone as one
GROUPS_LEFT_ALONE = (1, 2, 3, 5)
SENSITIVITY_PICTURES = 6


@dataclass(frozen=True)
class Trial:
    step: str
    backend: str
    skipped: str | None = None  # why
    ms: float = 0  # of CPU for a frame, on one thread
    speed: float = 0  # times the original's
    loss: float = 0
    within_tolerance: bool = False
    folder: Path | None = None
    steps: tuple[str, ...] = ()  # this one, and those that it builds on


@dataclass(frozen=True)
class Outcome:
    trials: list[Trial]
    best: Trial | None  # None if nothing helps
    labelled: bool
    calibrating: int  # pictures
    judging: int


def optimise(
    path: Path,
    site: Path,
    output: Path,
    data: Path | None,
    tolerance: float,
    backend: str | None,
    on_trial: Callable[[Trial], None],
) -> Outcome:
    if backend and backend not in (names := (*RUNTIMES, TENSORRT)):
        raise AgentError(f"models can be optimised for {', '.join(names)}, not {backend}")
    # TensorRT refuses our 8 bits, whose zero points are not 0. It builds in 16 bits by itself.
    floats_only = backend == TENSORRT or not (backend or import_backend(TENSORRT).probe())
    backend = ONNX_RUNTIME if floats_only else backend
    if backend and (absent := import_backend(backend).probe()):
        raise AgentError(absent)
    find_candidates(path, ONNX_RUNTIME)
    EVALUATOR.load()
    with (
        _scratch_beside(output, path) as scratch,
        contextlib.closing(load_for_timing(path, ONNX_RUNTIME)) as original,
    ):
        original.require_settled()  # or the new model would have the assumption built in
        pictures = choose_pictures(site, data, scratch)
        with _without_warnings():
            search = Search(original, pictures, tolerance, scratch, on_trial)
            best = search.run([backend] if backend else list(RUNTIMES), floats_only)
        if best:
            assert best.folder
            move_into_place(best.folder, output)
    counts = len(pictures.calibrating), len(pictures.judging.pictures)
    return Outcome(search.trials, best, search.judge.labelled, *counts)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence warnings, since each trial would repeat those that the original gave."""
    before, logs.threshold = logs.threshold, "error"
    try:
        yield
    finally:
        logs.threshold = before


@contextlib.contextmanager
def _scratch_beside(output: Path, model: Path) -> Iterator[Path]:
    """Make a scratch folder on the output's disk, so that the result moves there whole."""
    if model.is_dir() and output.resolve().is_relative_to(model.resolve()):
        raise ModelError(
            f"{output} is inside {model}, and would change it; choose another --output"
        )
    try:
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise AgentError(f"{output} exists already; remove it, or choose another --output")
        output.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".optimise-", dir=output.absolute().parent) as made:
            yield Path(made)
    except OSError as error:
        raise AgentError(f"cannot write {output}: {error.strerror}") from error


class Search:
    def __init__(
        self,
        original: Model,
        pictures: Pictures,
        tolerance: float,
        scratch: Path,
        on_trial: Callable[[Trial], None],
    ) -> None:
        self.trials: list[Trial] = []
        self.judge = Judge(original, pictures.judging)
        self._original, self._pictures, self._how = original, pictures, preparation_of(original)
        self._tolerance, self._scratch, self._on_trial = tolerance, scratch, on_trial
        self._numbers = itertools.count()
        # The model with every step so far that was good enough, still in floats.
        self._base = Variant(onnx.load(original.file), metadata_of(original))

    def run(self, backends: Sequence[str], floats_only: bool = False) -> Trial | None:
        ms = self.judge.original_ms
        self._record(Trial("original", ONNX_RUNTIME, ms=ms, speed=1, within_tolerance=True))
        steps = {"cut the head": self._cut, "refit the input": self._refit, "bytes in": self._bytes}
        for step, change in steps.items():
            if changed := self._try(step, ONNX_RUNTIME, change):
                self._base = changed
        if floats_only:
            self._record(Trial("8 bits", TENSORRT, "it builds the model in 16 bits by itself"))
            return self._best(backends)
        too_coarse = []
        for backend in backends:
            if absent := import_backend(backend).probe():
                self._record(Trial("convert", backend, absent))
                continue
            if RUNTIMES[backend].convert:
                self._try("convert", backend, lambda: self._base)
            if not self._try("8 bits", backend, partial(self._eight_bits, backend, 0)):
                too_coarse.append(self.trials[-1])
        for trial in sorted(too_coarse, key=lambda trial: -trial.speed):
            self._spare_sensitive_layers(trial, backends)
        for backend in CANNOT_CONVERT:
            if import_backend(backend).probe() is None:
                self._record(Trial("convert", backend, "it needs a converter of its own"))
        return self._best(backends)

    def _best(self, backends: Sequence[str]) -> Trial | None:
        good = (t for t in self.trials if t.within_tolerance and t.speed >= WORTHWHILE)
        return max((t for t in good if t.backend in backends), key=lambda t: t.speed, default=None)

    def _spare_sensitive_layers(self, trial: Trial, backends: Sequence[str]) -> None:
        """Leave more and more layers in floats, while that could still give the fastest model."""
        for count in GROUPS_LEFT_ALONE:
            best = self._best(backends)
            if trial.speed < WORTHWHILE * (best.speed if best else 1):
                return
            step = f"8 bits ({GROUPS - count}/{GROUPS} of it)"
            self._try(step, trial.backend, partial(self._eight_bits, trial.backend, count))
            trial = self.trials[-1]

    def _try(self, step: str, backend: str, change: Callable[[], Variant]) -> Variant | None:
        """Record a trial. Returns the changed model if it is good enough."""
        try:
            variant = change()._replace(steps=(*self._base.steps, step))
            folder = self._write(variant, backend)
            speed = self.judge.speed(folder, backend)
            loss = round(self.judge.loss(folder, backend), 4)
        except OSError:
            raise
        except Exception as error:  # the tools' errors share no base class
            self._record(Trial(step, backend, self._reason(error)))
            return None
        ms, good = self.judge.original_ms / speed, loss <= self._tolerance
        self._record(Trial(step, backend, None, ms, speed, loss, good, folder, variant.steps))
        return variant if good else None

    def _record(self, trial: Trial) -> None:
        self.trials.append(replace(trial, ms=round(trial.ms, 2), speed=round(trial.speed, 2)))
        self._on_trial(self.trials[-1])

    def _reason(self, error: Exception) -> str:
        text = " ".join(str(error).split())
        if isinstance(error, NotApplicableError):
            return text
        if isinstance(error.__cause__, HeadError):
            return "no decoder reads the outputs that this would leave"
        cause = text.split(": ", 1)[-1] if text.startswith(str(self._scratch)) else text
        return f"the changed model does not run: {cause[:200] or type(error).__name__}"

    def _write(self, variant: Variant, backend: str) -> Path:
        variant.write(folder := self._scratch / f"trial-{next(self._numbers)}", backend)
        return folder

    def _graph(self) -> onnx.ModelProto:
        if self._base.steps:
            return self._base.model
        return graph.plain(self._base.model, self._original.lanes[0].input_spec)

    def _cut(self) -> Variant:
        facts = {key: fact.value for key, fact in self._original.facts.items()}
        model, keys = head.cut_head(self._graph(), facts)
        metadata = self._base.metadata_without(OF_THE_OLD_HEAD) | keys
        folder = self._write(Variant(model, metadata), ONNX_RUNTIME)
        with contextlib.closing(load_for_timing(folder, ONNX_RUNTIME)) as cut:
            for assumption in cut.assumptions:  # The comparison with the original will test each.
                metadata |= assumption.choices[0]
        return Variant(model, metadata)

    def _refit(self) -> Variant:
        model = inputs.refit(self._graph(), self._pictures.sizes, self._how)
        return Variant(model, {**self._base.metadata, "imgsz": list(graph.input_size(model))})

    def _bytes(self) -> Variant:
        model = inputs.take_bytes(self._graph(), self._how)
        metadata = self._base.metadata_without(SCALING_KEYS)
        if graph.ends_in_maps(model):
            return Variant(inputs.give_channels_last(model), {**metadata, "output_layout": "nhwc"})
        return Variant(model, {"output_layout": "nchw", **metadata})

    def _eight_bits(self, backend: str, groups_spared: int) -> Variant:
        spared = self._groups_by_sensitivity[:groups_spared] if groups_spared else []
        layers = [name for name in self._quantiser.layers if not any(name in g for g in spared)]
        between = RUNTIMES[backend].quantise_between_layers
        return self._base._replace(model=self._quantiser.quantise(layers, between))

    @cached_property
    def _quantiser(self) -> Quantiser:
        model = self._graph()
        return Quantiser(model, self._tensors(graph.input_spec(model)), self._scratch)

    def _tensors(self, spec: Spec) -> Iterator[Array]:
        tensor = np.zeros((1, *spec.shape), spec.dtype)
        prepare = Preparer(spec, tensor[0], self._how)
        for file in self._pictures.calibrating:
            prepare(read_picture(file))
            yield tensor

    @cached_property
    def _groups_by_sensitivity(self) -> list[list[str]]:
        """The groups of layers, starting with the one whose quantisation changes answers most."""
        files = self._pictures.calibrating
        files = files[:: max(1, len(files) // SENSITIVITY_PICTURES)]
        before = look(self._write(self._base, ONNX_RUNTIME), ONNX_RUNTIME, files).pictures

        def harm(group: list[str]) -> float:
            variant = self._base._replace(model=self._quantiser.quantise(group, between=False))
            after = look(self._write(variant, ONNX_RUNTIME), ONNX_RUNTIME, files).pictures
            return sum(distance(before[file].answer, after[file].answer) for file in files)

        groups = np.array_split(np.array(self._quantiser.layers), GROUPS)
        return sorted((group.tolist() for group in groups if len(group)), key=harm, reverse=True)
