"""Heads that give a box and class scores for every anchor, as one table or as two.

Ultralytics' has no objectness. YOLOv5's has, and three anchors to a cell. YOLOX's has objectness
and one anchor to a cell, and its boxes may still be offsets from their cells.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backends.contract import Array
from decoders.boxes import Boxes, are_boxes, are_corners, are_off_centre, has_y_first
from decoders.columns import is_whole
from decoders.evidence import MAX_NORMALISED, Decoder, Evidence, HeadError
from decoders.geometry import Placement, to_corners
from decoders.objects import Objects, may_have_boxes, pick
from decoders.results import Detections, Thresholds
from decoders.tensors import Outputs, Tensor, holds_ids, typical

YOLOX_PREPARATION = {"resize": "corner", "color": "bgr", "pixel_max": 255}
MAX_OFFSET = 16  # cells, or the logarithm of a size: beyond it a value is in pixels
MAX_QUERIES = 2000


class Table(NamedTuple):
    tensor: Tensor
    strides: tuple[int, ...]  # empty if its length fits no set of grids
    per_cell: int


@dataclass(frozen=True)
class Dense:
    boxes: Boxes
    objectness: Tensor | None
    classes: Tensor
    extras: Tensor
    objects: Objects
    cells: Array | None  # column, row and stride of each anchor, where boxes are offsets

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Detections:
        cells = (self.objectness or self.classes).cells_above(outputs, wanted.conf)
        scores = self.classes.read(outputs, cells)
        if self.objectness:
            scores *= self.objectness.read(outputs, cells)
        picks = pick(scores, wanted)
        cells = (cells[0][picks.rows],)
        boxes = self.boxes.read(outputs, cells)
        if self.cells is not None:
            where = self.cells[cells]
            boxes = np.concatenate([boxes[:, :2] + where[:, :2], np.exp(boxes[:, 2:])], 1)
            boxes = to_corners(boxes * where[:, 2:])
        extras = self.objects.read_extras(self.extras, outputs, cells, self.boxes.units)
        return self.objects.finish(picks, boxes, extras, outputs, placement, wanted)


def match(evidence: Evidence) -> Decoder | None:
    tables, maps = evidence.of_rank(2), evidence.maps()
    if not may_have_boxes(evidence):
        return None
    if len(tables) == len(evidence.outputs) == 2:
        return _match_pair(evidence)
    if len(tables) != 1 or len(maps) > 1 or len(evidence.outputs) != 1 + len(maps):
        return None
    table = find_table(evidence)
    if not table or has_class_column(evidence, table.tensor) or evidence.is_softmax(table.tensor):
        return None
    return _match_table(evidence, table, maps[0] if maps else None)


def _match_table(evidence: Evidence, table: Table, prototypes: Tensor | None) -> Decoder | None:
    tensor = table.tensor
    head = evidence.settle("head", _likely_head(evidence, table))
    if head not in ("dense", "yolov5", "yolox"):
        return None
    likely = "offsets" if head == "yolox" and _has_offsets(evidence, table) else None
    offsets = evidence.metadata.get("coordinates", likely) == "offsets"
    form = "xyxy" if offsets else _box_format(evidence, tensor.part(0, 4))
    if not form:
        return None
    first = 4 if head == "dense" else 5
    extras = 0 if prototypes or first == 5 else _count_extras(evidence, tensor.part(first))
    objects = Objects.recognise(evidence, prototypes, extras)
    last = tensor.channels - objects.extras
    if last <= first:
        raise HeadError(f"its {tensor.channels} channels leave no class; check `head` and `task`")
    logits = evidence.are_logits(tensor.part(4, last))
    column, start, stop = 4, first, last
    if first == 5 and _objectness_place(evidence, tensor.part(4, last, logits=logits)) == "last":
        column, start, stop = last - 1, 4, last - 1
    gated = first == 5 and not _is_always_one(evidence, tensor, column)
    objectness = tensor.part(column, column + 1, logits=logits) if gated else None
    classes = tensor.part(start, stop, logits=logits)
    if head == "dense":
        classes = _without_background(evidence, classes)
    if evidence.fires_on_blank(objectness or classes):
        return None
    units = (1, 1) if offsets else evidence.box_units(evidence.sample(tensor.part(0, 4)))
    boxes = Boxes.of(tensor.part(0, 4), form, units, objects.task)
    cells = _cells(evidence, table) if offsets else None
    decode = Dense(boxes, objectness, classes, tensor.part(last), objects, cells)
    preparation = YOLOX_PREPARATION if head == "yolox" else {}
    return Decoder(objects.task, classes.channels, decode, preparation, knows_scaling=True)


def _match_pair(evidence: Evidence) -> Decoder | None:
    """Match separate boxes and scores, as from YOLOv4, YOLO-NAS, DAMO-YOLO and PP-YOLOE."""
    if not (pair := find_pair(evidence)) or are_queries(evidence, pair[0]):
        return None
    boxes, scores = pair
    if (evidence.settle("head", "dense"), evidence.settle("task", "detect")) != ("dense", "detect"):
        return None
    scores = scores.part(0, logits=evidence.are_logits(scores))
    scores = evidence.without_spare(_without_background(evidence, scores))
    if not (form := _box_format(evidence, boxes)) or evidence.fires_on_blank(scores):
        return None
    units = evidence.box_units(evidence.sample(boxes))
    found = Boxes.of(boxes, form, units, "detect")
    decode = Dense(found, None, scores, boxes.part(4), Objects("detect"), None)
    # Those that give fractions are trained on stretched pictures.
    preparation = {} if units == (1, 1) else {"resize": "stretch"}
    return Decoder("detect", scores.channels, decode, preparation)


def _without_background(evidence: Evidence, scores: Tensor) -> Tensor:
    """Leave out an SSD's background, which is the first or last class of its softmax."""
    if scores.logits or not _has_background(evidence, scores):
        return scores
    levels = typical(evidence.sample(scores))
    return scores.part(0, scores.channels - 1) if levels[-1] > levels[0] else scores.part(1)


