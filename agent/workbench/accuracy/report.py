"""From models and a data set to their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.models.discovery import find_candidates
from agent.protocol.ipc import ModelInfo
from agent.system.logs import log
from agent.workbench.accuracy.classes import match_classes
from agent.workbench.accuracy.dataset import Dataset, DatasetError, Labelled
from agent.workbench.accuracy.differences import save_differences
from agent.workbench.accuracy.losses import Loss, find_losses
from agent.workbench.accuracy.predictions import SURE, Predictions, Seen, Subject, predict_all
from agent.workbench.accuracy.scoring import EVALUATOR, Scores, as_labels, score

# These are losses of mAP50-95. Agreement falls faster than accuracy, as any moved box is wrong.
TOLERANCE, TOLERANCE_WITHOUT_LABELS = 0.02, 0.2
MAX_NAMES_SHOWN = 10


class Measured(NamedTuple):
    model: ModelInfo
    scores: Scores


class Report(NamedTuple):
    pictures: int
    skipped: int
    labelled: bool
    result: Measured
    reference: Measured | None
    tolerance: float
    losses: list[Loss]
    model_labelled: bool
    saved: list[Path]

    @property
    def passed(self) -> bool:
        return not any(loss.fails for loss in self.losses)


def validate(
    subject: Subject,
    dataset: Dataset,
    against: Subject | None,
    conf: float,
    iou: float,
    tolerance: float | None,
    save: Path | None = None,
) -> Report:
    if not (any(dataset.pictures.values()) or against):
        raise DatasetError("no picture has labels; add them, or compare two models with --against")
    labelled = any(dataset.pictures.values()) and not dataset.model_labelled
    EVALUATOR.load()  # A missing package is reported now, and not after the first model has run.
    subjects = [subject, against] if against else [subject]
    for each in subjects:
        find_candidates(Path(each.path), each.backend)

    runs = [predict_all(each, list(dataset.pictures), conf, iou) for each in subjects]
    files = [file for file in dataset.pictures if all(file in each.pictures for each in runs)]
    if not files:
        raise DatasetError("none of the pictures can be read")
    truth = as_ground_truth(runs[-1]) if against and not labelled else dataset
    if subject.source and subject.source.crop:
        truth = _within(subject.source.crop, truth, {f: runs[0].pictures[f] for f in files})
    result, *others = (measure(each, truth, files, subject.classes) for each in runs)
    reference = others[0] if others else None
    if tolerance is None:
        tolerance = TOLERANCE if labelled else TOLERANCE_WITHOUT_LABELS
    losses = find_losses(result.scores, reference.scores, tolerance) if reference else []
    skipped = len(dataset.pictures) - len(files)
    saved = save_differences(runs[0], runs[-1], save) if save else []
    verdict = tolerance, losses, truth.model_labelled, saved
    return Report(len(files), skipped, labelled, result, reference, *verdict)


def as_ground_truth(reference: Predictions) -> Dataset:
    pictures = {
        file: as_labels(seen.found.select(seen.found.scores >= SURE))
        for file, seen in reference.pictures.items()
    }
    return Dataset(pictures, dict(enumerate(reference.labels)))


def _within(crop: Sequence[float], dataset: Dataset, seen: Mapping[Path, Seen]) -> Dataset:
    """Keep only the objects whose centres lie in the crop."""

    def is_inside(item: Labelled, picture: Seen) -> bool:
        left, top, width, height = (_in_pixels(item, picture) if dataset.in_fractions else item).box
        x, y = (left + width / 2) / picture.width, (top + height / 2) / picture.height
        return crop[0] <= x <= crop[2] and crop[1] <= y <= crop[3]

    pictures = {f: [i for i in dataset.pictures[f] if is_inside(i, seen[f])] for f in seen}
    return dataset._replace(pictures=pictures)


def measure(
    done: Predictions, dataset: Dataset, files: Sequence[Path], classes: Sequence[str] | None = None
) -> Measured:
    matches = match_classes(done.labels, dataset.names)
    wanted = {theirs for own, theirs in matches.items() if done.labels[own] in (classes or ())}
    truth = [
        [
            _in_pixels(item, done.pictures[file]) if dataset.in_fractions else item
            for item in dataset.pictures[file]
            if not classes or item.class_id in wanted
        ]
        for file in files
    ]
    present = {item.class_id for picture in truth for item in picture if not item.crowd}
    if not present:
        raise DatasetError("there is nothing to find in these pictures; use some that hold objects")
    names = dataset.names or dict(enumerate(done.labels))
    _check_matches(done, matches, {key: names.get(key, str(key)) for key in sorted(present)})
    translate = np.vectorize(lambda own: matches.get(own, -1), otypes=[int])
    found = [done.pictures[file].found for file in files]
    found = [replace(each, class_ids=translate(each.class_ids)) for each in found]
    return Measured(done.model, score(truth, found, names))


def _check_matches(
    done: Predictions, matches: Mapping[int, int], present: Mapping[int, str]
) -> None:
    unknown = [name for class_id, name in present.items() if class_id not in matches.values()]
    if len(unknown) == len(present):
        raise DatasetError(
            f"{done.model.name} knows {done.labels[:MAX_NAMES_SHOWN]}, but the pictures hold "
            f"{unknown[:MAX_NAMES_SHOWN]}; give both the same class names"
        )
    if unknown:
        log.warning("the model lacks classes, which score 0", classes=unknown[:MAX_NAMES_SHOWN])
    renamed = [
        f"{done.labels[own]} = {present[theirs]}"
        for own, theirs in matches.items()
        if theirs in present and done.labels[own] != present[theirs]
    ]
    if renamed:
        log.warning("classes of other names are taken as one", classes=renamed[:MAX_NAMES_SHOWN])


def _in_pixels(item: Labelled, seen: Seen) -> Labelled:
    left, top, width, height = item.box
    across, down = seen.width, seen.height
    return item._replace(box=(left * across, top * down, width * across, height * down))
