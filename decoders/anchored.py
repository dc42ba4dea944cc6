"""Raw heads with objectness: Darknet's YOLOv3 and v4, YOLOv5, and YOLOX.

Each stride has one map, which holds x, y, w, h, objectness and the classes for each anchor.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backends.contract import Array, Spec
from decoders.anchor_free import is_joined
from decoders.dense import YOLOX_PREPARATION
from decoders.evidence import STRIDES, Decoder, Evidence, HeadError
from decoders.geometry import Placement, to_corners
from decoders.objects import Objects, may_have_boxes, pick
from decoders.results import Detections, Thresholds
from decoders.tensors import Cells, Outputs, Tensor, sigmoid

YOLOV5_ANCHORS = {
    8: [10, 13, 16, 30, 33, 23],
    16: [30, 61, 62, 45, 59, 119],
    32: [116, 90, 156, 198, 373, 326],
}
PREPARATIONS: dict[str, Mapping[str, object]] = {
    "darknet": {"resize": "stretch"},
    "yolov5": {},
    "yolox": YOLOX_PREPARATION,
}
YOLOV7_ANCHORS = [
    [12, 16, 19, 36, 40, 28],
    [36, 75, 76, 55, 72, 146],
    [142, 110, 192, 243, 459, 401],
]
ASK_ANCHORS = "its Darknet .cfg beside it, or `anchors` (a list for each stride, finest first)"


class Level(NamedTuple):
    values: Tensor  # (anchors, rows, columns, channels)
    objectness: Tensor
    stride: int
    anchors: Array  # (anchors, 2), in input pixels
    reach: float  # Darknet's scale_x_y: how many cells a centre can range over
    coefficients: Tensor | None  # of the masks, where Rockchip gives them a map of their own


@dataclass(frozen=True)
class Anchored:
    head: str
    levels: list[Level]
    objects: Objects
    logits: bool

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Detections:
        found = [(at, at.objectness.cells_above(outputs, wanted.conf)) for at in self.levels]
        found = [(level, cells) for level, cells in found if len(cells[0])] or found[:1]
        parts = [self._candidates(level, outputs, cells) for level, cells in found]
        boxes, scores, extras = (np.concatenate(column) for column in zip(*parts, strict=True))
        picks = pick(scores[:, :1] * scores[:, 1:], wanted)
        boxes, extras = to_corners(boxes.take(picks.rows, 0)), extras.take(picks.rows, 0)
        return self.objects.finish(picks, boxes, extras, outputs, placement, wanted)

    def _candidates(self, level: Level, outputs: Outputs, cells: Cells) -> tuple[Array, ...]:
        anchors, rows, columns = cells
        raw = level.values.read(outputs, cells)
        last = raw.shape[1] - (0 if level.coefficients else self.objects.extras)
        active = sigmoid(raw[:, :last]) if self.logits else raw[:, :last]
        boxes = raw[:, :4].copy()
        if self.head != "yolox":
            boxes[:, :2] = (active[:, :2] - 0.5) * level.reach + 0.5
        boxes[:, 0] += columns
        boxes[:, 1] += rows
        boxes[:, :2] *= level.stride
        sizes = (active[:, 2:4] * 2) ** 2 if self.head == "yolov5" else np.exp(raw[:, 2:4])
        boxes[:, 2:] = sizes * level.anchors[anchors]
        extras = level.coefficients.read(outputs, cells) if level.coefficients else raw[:, last:]
        return boxes, active[:, 4:], extras


def match(evidence: Evidence) -> Decoder | None:
    metadata, named = evidence.metadata, evidence.metadata.get("head")
    if named not in (None, *PREPARATIONS) or not may_have_boxes(evidence):
        return None
    groups, prototypes = evidence.levels()
    coefficients = _take_coefficients(evidence, groups, prototypes)
    if not groups or any(len(group) > 1 for group in groups.values()):
        groups, prototypes = {}, None
    elif is_joined(evidence, groups, prototypes):
        return None
    maps = {stride: group[0] for stride, group in groups.items()}
    if not maps:
        tensors = _already_split(evidence)
    else:
        count = _anchors_per_cell(evidence, next(iter(maps.values())))
        tensors = {stride: tensor.by_anchor(count) for stride, tensor in maps.items()}
        tensors = tensors if all(tensor.channels % count == 0 for tensor in maps.values()) else {}
    widths = {tensor.channels for tensor in tensors.values()}
    if len(widths) != 1:
        return None
    stated = evidence.is_declared and named
    if len(tensors) == 1 and not stated and "anchors" not in metadata:
        shown = maps and evidence.anchors_shown(next(iter(maps.values())))
        if not shown or evidence.label_count == next(iter(maps.values())).channels:
            return None
    objects = Objects.recognise(evidence, prototypes, 0)
    last = widths.pop() - (0 if coefficients else objects.extras)
    if last <= 5 or objects.task not in ("detect", "segment"):
        return None
    logits = evidence.are_logits(*(tensor.part(4, last) for tensor in tensors.values()))
    if any(
        evidence.fires_on_blank(tensor.part(4, 5, logits=logits)) for tensor in tensors.values()
    ):
        return None
    # Of these families, only YOLOv5 has masks.
    head = evidence.settle(
        "head", "yolov5" if prototypes else _likely_head(evidence, tensors, logits)
    )
    if (
        evidence.hypothetical
        and head == "yolox"
        and any(map(evidence.anchors_shown, maps.values()))
    ):
        return None
    levels = _levels(evidence, head, tensors, logits)
    levels = [level._replace(coefficients=coefficients.get(level.stride)) for level in levels]
    decode = Anchored(head, levels, objects, logits)
    return Decoder(objects.task, last - 5, decode, PREPARATIONS[head], knows_scaling=True)


def _take_coefficients(
    evidence: Evidence, groups: dict[int, list[Tensor]], prototypes: Tensor | None
) -> dict[int, Tensor]:
    """Take out of `groups` each stride's map of mask coefficients, if they lie apart."""
    if not prototypes or any(len(group) != 2 for group in groups.values()):
        return {}
    count = len((evidence.metadata.get("anchors") or [[0] * 6])[0]) // 2
    taken = {}
    for stride, group in groups.items():
        fitting = [tensor for tensor in group if tensor.channels == count * prototypes.channels]
        if fitting:  # With 27 classes both maps fit, and the coefficients are the second.
            group.remove(fitting[-1])
            taken[stride] = fitting[-1].by_anchor(count)
    return taken