def _has_background(evidence: Evidence, scores: Tensor) -> bool:
    return scores.channels > 1 and evidence.is_softmax(scores)


def find_pair(evidence: Evidence) -> tuple[Tensor, Tensor] | None:
    """Return the boxes and the scores, if the two tables have a row of each for every anchor."""
    first, second = ([Tensor.of(*out, axis) for axis in (1, 0)] for out in evidence.of_rank(2))
    pairs = [
        (boxes, scores)
        for one, other in ((first, second), (second, first))
        for boxes in one
        for scores in other
        if boxes.channels == 4 and boxes.grid == scores.grid and not holds_ids(scores.spec)
    ]
    # With four classes both could be the boxes, but the scores are the lower.
    return max(pairs, key=lambda pair: evidence.sample(pair[0]).mean(), default=None)


def are_queries(evidence: Evidence, boxes: Tensor) -> bool:
    """Tell whether the boxes are a transformer's: a round number, with normalised centres."""
    if "head" in evidence.metadata:
        return bool(evidence.metadata["head"] != "dense")
    sample, count = evidence.sample(boxes), boxes.grid[0]
    few = count <= MAX_QUERIES and (count % 100 == 0 or not evidence.grids_of(count))
    return few and sample.max() <= MAX_NORMALISED and not are_corners(sample)


def has_class_column(evidence: Evidence, table: Tensor) -> bool:
    """Tell whether each anchor has only its best score and that class, as DeepStream-Yolo gives."""
    if table.channels != 6 or evidence.metadata.get("head", "rows") != "rows":
        return False
    if evidence.is_from_ultralytics or "int" in table.spec.dtype:  # coarse steps all look whole
        return False
    sample = evidence.sample(table)
    whole = [column for column in (4, 5) if is_whole(evidence, table.part(column, column + 1))]
    if 5 in whole and (sample[:, 5].max() > 1 or are_corners(sample[:, :4])):
        return True
    # A column of ones is YOLOv6's objectness, or the score of YOLOv5's only class.
    return len(whole) == 1 and table.order == (0, 1) and not (sample[:, whole] == 1).all()


def _box_format(evidence: Evidence, boxes: Tensor) -> str | None:
    """Return the format of these boxes, or None if they are not boxes."""
    sample = evidence.sample(boxes)
    corners = are_corners(sample) and not evidence.is_from_ultralytics
    likely = "cxcywh" if not corners else "yxyx" if has_y_first(sample) else "xyxy"
    form: str = evidence.settle("box_format", likely)
    if not corners and not evidence.is_from_ultralytics and are_off_centre(evidence, sample):
        evidence.assume("box_format", "its boxes start at their centre", "cxcywh", "xywh")
    return form if are_boxes(evidence, sample, form) else None


def _is_always_one(evidence: Evidence, table: Tensor, column: int) -> bool:
    """YOLOv6 has no objectness, and fills that column to look like YOLOv5."""
    values = evidence.sample(table.part(column, column + 1))
    return table.channels > 5 and bool((np.abs(values - 1) < 0.01).all())


