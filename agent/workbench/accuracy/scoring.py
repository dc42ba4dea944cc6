"""Box mAP by COCO's rules, overall, by object size and by class."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agent.workbench.accuracy.dataset import Labelled
from backends.contract import Array
from backends.library import Library, how_to_install
from decoders.results import Detections

EVALUATOR = Library("The COCO evaluator", ("faster_coco_eval",), how_to_install("val"))
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # pixels


class Score(NamedTuple):
    map50_95: float
    map50: float
    objects: int


class Scores(NamedTuple):
    """Sizes and classes that have no objects are left out."""

    overall: Score
    sizes: dict[str, Score]
    classes: dict[str, Score]


def score(
    truth: Sequence[Sequence[Labelled]], found: Sequence[Detections], names: Mapping[int, str]
) -> Scores:
    """Score detections. Both lists have one item a picture, in pixels, with the same ids."""
    objects = [item for picture in truth for item in picture if not item.crowd]
    class_ids = sorted({item.class_id for item in objects})
    precision = _precision(truth, found, class_ids)
    sizes = {
        size: _mean(precision[..., index], count)
        for index, (size, (low, high)) in enumerate(SIZES.items(), start=1)
        if (count := sum(low <= _area(item) <= high for item in objects))
    }
    classes = {}
    for index, class_id in enumerate(class_ids):
        name = names.get(class_id, str(class_id))
        count = sum(item.class_id == class_id for item in objects)
        key = f"{name} ({class_id})" if name in classes else name
        classes[key] = _mean(precision[:, :, index, 0], count)
    return Scores(_mean(precision[..., 0], len(objects)), sizes, classes)


def _precision(
    truth: Sequence[Sequence[Labelled]], found: Sequence[Detections], class_ids: list[int]
) -> Array:
    """Return precision by IoU, recall, class and size, with -1 where there are no objects."""
    evaluator = EVALUATOR.load()
    categories = {class_id: number for number, class_id in enumerate(class_ids, start=1)}

    def document(annotations: list[dict[str, Any]]) -> Any:
        for number, annotation in enumerate(annotations, start=1):
            annotation["id"] = number
        images = [{"id": image} for image in range(len(truth))]
        classes = [{"id": number} for number in categories.values()]
        return evaluator.COCO({"images": images, "categories": classes, "annotations": annotations})

    def annotation(image: int, item: Labelled, **more: float) -> dict[str, Any]:
        place = {"image_id": image, "category_id": categories[item.class_id]}
        return {**place, "bbox": list(item.box), "area": _area(item), "iscrowd": item.crowd, **more}

    expected = [
        annotation(image, item)
        for image, picture in enumerate(truth)
        for item in picture
        if item.class_id in categories
    ]
    given = [
        annotation(image, item, score=confidence)
        for image, picture in enumerate(found)
        for item, confidence in zip(as_labels(picture), picture.scores.tolist(), strict=True)
        if item.class_id in categories
    ]
    evaluation = evaluator.COCOeval_faster(document(expected), document(given), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"])[..., -1]  # at COCO's limit of 100 detections


def as_labels(found: Detections) -> list[Labelled]:
    rows = zip(found.class_ids.tolist(), found.boxes.tolist(), strict=True)
    return [Labelled(class_id, (x1, y1, x2 - x1, y2 - y1)) for class_id, (x1, y1, x2, y2) in rows]


def _area(item: Labelled) -> float:
    return item.area or item.box[2] * item.box[3]


def _mean(precision: Array, objects: int) -> Score:
    every, at_half = (float(part[part >= 0].mean()) for part in (precision, precision[0]))
    return Score(round(every, 4), round(at_half, 4), objects)