def _anchors_per_cell(evidence: Evidence, tensor: Tensor) -> int:
    if anchors := evidence.metadata.get("anchors"):
        return len(anchors[0]) // 2
    single = evidence.label_count == tensor.channels - 5 or tensor.channels % 3
    if evidence.metadata.get("head", "yolox" if single else "") == "yolox":
        return 1
    return (evidence.anchors_shown(tensor) if len(evidence.outputs) == 1 else None) or 3


def _already_split(evidence: Evidence) -> dict[int, Tensor]:
    """Outputs that have an axis of anchors, by stride."""
    found = [_by_anchor(evidence, index, spec) for index, spec in enumerate(evidence.outputs)]
    tensors = dict(sorted(filter(None, found), key=lambda pair: pair[0]))
    return tensors if len(tensors) == len(found) else {}


def _by_anchor(evidence: Evidence, index: int, spec: Spec) -> tuple[int, Tensor] | None:
    for stride in STRIDES:
        grid = evidence.grid_at(stride)
        if len(spec.shape) == 4 and spec.shape[1:3] == grid:
            return stride, Tensor.of(index, spec)
        if len(spec.shape) == 3 and spec.shape[2] == math.prod(grid) and spec.shape[0] <= 9:
            return stride, Tensor.of(index, spec, 1, (*spec.shape[:2], *grid))
    return None


def _likely_head(evidence: Evidence, tensors: dict[int, Tensor], logits: bool) -> str | None:
    if next(iter(tensors.values())).grid[0] == 1:
        return None if logits else "yolox"
    if "scale_x_y" in evidence.metadata:
        return "darknet"
    # Darknet's sizes go through exp, so a sigmoid on them is YOLOv5's. Its exports say `stride`.
    activated = not logits and all(evidence.is_bounded(t.part(0, 4)) for t in tensors.values())
    return "yolov5" if activated or "stride" in evidence.metadata else None


def _levels(evidence: Evidence, head: str, tensors: dict[int, Tensor], logits: bool) -> list[Level]:
    if head == "yolox":
        anchors, reaches = [[stride, stride] for stride in tensors], [1.0]
    else:
        usual = head == "yolov5" and tensors.keys() == YOLOV5_ANCHORS.keys()
        default = list(YOLOV5_ANCHORS.values()) if usual else None
        anchors = evidence.settle("anchors", default=default, ask=ASK_ANCHORS)
        evidence.assume("anchors", "it has YOLOv5's anchors, not YOLOv7's", anchors, YOLOV7_ANCHORS)
        reaches = evidence.settle("scale_x_y", default=[2.0 if head == "yolov5" else 1.0])
    reaches = reaches * len(tensors) if len(reaches) == 1 else reaches
    counts = [tensor.grid[0] for tensor in tensors.values()]
    if [len(sizes) // 2 for sizes in anchors] != counts or len(reaches) != len(counts):
        raise HeadError(
            f"it has {len(counts)} grids of {counts[0]} anchors, which `anchors` and `scale_x_y` "
            "do not match; use the .cfg or metadata.yaml that it was trained with"
        )
    return [
        Level(
            tensor,
            tensor.part(4, 5, logits=logits),
            stride,
            np.reshape(sizes, (-1, 2)),
            reach,
            None,
        )
        for (stride, tensor), sizes, reach in zip(tensors.items(), anchors, reaches, strict=True)
    ]