def _objectness_place(evidence: Evidence, scores: Tensor) -> str:
    """Say whether objectness is first or last. It is always 1, or else the lowest column."""
    levels = typical(evidence.sample(scores))
    is_lowest = levels[-1] == levels.min() and levels[0] > 10 * levels[-1]
    if np.dtype(scores.spec.dtype).kind != "f" and not scores.logits:
        is_lowest &= levels[0] > 2 * scores.spec.scale
    is_filler = len(levels) > 2 and levels[-1] > 0.99
    if levels[0] < 0.99 and (is_lowest or is_filler) and not evidence.is_from_ultralytics:
        evidence.assume("objectness", "its objectness follows its classes", "last", "first")
        return str(evidence.settle("objectness", default="last"))
    return str(evidence.settle("objectness", "first"))


def find_table(evidence: Evidence) -> Table | None:
    """Return the two-axis output, if one axis counts the cells of some set of grids."""
    index, spec = evidence.of_rank(2)[0]
    metadata, named = evidence.metadata, evidence.metadata.get("head")
    if named in ("rows", "rtdetr", "ssd") or holds_ids(spec):
        return None
    selected = metadata.get("end2end") or metadata.get("args", {}).get("nms")
    for channel_axis in sorted((0, 1), key=lambda axis: spec.shape[axis]):
        tensor = Tensor.of(index, spec, channel_axis)
        if tensor.channels < 5 or (channel_axis == 1 and selected and not named):
            continue
        # Rows of finished boxes come by the hundred, as do the cells of one coarse grid.
        fewest = 1 if named or (channel_axis == 0 and tensor.channels < tensor.grid[0]) else 2
        if grids := evidence.grids_of(tensor.grid[0], fewest):
            return Table(tensor, *grids)
    if named and min(spec.shape) >= 5:
        return Table(Tensor.of(index, spec, int(spec.shape[1] < spec.shape[0])), (), 1)
    return None


def _likely_head(evidence: Evidence, table: Table) -> str | None:
    tensor = table.tensor
    ends = (4,) if evidence.metadata.get("task", "detect") != "detect" else (4, tensor.channels - 1)
    if table.per_cell == 3 or any(_is_always_one(evidence, tensor, end) for end in ends):
        return "yolov5"
    if "ultralytics_head" in evidence.metadata or tensor.channels == 5:
        return "dense"
    if table.strides and _has_offsets(evidence, table):
        return "yolox"
    # Without objectness, class scores alone must reject the background, so most are near zero.
    scores = evidence.sample(tensor.part(4, tensor.channels))
    if (
        tensor.order == (1, 0)
        or "task" in evidence.metadata
        or not evidence.is_bounded(tensor.part(4))
        or _has_background(evidence, tensor.part(4))
    ):
        return "dense"
    if usual := typical(scores[:, 1:].max(1)):
        return "yolox" if usual > 0.02 else "dense"
    return {tensor.channels - 4: "dense", tensor.channels - 5: "yolox"}.get(
        evidence.label_count or -1
    )


def _has_offsets(evidence: Evidence, table: Table) -> bool:
    boxes = evidence.sample(table.tensor.part(0, 4))
    if boxes.max() > MAX_OFFSET or typical(boxes).min() < -MAX_NORMALISED or not table.strides:
        return False
    if boxes.max() > MAX_NORMALISED:
        return True
    # Normalised centres sweep down the picture with their anchors; offsets do not.
    rows, columns = evidence.grid_at(table.strides[0])
    pairs = boxes[: rows * columns, :2].reshape(rows, columns, 2)  # Either may be the y.
    sweep = (pairs[-1] - pairs[0]).mean(0).max()
    expected = evidence.metadata.get("head") == "yolox" or (
        table.tensor.order == (0, 1) and evidence.label_count != table.tensor.channels - 4
    )
    return bool(sweep < 0.4 and expected)


def _count_extras(evidence: Evidence, values: Tensor) -> int | None:
    """Return how many channels follow the class scores, going by where probabilities end."""
    sample = evidence.sample(values)
    usual = typical(sample)
    if (usual < -1).all() or _has_background(evidence, values):  # scores throughout
        return 0
    # Unlike scores, keypoints and angles are not near zero on the background.
    not_scores = (np.abs(usual) > 0.1) | (sample.max(0) > 1.1) | (sample.min(0) < -0.1)
    if evidence.label_count == values.channels or not_scores.all() or not not_scores.any():
        return 0
    return values.channels - int(not_scores.argmax())


def _cells(evidence: Evidence, table: Table) -> Array:
    evidence.settle("coordinates", "offsets")
    if not table.strides or table.per_cell != 1:
        raise HeadError("its anchors fit no grids, so `coordinates` cannot be offsets")
    levels = []
    for stride in table.strides:
        rows, columns = np.indices(evidence.grid_at(stride), np.float32).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], 1))
    return np.concatenate(levels)
