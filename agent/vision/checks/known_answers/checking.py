"""Holding a model to its known answers."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from agent.config.textfiles import TextFileError, read_text
from agent.errors import ModelError, SourceError
from agent.vision.checks.answers import Answer, Label, ask
from agent.vision.checks.comparison import compare, distance
from agent.vision.checks.known_answers.cases import FILE, Case, Cases, exchange_red_and_blue
from agent.vision.inference.model import Guard, Model
from agent.vision.sources.frames import Picture
from agent.vision.sources.inputs.images import read_picture

LEAST_RECORDED, LEAST_LABELLED = 0.75, 0.6  # the share of what is expected that must be found
COLOUR_MARGIN = 0.005  # of `distance`: less is noise
COLOUR_RATIO = 3
MAX_SHOWN = 3


class MismatchError(ModelError):
    """The model runs, and does not find what it should."""


def verify(model: Model, folder: Path, guard: Guard = contextlib.nullcontext) -> None:
    """Raise MismatchError if the model fails its known answers. `guard` surrounds each run.

    Most networks only lose a little score when red and blue are exchanged, which a loose match
    lets through. So each picture is also shown with them exchanged: a model that has the wrong
    order gives each version the answer recorded for the other, however it is quantised.
    """

    def guarded(picture: Picture) -> Answer:
        with guard():
            return ask(model, picture)

    cases = _read(folder)
    checks: list[str | None] = []
    straight = crossed = 0.0
    for case in cases:
        picture, known = _picture(folder, case), _with_names(case.answer, model.labels)
        found = guarded(picture)
        checks += [miss and f"in {case.origin}, {miss}" for miss in compare(known, found)]
        if case.swapped:
            swapped = guarded(exchange_red_and_blue(picture))
            straight += distance(known, found) + distance(case.swapped, swapped)
            crossed += distance(known, swapped) + distance(case.swapped, found)
    misses = [miss for miss in checks if miss]
    least = LEAST_RECORDED if cases[0].swapped else LEAST_LABELLED
    reasons = misses[:MAX_SHOWN]
    if straight > COLOUR_RATIO * crossed + COLOUR_MARGIN:
        reasons.insert(
            0,
            "it finds what it should only with red and blue exchanged, so its colour order is "
            "swapped (see `color` in metadata.yaml, and the order that it was compiled for)",
        )
    elif len(misses) <= (1 - least) * len(checks):
        return
    else:
        reasons.insert(0, f"{len(misses)} of {len(checks)} are wrong")
    raise MismatchError(f"{model.file} fails its known answers: {'; '.join(reasons)}")


def _read(folder: Path) -> list[Case]:
    try:
        return Cases.model_validate_json(read_text(folder / FILE)).cases
    except (TextFileError, ValidationError):
        raise ModelError(
            "the bundle's known answers are damaged, or of a newer format; "
            "pack it again, or upgrade edge-agent"
        ) from None


def _picture(folder: Path, case: Case) -> Picture:
    try:
        return read_picture(folder / case.picture)
    except SourceError as error:
        raise ModelError(f"a known-answer picture is unusable: {error}; pack it again") from None


def _with_names(answer: Answer, labels: Sequence[str]) -> Answer:
    def name(label: Label | None) -> Label | None:
        return labels[label] if isinstance(label, int) and 0 <= label < len(labels) else label

    predictions = [s.model_copy(update={"label": name(s.label)}) for s in answer.predictions]
    classes = [name(label) for label in answer.classes]
    return answer.model_copy(update={"predictions": predictions, "classes": classes})
