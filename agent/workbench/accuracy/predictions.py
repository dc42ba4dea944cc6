"""What one model predicts for a set of pictures."""

import contextlib
import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from agent.config.fields import unknown
from agent.config.requirements import requirements
from agent.config.sources import Source
from agent.errors import ModelError, SourceError
from agent.protocol.ipc import ModelInfo
from agent.system.logs import log
from agent.vision.checks.answers import FAINT, Answer, as_answer
from agent.vision.inference.loading import load_best
from agent.vision.inference.model import Lane, Model
from agent.vision.inference.requirements import check
from agent.vision.pipeline.scanner import Scanner
from agent.vision.sources.inputs.images import read_picture
from decoders import BOX_TASKS
from decoders.results import Detections, Thresholds

SURE = 0.25  # with no labels, what the reference finds above this score stands in for them
NO_BOXES = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, int))


class Subject(NamedTuple):
    path: str
    backend: str = "auto"
    backend_options: Mapping[str, Any] | None = None
    classes: Sequence[str] | None = None  # the labels to look for; None means all
    source: Source | None = None  # whose `crop` and `tiles` apply


class Seen(NamedTuple):
    width: int
    height: int
    found: Detections  # only the boxes, as masks are large
    answer: Answer  # in brief, for any task


class Predictions(NamedTuple):
    model: ModelInfo
    labels: Sequence[str]
    pictures: Mapping[Path, Seen]  # without those that cannot be read


def predict_all(
    subject: Subject, files: Sequence[Path], conf: float, iou: float, needs_boxes: bool = True
) -> Predictions:
    """Run a model on each picture, and close it, as an accelerator may hold only one."""
    model = load_best(subject.path, subject.backend, conf, iou, subject.backend_options)
    with contextlib.closing(model):
        if needs_boxes and model.info.task not in BOX_TASKS:
            raise ModelError(f"{subject.path} gives no boxes: its task is {model.info.task}")
        if subject.source:
            required = requirements(subject.source.model, {"the pictures": subject.source})
            check(model, [each for each in required if each.is_essential])
        # Each box has one class, as in the daemon's results.
        thresholds = Thresholds(conf, iou, _class_ids(model, subject.classes))
        idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for lane in model.lanes:
            idle.put(lane)

        def look(file: Path) -> Seen | None:
            try:
                picture = read_picture(file)
            except SourceError as error:
                log.warning("picture skipped", cause=str(error))
                return None
            lane = idle.get()
            try:
                infer = partial(lane.infer, thresholds=thresholds)
                source = subject.source
                found = Scanner(source, model).look(picture, infer) if source else infer(picture)
            finally:
                idle.put(lane)
            boxes = NO_BOXES
            if isinstance(found, Detections):
                boxes = Detections(found.boxes, found.scores, found.class_ids)
                found = found.select(found.scores >= FAINT.conf).select(np.s_[: FAINT.max_results])
            answer = as_answer(found, model.labels, picture)
            return Seen(picture.width, picture.height, boxes, answer)

        console, pool = Console(stderr=True), ThreadPoolExecutor(len(model.lanes))
        try:
            results = pool.map(look, files)
            shown: dict[str, Any] = {"transient": True, "disable": not console.is_terminal}
            seen = list(track(results, model.info.backend, len(files), console=console, **shown))
        finally:
            pool.shutdown(cancel_futures=True)
        pictures = {file: result for file, result in zip(files, seen, strict=True) if result}
        return Predictions(model.info, model.labels, pictures)


def _class_ids(model: Model, classes: Sequence[str] | None) -> frozenset[int] | None:
    for name in classes or ():
        if name not in model.labels:
            raise ModelError(
                f"{model.file}, detect.classes: {unknown('label', name, model.labels)}"
            )
    return (
        frozenset(n for n, name in enumerate(model.labels) if name in classes) if classes else None
    )
