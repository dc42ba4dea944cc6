"""A result in a form that can be stored and compared, whichever model and frame size gave it."""

from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from agent.vision.inference.model import Model
from agent.vision.sources.frames import Picture
from backends.contract import Array
from decoders.results import Classes, Depth, Detections, Mask, Regions, Result, Thresholds

GRID = 16  # cells a side, of a class map or a depth map
MASK_GRID = 6
FAINT = Thresholds(conf=0.1, max_results=100)

Label = str | int  # a label file gives the number of the class


class StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, populate_by_name=True)


class Prediction(StoredModel):
    """An object or, with no box, a class of the whole picture. Places are fractions of it."""

    label: Label
    score: float | None = None  # a label file gives none
    box: tuple[float, float, float, float] | None = None
    mask: Annotated[list[float], Field(min_length=MASK_GRID**2, max_length=MASK_GRID**2)] | None = (
        None  # how much of each cell of the box it covers
    )
    points: list[tuple[float, float, float]] | None = None  # x, y, visibility


class Answer(StoredModel):
    predictions: Annotated[list[Prediction], Field(alias="sightings")] = []
    classes: Annotated[list[Label | None], Field(max_length=GRID**2)] = []  # by cell
    metres: Annotated[list[Annotated[float, Field(gt=0)]], Field(max_length=GRID**2)] = []


def ask(model: Model, picture: Picture) -> Answer:
    return as_answer(model.lanes[0].infer(picture, FAINT), model.labels, picture)


def as_answer(result: Result, labels: Sequence[str], picture: Picture) -> Answer:
    match result:
        case Detections():
            return Answer(predictions=_objects(result, labels, (picture.width, picture.height)))
        case Classes():
            pairs = zip(result.class_ids.tolist(), _rounded(result.scores), strict=True)
            return Answer(
                predictions=[Prediction(label=labels[n], score=score) for n, score in pairs]
            )
        case Regions():
            names = {number: labels[number] for number in result.class_ids.tolist()}
            return Answer(classes=[names.get(number) for number in cells(result.class_map)])
        case Depth():
            return Answer(metres=mean_depths(result.metres))


def cells(class_map: Array) -> list[int]:
    """Return the class at the middle of each cell of the grid."""
    rows, columns = ((np.arange(GRID) * 2 + 1) * side // (2 * GRID) for side in class_map.shape)
    return list(class_map[np.ix_(rows, columns)].ravel().tolist())


def mean_depths(metres: Array) -> list[float]:
    return _rounded(_means(np.nan_to_num(metres).clip(0.001, 1e6), GRID))


def _objects(found: Detections, labels: Sequence[str], size: tuple[int, int]) -> list[Prediction]:
    def points(row: int) -> list[list[float]] | None:
        if found.keypoints is None:
            return None
        return [_rounded(point / (*size, 1)) for point in found.keypoints[row]]

    return [
        Prediction.model_validate(
            {
                "label": labels[int(found.class_ids[row])],
                "score": round(float(found.scores[row]), 3),
                "box": _rounded(found.boxes[row] / (size * 2)),
                "mask": None if found.masks is None else _coverage(found.masks[row]),
                "points": points(row),
            }
        )
        for row in range(len(found))
    ]


def _coverage(mask: Mask) -> list[float]:
    return _rounded(_means(mask.patch if mask.patch.size else np.zeros((1, 1)), MASK_GRID))


def _means(values: Array, side: int) -> Array:
    return cv2.resize(values.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)


def _rounded(values: Array) -> list[float]:
    return list(np.nan_to_num(values.astype(np.float64)).round(3).ravel().tolist())
