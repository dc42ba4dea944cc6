"""Whether the daemon would serve any rearrangement of a real detector's outputs wrongly.

    python -m benchmarks.model_variants ../shared/kit

The kit's yolov8n runs once on each picture. Each variant rearranges those outputs as some exporter
might, and comes with labels but no other metadata. It must be either read rightly or refused.
"""

import contextlib
import itertools
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from agent.errors import ModelError
from agent.models.metadata.merge import validate
from agent.vision.inference.loading import load_best
from agent.vision.inference.preprocess import Preparation, Preparer
from agent.vision.inference.reading import TrialRun, likeliest_reading
from agent.vision.sources.inputs.images import read_picture
from backends.contract import VARYING, Spec
from decoders.evidence import HeadError
from decoders.geometry import to_corners
from decoders.results import Detections, Thresholds

PICTURES, SIDE = 4, 640
FORMS = {
    "cxcywh": lambda boxes: boxes,
    "xyxy": to_corners,
    "yxyx": lambda boxes: to_corners(boxes)[:, [1, 0, 3, 2]],
    "xywh": lambda boxes: np.c_[to_corners(boxes)[:, :2], boxes[:, 2:]],
}
ORDERS = [*map(" ".join, itertools.permutations(["box", "score", "class"]))]


def dense(table, form, unit, objectness, logits, shape):
    boxes, scores = FORMS[form](table[:, :4]) / unit, table[:, 4:]
    if objectness:
        best = scores.max(1, keepdims=True).clip(1e-9)
        gate = np.ones_like(best) if "filler" in objectness else best
        scores = np.hstack([gate, scores / gate][:: 1 if "first" in objectness else -1])
    if logits:
        scores = scores.clip(1e-7, 1 - 1e-6)
        scores = np.log(scores / (1 - scores))
    whole = np.c_[boxes, scores]
    return {"rows": [whole], "columns": [whole.T], "apart": [boxes, scores]}[shape]


def finished(table, form, unit, kept, order, first_class, shape):
    scores = table[:, 4:].max(1)
    rows = np.arange(len(table))
    if kept != "all":
        rows = without_overlaps(table, 0 if kept == "best" else 0.25)
    parts = {
        "box": FORMS[form](table[rows, :4]) / unit,
        "score": scores[rows, None],
        "class": table[rows, 4:].argmax(1)[:, None] + first_class,
    }
    columns = [parts[name] for name in order.split()]
    if kept == "padded":
        columns = [np.pad(each, ((0, 100 - len(rows)), (0, 0))) for each in columns]
    if shape == "apart":
        return [each[:, 0] if each.shape[1] == 1 else each for each in columns]
    return [np.hstack(columns)]


def without_overlaps(table, least, memo={}):  # noqa: B006
    """The rows that an NMS keeps. Below the threshold, the best 300 are filled up as they come."""
    if (key := (id(table), least)) not in memo:
        scores, boxes = table[:, 4:].max(1), to_corners(table[:, :4])
        ranked, kept = np.argsort(-scores), []
        for row in ranked[scores[ranked] > 0.25]:
            if all(iou(boxes[row], boxes[other]) < 0.5 for other in kept):
                kept.append(row)
        rest = [] if least else ranked[scores[ranked] <= 0.25]
        memo[key] = np.array([*kept, *rest][:300], int)
    return memo[key]


def iou(one, other):
    common = (np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])).clip(0).prod()
    return common / ((one[2:] - one[:2]).prod() + (other[2:] - other[:2]).prod() - common)


def variants():
    common = {"form": FORMS, "unit": [1, SIDE]}
    families = {
        dense: {
            "objectness": ["", "first", "last", "first filler", "last filler"],
            "logits": [False, True],
            "shape": ["rows", "columns", "apart"],
        },
        finished: {
            "kept": ["all", "best", "padded", "varying"],
            "order": ORDERS,
            "first_class": [0, 1],
            "shape": ["rows", "apart"],
        },
    }
    for family, own in families.items():
        for values in itertools.product(*(common | own).values()):
            yield partial(family, **dict(zip(common | own, values, strict=True)))


def judge(variant, model, runs, answers):
    def outputs(table):
        return [np.ascontiguousarray(each, np.float32) for each in variant(table)]

    (table, placement), *pictures = runs
    specs = [Spec(tuple(n or VARYING for n in each.shape), "float32") for each in outputs(table)]
    # The scale is stated, or nearly every variant would be refused for that alone.
    stated = {"names": list(model.labels), "pixel_max": 1, "color": "rgb", "resize": "letterbox"}
    trial = TrialRun(model.lanes[0].input_spec, specs, outputs(table), placement)
    try:
        reading = likeliest_reading(model.file, validate(stated, model.file), trial)
    except (HeadError, ModelError):
        return "refused"
    if reading.assumptions:
        return "refused as unsettled"
    for (table, placement), right in zip(pictures, answers, strict=True):
        found = reading.decoder.decode(outputs(table), placement, Thresholds())
        if not (isinstance(found, Detections) and is_same(found, right)):
            return "SERVED WRONGLY"
    return "served rightly"


def is_same(found, right):
    """The best object must be the same, and there must be about as many."""
    return (
        len(right) / 2 <= len(found) <= 2 * len(right)
        and found.class_ids[0] == right.class_ids[0]
        and abs(found.scores[0] - right.scores[0]) < 0.01
        and np.abs(found.boxes[0] - right.boxes[0]).max() < 1
    )


def main(kit):
    pictures = list(map(read_picture, sorted((kit / "coco/images").iterdir())[:PICTURES]))
    with contextlib.closing(load_best(kit / "models/yolov8n", "onnxruntime")) as model:
        lane, runs = model.lanes[0], []
        prepare = Preparer(lane.input_spec, lane.slot.input, Preparation())
        for picture in model.warm_up_picture, *pictures:
            placement = prepare(picture)
            runs.append((np.array(lane.run()[0]).T, placement))
        answers = [lane.infer(picture, Thresholds()) for picture in pictures]
        verdicts = Counter()
        for variant in variants():
            verdicts[verdict := judge(variant, model, runs, answers)] += 1
            if verdict.isupper():
                print(verdict, variant.func.__name__, variant.keywords)
    print(f"{verdicts.total()} variants:", dict(verdicts))
    return verdicts["SERVED WRONGLY"] > 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
