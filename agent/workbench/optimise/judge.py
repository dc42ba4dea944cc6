"""Measuring a changed model against its original: how much faster, and what it lost."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

from agent.vision.checks.answers import Answer
from agent.vision.checks.comparison import outline_errors
from agent.vision.inference.loading import load_best
from agent.vision.inference.model import Model
from agent.vision.sources.frames import Picture
from agent.vision.sources.inputs.images import read_picture
from agent.workbench.accuracy.dataset import Dataset, DatasetError
from agent.workbench.accuracy.predictions import SURE, Predictions, Subject, predict_all
from agent.workbench.accuracy.report import as_ground_truth, measure
from decoders import BOX_TASKS
from decoders.results import Thresholds

# A model loses about this much mAP for each part of disagreement. docs/optimise.md says why.
LOSS_PER_DISAGREEMENT = 0.25
FEWEST_OBJECTS = 10
LOWEST_SCORE, IOU = 0.001, 0.7  # as for `val`
TIMED_RUNS, MOST_RUNS, TIMED_MS = 12, 100, 200  # a quick model is given more runs
ONE_THREAD = {"threads": 1, "slots": 1}


def load_for_timing(path: Path, backend: str) -> Model:
    return load_best(path, backend, backend_options={backend: ONE_THREAD})


def look(path: Path, backend: str, files: Sequence[Path]) -> Predictions:
    return predict_all(Subject(str(path), backend), files, LOWEST_SCORE, IOU, needs_boxes=False)


class Judge:
    def __init__(self, original: Model, pictures: Dataset) -> None:
        self._original, self._pictures = original, pictures
        self._files = list(pictures.pictures)
        self._has_boxes = original.info.task in BOX_TASKS
        self.labelled = self._has_boxes and any(pictures.pictures.values())
        self._reference = look(original.file, original.info.backend, self._files)
        found = sum((seen.found.scores >= SURE).sum() for seen in self._reference.pictures.values())
        if self._has_boxes and found < FEWEST_OBJECTS:
            raise DatasetError(
                f"{original.info.name} finds {found} objects in {len(self._files)} of these "
                "pictures, too few to tell what a faster model loses; add some that hold objects"
            )
        self._accuracy = self._map(self._reference) if self.labelled else 0
        self._picture = read_picture(self._files[0])
        self.original_ms = median(_ms(original, self._picture) for _ in range(TIMED_RUNS))

    def speed(self, path: Path, backend: str) -> float:
        """Return how many times as fast as the original it is, by CPU time.

        The two take turns, so that a change in the machine's load meets both alike.
        """
        turns = max(TIMED_RUNS, min(MOST_RUNS, round(TIMED_MS / self.original_ms)))
        with contextlib.closing(load_for_timing(path, backend)) as model:
            return median(
                _ms(self._original, self._picture) / _ms(model, self._picture) for _ in range(turns)
            )

    def loss(self, path: Path, backend: str) -> float:
        """Return the loss of mAP50-95, which is measured if there are labels and else estimated."""
        done = look(path, backend, self._files)
        pairs = [(self._reference.pictures[f].answer, done.pictures[f].answer) for f in self._files]
        if not self._has_boxes:
            return fmean(_loss_without_boxes(*pair) for pair in pairs)
        if self.labelled:
            of_boxes = self._accuracy - self._map(done)
        else:
            of_boxes = LOSS_PER_DISAGREEMENT * (1 - self._agreement(done))
        errors = [error for pair in pairs for error in outline_errors(*pair)]
        return max(of_boxes, LOSS_PER_DISAGREEMENT * fmean(errors)) if errors else of_boxes

    def _map(self, done: Predictions) -> float:
        return measure(done, self._pictures, self._files).scores.overall.map50_95

    def _agreement(self, done: Predictions) -> float:
        """Return the mAP against the original's results, with each class weighed by its objects.

        Otherwise a class that was seen once, by mistake, would decide.
        """
        overall, _, classes = measure(done, as_ground_truth(self._reference), self._files).scores
        return sum(each.map50_95 * each.objects for each in classes.values()) / overall.objects


def _ms(model: Model, picture: Picture) -> float:
    started = time.process_time()
    model.lanes[0].infer(picture, Thresholds())
    return 1000 * max(time.process_time() - started, 1e-6)


def _loss_without_boxes(known: Answer, found: Answer) -> float:
    """Estimate the share of answers that turn wrong, for a classifier, a class map or depth."""
    if known.metres:
        ratios = (a / b for a, b in zip(known.metres, found.metres, strict=True))
        return fmean(abs(math.log(ratio)) for ratio in ratios)
    if known.classes:
        return fmean(a != b for a, b in zip(known.classes, found.classes, strict=True))
    before, after = ({p.label: p.score or 0 for p in each.predictions} for each in (known, found))
    # If the original's scores are true chances, this is what the new choice gives up.
    given_up = max(before.values()) - before.get(found.predictions[0].label, 0)
    moved = sum(abs(before.get(key, 0) - after.get(key, 0)) for key in before | after) / 2
    return max(given_up, LOSS_PER_DISAGREEMENT * moved)
