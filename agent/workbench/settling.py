"""Trying each possible reading of a model on the user's pictures, to settle what it assumes.

A detector needs no labels for that. Read rightly, it finds each object again in the mirrored
picture, at the mirrored place. A classifier is judged by pictures in folders named for its classes.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agent.errors import ModelError
from agent.models.metadata.merge import validate
from agent.vision.inference.model import Model
from agent.vision.inference.preprocess import Preparation, Preparer
from agent.vision.inference.reading import Reading, TrialRun, likeliest_reading, preparation
from agent.vision.sources.frames import BgrPicture, Picture
from agent.vision.sources.inputs.images import read_picture
from backends.contract import Array
from decoders.evidence import HeadError
from decoders.geometry import Placement
from decoders.results import Classes, Depth, Detections, Result, Thresholds
from decoders.tensors import Outputs

AS_GOOD = 0.8  # of the best score; the pictures do not decide between such readings
ALIKE = 0.95  # Two readings count as the same if they share this much of what they find.
LEAST_SCORE = 0.3  # One clear object gives this score.
MOST_OBJECTS = 10  # of each picture, or a flood of false boxes would win by their number
LEAST_AGREEMENT = 0.5  # between the pictures and their mirror images

Choice = Mapping[str, Any]


class Objects(NamedTuple):
    """What was found in one picture. A whole picture's class has the whole picture as its box."""

    boxes: Array
    scores: Array
    labels: Array


class Tried(NamedTuple):
    choices: tuple[Choice, ...]  # one for each assumption
    score: float  # 0 where the pictures cannot judge it
    finds: str
    objects: Sequence[Objects] = ()


class Question(NamedTuple):
    """One assumption, with the best reading first and then those that differ from it only there."""

    readings: list[tuple[Choice, Tried]]
    is_settled: bool


def try_readings(model: Model, pictures: Sequence[Path]) -> list[Question]:
    runs = _Runs(model, pictures)
    tried = [runs.judge(choices, reading) for choices, reading in _readings(model, runs.trial, ())]
    if not tried:
        return []
    top = max(each.score for each in tried)
    best = next(each for each in tried if each.score >= AS_GOOD * top)
    questions = []
    for place, choice in enumerate(best.choices):
        others = [each for each in tried if _differing(each, best) == [place]]
        rivals = [each for each in others if each.score >= AS_GOOD * best.score]
        is_settled = best.score >= LEAST_SCORE and all(_are_alike(each, best) for each in rivals)
        readings = [(choice, best), *((each.choices[place], each) for each in others)]
        questions.append(Question(readings, is_settled))
    return questions


def _readings(
    model: Model, trial: TrialRun, chosen: tuple[Choice, ...]
) -> Iterator[tuple[tuple[Choice, ...], Reading]]:
    """Yield every way to settle all the assumptions, likeliest first."""
    stated = validate({key: value for each in chosen for key, value in each.items()}, model.file)
    try:
        reading = likeliest_reading(model.file, stated.over(model.metadata), trial)
    except (HeadError, ModelError):
        return
    if not reading.assumptions:
        yield chosen, reading
        return
    for choice in reading.assumptions[0].choices:
        if choice not in chosen:
            yield from _readings(model, trial, (*chosen, choice))


