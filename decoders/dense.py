"""Heads that give one table, with a box and class scores for every anchor.

Ultralytics' has no objectness. YOLOv5's has, and three anchors to a cell. YOLOX's has objectness
and one anchor to a cell, and its boxes may still be offsets from their cells.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backends.contract import Array
from decoders.evidence import MAX_NORMALISED, STRIDES, Decoder, Evidence, HeadError
from decoders.geometry import Placement, to_corners
from decoders.objects import Objects, may_have_boxes, pick
from decoders.results import Detections, Thresholds
from decoders.tensors import Outputs, Tensor, holds_ids

YOLOX_PREPARATION = {"resize": "corner", "color": "bgr", "pixel_max": 255}
MAX_OFFSET = 16  # cells, or the logarithm of a size: beyond it a value is in pixels
ASK_HEAD = "`head: dense` (Ultralytics), `head: yolov5` or `head: yolox`"


class Table(NamedTuple):
    tensor: Tensor
    strides: tuple[int, ...]  # empty if its length fits no set of grids
    per_cell: int


@dataclass(frozen=True)
class Dense:
    boxes: Tensor
    objectness: Tensor | None
    classes: Tensor
    extras: Tensor
    objects: Objects
    units: tuple[int, int]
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
            boxes = np.hstack([boxes[:, :2] + where[:, :2], np.exp(boxes[:, 2:])]) * where[:, 2:]
        elif self.units != (1, 1):
            boxes *= self.units * 2
        if self.objects.task != "obb":
            boxes = to_corners(boxes)
        extras = self.objects.in_pixels(self.extras.read(outputs, cells), self.units)
        return self.objects.finish(picks, boxes, extras, outputs, placement, wanted)


def match(evidence: Evidence) -> Decoder | None:
    tables, maps = evidence.of_rank(2), evidence.maps()
    if len(tables) != 1 or len(maps) > 1 or len(evidence.outputs) != 1 + len(maps):
        return None
    if not may_have_boxes(evidence) or not (table := find_table(evidence)):
        return None
    tensor, prototypes = table.tensor, maps[0] if maps else None
    head = evidence.settle("head", _likely_head(evidence, table), ask=ASK_HEAD)
    if head not in ("dense", "yolov5", "yolox"):
        return None
    first = 4 if head == "dense" else 5
    extras = 0 if prototypes or first == 5 else _count_extras(evidence, tensor.part(first))
    objects = Objects.recognise(evidence, prototypes, extras)
    last = tensor.channels - objects.extras
    if last <= first:
        raise HeadError(f"its {tensor.channels} channels leave no class; check `head` and `task`")
    logits = evidence.are_logits(tensor.part(4, last))
    likely = "offsets" if head == "yolox" and _has_offsets(evidence, table) else None
    offsets = evidence.metadata.get("coordinates", likely) == "offsets"
    decode = Dense(
        boxes=tensor.part(0, 4),
        objectness=tensor.part(4, 5, logits=logits) if first == 5 else None,
        classes=tensor.part(first, last, logits=logits),
        extras=tensor.part(last),
        objects=objects,
        units=(1, 1) if offsets else evidence.box_units(tensor.part(0, 4)),
        cells=_cells(evidence, table) if offsets else None,
    )
    return Decoder(objects.task, last - first, decode, YOLOX_PREPARATION if head == "yolox" else {})


def find_table(evidence: Evidence) -> Table | None:
    """The two-axis output, if one axis counts the cells of some set of grids."""
    index, spec = evidence.of_rank(2)[0]
    metadata, named = evidence.metadata, evidence.metadata.get("head")
    if named in ("rows", "rtdetr") or holds_ids(spec):
        return None
    selected = metadata.get("end2end") or metadata.get("args", {}).get("nms")
    for channel_axis in sorted((0, 1), key=lambda axis: spec.shape[axis]):
        tensor = Tensor.of(index, spec, channel_axis)
        if tensor.channels < 5 or (channel_axis == 1 and selected and not named):
            continue
        # Rows of finished boxes come by the hundred, as do the cells of one coarse grid.
        fewest = 1 if named or (channel_axis == 0 and tensor.channels < tensor.grid[0]) else 2
        for per_cell, count in itertools.product((1, 3), range(fewest, 6)):
            for strides in itertools.combinations(STRIDES[1:], count):
                cells = sum(math.prod(evidence.grid_at(stride)) for stride in strides)
                if cells * per_cell == tensor.grid[0] and (named or _may_be(strides, per_cell)):
                    return Table(tensor, strides, per_cell)
    if named and min(spec.shape) >= 5:
        return Table(Tensor.of(index, spec, int(spec.shape[1] < spec.shape[0])), (), 1)
    return None


def _may_be(strides: tuple[int, ...], per_cell: int) -> bool:
    return strides[0] <= 32 and (per_cell == 1 or len(strides) > 1)


def _likely_head(evidence: Evidence, table: Table) -> str | None:
    tensor = table.tensor
    if table.per_cell == 3:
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
    ):
        return "dense"
    if typical := _typical(scores[:, 1:].max(1)):
        return "yolox" if typical > 0.02 else "dense"
    return {tensor.channels - 4: "dense", tensor.channels - 5: "yolox"}.get(
        evidence.label_count or -1
    )


def _has_offsets(evidence: Evidence, table: Table) -> bool:
    boxes = evidence.sample(table.tensor.part(0, 4))
    if boxes.max() > MAX_OFFSET or not table.strides:
        return False
    if boxes.max() > MAX_NORMALISED:
        return True
    # Normalised centres sweep down the picture with their anchors; offsets do not.
    rows, columns = evidence.grid_at(table.strides[0])
    sweep = np.diff(boxes[: rows * columns, 1].reshape(rows, columns)[[0, -1]].mean(1))[0]
    expected = evidence.metadata.get("head") == "yolox" or (
        table.tensor.order == (0, 1) and evidence.label_count != table.tensor.channels - 4
    )
    return bool(sweep < 0.4 and expected)


def _count_extras(evidence: Evidence, values: Tensor) -> int | None:
    """How many channels follow the class scores, going by where probabilities end."""
    sample = evidence.sample(values)
    typical = _typical(sample)
    if (typical < -1).all():  # logits throughout
        return 0
    # Keypoints and angles are no quieter on the background than on an object.
    loud = (np.abs(typical) > 0.1) | (sample.max(0) > 1.1) | (sample.min(0) < -0.1)
    if evidence.label_count == values.channels or loud.all() or not loud.any():
        return 0
    return values.channels - int(loud.argmax())


def _typical(sample: Array) -> Array:
    """The median over cells. NumPy's own first loads its masked arrays."""
    middle: Array = np.partition(sample, len(sample) // 2, 0)[len(sample) // 2]
    return middle


def _cells(evidence: Evidence, table: Table) -> Array:
    evidence.settle("coordinates", "offsets")
    if not table.strides or table.per_cell != 1:
        raise HeadError("its anchors fit no grids, so `coordinates` cannot be offsets")
    levels = []
    for stride in table.strides:
        rows, columns = np.indices(evidence.grid_at(stride), np.float32).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], 1))
    return np.concatenate(levels)
