"""Made-up outputs of heads that decode their own boxes, each holding the same two objects."""

import numpy as np

from backends.contract import Spec
from decoders.geometry import to_corners

SIZE = (128, 192)
INPUT = Spec((3, *SIZE), "float32", "chw")
UNITS = np.array(SIZE[::-1] * 2)
BOXES = np.array([[60, 40, 50, 30], [150, 90, 20, 44]], float)  # cx, cy, w, h
CORNERS, SCORES, LABELS = to_corners(BOXES), [0.9, 0.6], [2, 0]
CLASSES = 7


def cells(per_cell=1):
    """Column, row and stride of each anchor."""
    return np.array(
        [
            (column, row, stride)
            for stride in (8, 16, 32)
            for _ in range(per_cell)
            for row, column in np.ndindex(SIZE[0] // stride, SIZE[1] // stride)
        ],
        float,
    )


def table(objects, per_cell=1, objectness=False):
    """A row for each anchor. The third holds a weaker copy of the first, for NMS to drop."""
    at, chance = cells(per_cell), np.random.default_rng(0)
    boxes = np.hstack([at[:, :2] + 0.5, chance.uniform(1, 3, (len(at), 2))]) * at[:, 2:]
    scores = chance.uniform(0, 0.2 if objectness else 1e-3, (len(at), CLASSES))
    presence = np.full((len(at), 1), 1e-3)
    for row, index, score in [(20, 0, 0.9), (400, 1, 0.6), (21, 0, 0.5)] * objects:
        boxes[row], presence[row] = BOXES[index], score
        scores[row, LABELS[index]] = 1 if objectness else score
    return np.hstack([boxes, presence, scores] if objectness else [boxes, scores])


def normalised(values):
    return np.hstack([values[:, :4] / UNITS, values[:, 4:]])


def best_only(values):
    scores = values[:, 4:]
    return np.column_stack([to_corners(values[:, :4]), scores.max(1), scores.argmax(1)])


def yolox(objects):
    values, at = table(objects, objectness=True), cells()
    values[:, :2] = values[:, :2] / at[:, 2:] - at[:, :2]
    values[:, 2:4] = np.log(values[:, 2:4] / at[:, 2:])
    return values


def rows(objects, padding=1.0, corners=True):
    """With a `padding` of 0 the rest are blank, as after an embedded NMS."""
    chance = np.random.default_rng(0)
    boxes = np.hstack([chance.uniform(30, 120, (300, 2)), chance.uniform(5, 40, (300, 2))])
    values = np.column_stack([boxes, np.linspace(0.01, 0.001, 300), np.arange(300) % CLASSES])
    values *= padding
    values[: 2 * objects] = np.column_stack([BOXES, SCORES, LABELS])[: 2 * objects]
    return np.hstack([to_corners(values[:, :4]) if corners else values[:, :4], values[:, 4:]])


def queries(objects):
    """An older RT-DETR: a score for each class."""
    values = normalised(rows(objects, corners=False))
    scores = np.full((300, CLASSES), 0.003)
    scores[np.arange(300), values[:, 5].astype(int)] = values[:, 4]
    return np.hstack([values[:, :4], scores])


def detr(objects):
    values = queries(objects)
    chances = np.hstack([values[:, 4:], 1 - values[:, 4:].sum(1, keepdims=True)])
    return [np.log(chances) + 3, values[:, :4]]


# The outputs for no object or for both, and the head that they should be taken for.
HEADS = {
    "dense": (lambda n: [table(n).T], "dense"),
    "dense-transposed": (lambda n: [table(n)], "dense"),
    "dense-as-a-map": (lambda n: [table(n).T[..., None]], "dense"),
    "dense-normalised": (lambda n: [normalised(table(n)).T], "dense"),
    "yolov5": (lambda n: [table(n, 3, True)], "yolov5"),
    "yolov5-normalised": (lambda n: [normalised(table(n, 3, True))], "yolov5"),
    "yolox": (lambda n: [yolox(n)], "yolox"),
    "yolox-decoded": (lambda n: [table(n, objectness=True)], "yolox"),
    "yolov6": (lambda n: [np.insert(table(n), 4, 1, axis=1)], "yolov5"),
    "yolov9": (lambda n: [table(0).T, table(n).T], "dense"),
    "yolov5-with-maps": (lambda n: [table(n, 3, True), np.ones((3, 16, 24, 12))], "yolov5"),
    "pair-of-corners": (lambda n: [table(n)[:, 4:], to_corners(table(n)[:, :4])], "dense"),
    "pair-of-centres": (lambda n: [table(n)[:, :4] / UNITS, table(n)[:, 4:].T], "dense"),
    "deepstream": (lambda n: [best_only(table(n))], "rows"),
    "nms-free": (lambda n: [rows(n)], "rows"),
    "nms-free-normalised": (lambda n: [normalised(rows(n))], "rows"),
    "embedded-nms": (lambda n: [rows(n, 0)], "rows"),
    "columns": (lambda n: [rows(n)[:, 5], rows(n)[:, :4], rows(n)[:, 4]], "rows"),
    "rtdetr": (lambda n: [normalised(rows(n, corners=False))], "rtdetr"),
    "rtdetr-scores": (lambda n: [queries(n)], "rtdetr"),
    "detr": (detr, "detr"),
}


def floats(arrays):
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def specs(arrays):
    return [Spec(array.shape, array.dtype.name) for array in arrays]


def assumed(decoder):
    """What it assumes, with the keys that would settle each."""
    said = [(each.text, *(f"`{key}`" for key in each.choices[0])) for each in decoder.assumptions]
    return " ".join(word for words in said for word in words)