class _Runs:
    """The network's outputs for each picture and its mirror image, once for each preparation."""

    def __init__(self, model: Model, files: Sequence[Path]) -> None:
        self._lane, self._files = model.lanes[0], files
        self._runs: dict[str, list[tuple[Outputs, Placement]]] = {}
        run = self._run(preparation(model.metadata, {}), model.warm_up_picture)
        self.trial = TrialRun(self._lane.input_spec, self._lane.output_specs, *run)
        self._widths = [read_picture(file).width for file in files]

    def judge(self, choices: tuple[Choice, ...], reading: Reading) -> Tried:
        runs, decoder = self._with(reading.how), reading.decoder
        wanted = Thresholds(max_results=MOST_OBJECTS)
        with np.errstate(all="ignore"):
            if not all(decoder.fits(outputs) for outputs, _ in runs):
                return Tried(choices, 0, "values that are impossible")
            results = [decoder.decode(outputs, at, wanted) for outputs, at in runs]
        if depths := [np.median(each.metres) for each in results if isinstance(each, Depth)]:
            return Tried(choices, 0, f"depths of about {np.median(depths):.3g} m")
        found = [_objects(each, reading.labels) for each in results]
        plain, mirrored = found[::2], found[1::2]
        score = 0.0
        if isinstance(results[0], Detections):
            mirrored = list(map(_mirror, mirrored, self._widths))
            shared = _shared(plain, mirrored)
            agreement = shared / max(_total(plain), _total(mirrored), 1e-9)
            score = shared * agreement if agreement >= LEAST_AGREEMENT else 0
        elif isinstance(results[0], Classes):
            pairs = zip(self._files, plain, strict=True)
            score = sum(file.parent.name in each.labels for file, each in pairs)
        counts = Counter(label for each in plain for label in each.labels.tolist())
        finds = ", ".join(f"{count} {label}" for label, count in counts.most_common(3))
        return Tried(choices, score, (finds or "nothing") + ", ..." * (len(counts) > 3), plain)

    def _with(self, how: Preparation) -> list[tuple[Outputs, Placement]]:
        if (key := repr(how)) not in self._runs:
            self._runs[key] = [
                self._run(how, BgrPicture(np.ascontiguousarray(pixels[:, ::step])))
                for pixels in (read_picture(file).bgr() for file in self._files)
                for step in (1, -1)
            ]
        return self._runs[key]

    def _run(self, how: Preparation, picture: Picture) -> tuple[Outputs, Placement]:
        placement = Preparer(self._lane.input_spec, self._lane.slot.input, how)(picture)
        return [np.array(each) for each in self._lane.run()], placement


def _objects(result: Result, labels: Sequence[str]) -> Objects:
    assert not isinstance(result, Depth)
    ids = result.class_ids.tolist()
    names = np.array([labels[n] if n < len(labels) else str(n) for n in ids], str)
    if isinstance(result, Detections):
        return Objects(result.boxes, result.scores, names)
    names = names[:1]
    return Objects(np.tile([0, 0, 1, 1], (len(names), 1)), np.ones(len(names)), names)


def _mirror(found: Objects, width: int) -> Objects:
    left, top, right, bottom = found.boxes.T
    return found._replace(boxes=np.column_stack([width - right, top, width - left, bottom]))


def _total(pictures: Sequence[Objects]) -> float:
    return float(sum(each.scores.sum() for each in pictures))


def _shared(ones: Sequence[Objects], others: Sequence[Objects]) -> float:
    """Add up the scores of the objects that both found, weighed by their boxes' overlap."""
    total = 0.0
    for one, other in zip(ones, others, strict=True):
        first, second = one.boxes[:, None], other.boxes[None]
        low = np.maximum(first[..., :2], second[..., :2])
        common = (np.minimum(first[..., 2:], second[..., 2:]) - low).clip(0).prod(-1)
        areas = sum((each[..., 2:] - each[..., :2]).prod(-1) for each in (first, second))
        overlaps = common / (areas - common) * (one.labels[:, None] == other.labels)
        pairs = overlaps * np.minimum(one.scores[:, None], other.scores)
        total += min(pairs.max(axis, initial=0).sum() for axis in (0, 1))
    return float(total)


def _are_alike(one: Tried, other: Tried) -> bool:
    return _shared(one.objects, other.objects) >= ALIKE * _total(one.objects)


def _differing(one: Tried, other: Tried) -> list[int]:
    pairs = zip(one.choices, other.choices, strict=False)
    return [place for place, (ours, theirs) in enumerate(pairs) if ours != theirs]
