"""One pass of a model over a set of pictures."""

import contextlib
import queue
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import track

from agent.errors import ModelError, SourceError
from agent.ipc import ModelInfo
from agent.logs import log
from agent.vision.inference.loading import load_best
from agent.vision.inference.model import Lane
from agent.vision.sources.inputs.images import read_picture
from decoders.results import Detections, Thresholds


class Subject(NamedTuple):
    path: str
    backend: str = "auto"
    backend_options: Mapping[str, Any] | None = None


class Seen(NamedTuple):
    width: int
    height: int
    found: Detections


class Pass(NamedTuple):
    model: ModelInfo
    labels: Sequence[str]
    pictures: Mapping[Path, Seen]  # without those that cannot be read


def run_pass(subject: Subject, files: Sequence[Path], conf: float, iou: float) -> Pass:
    """The model is closed afterwards, as an accelerator may have room for only one."""
    model = load_best(subject.path, subject.backend, conf, iou, subject.backend_options)
    with contextlib.closing(model):
        thresholds = Thresholds(conf, iou)  # one class for a box, as the daemon publishes it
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
                found = lane.infer(picture, thresholds)
            finally:
                idle.put(lane)
            if not isinstance(found, Detections):
                raise ModelError(f"{subject.path} gives no boxes: its task is {model.info.task}")
            boxes_only = Detections(found.boxes, found.scores, found.class_ids)  # masks are large
            return Seen(picture.width, picture.height, boxes_only)

        console, pool = Console(stderr=True), ThreadPoolExecutor(len(model.lanes))
        try:
            results = pool.map(look, files)
            quiet = not console.is_terminal
            seen = list(
                track(results, model.info.backend, len(files), console=console, disable=quiet)
            )
        finally:
            pool.shutdown(cancel_futures=True)
        pictures = {file: result for file, result in zip(files, seen, strict=True) if result}
        return Pass(model.info, model.labels, pictures)
