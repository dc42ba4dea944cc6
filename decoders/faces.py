"""Face detectors with five landmarks: YuNet and SCRFD.

Each stride has scores, boxes and landmarks, as maps or as tables with a row for each anchor.
YuNet has one anchor to a cell and two scores for it, SCRFD two anchors with one score each.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from backends.contract import Array
from decoders.evidence import Decoder, Evidence
from decoders.geometry import OUTWARDS, Placement, to_corners
from decoders.objects import Objects, pick
from decoders.results import Detections, Thresholds
from decoders.tensors import Outputs, Tensor

POINTS = 5
STRIDES = (8, 16, 32, 64, 128)


class Design(NamedTuple):
    anchors: int  # to a cell
    scores: int  # to an anchor
    max_iou: float  # its makers' NMS: its boxes of one face differ too much for a looser one
    preparation: dict[str, object]


DESIGNS = {
    "yunet": Design(1, 2, 0.3, {"color": "bgr", "pixel_max": 255}),
    "scrfd": Design(2, 1, 0.4, {"mean": (0.5,), "std": (128 / 255,)}),
}


class Level(NamedTuple):
    """Each tensor is (rows, columns, anchors, channels)."""

    stride: int
    scores: list[Tensor]
    boxes: Tensor
    points: Tensor | None


@dataclass(frozen=True)
class Faces:
    head: str
    levels: list[Level]
    objects: Objects

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Detections:
        parts = [self._candidates(level, outputs, wanted.conf) for level in self.levels]
        scores, boxes, points = (np.concatenate(column) for column in zip(*parts, strict=True))
        picks = pick(scores, wanted)
        wanted = replace(wanted, iou=min(wanted.iou, DESIGNS[self.head].max_iou))
        return self.objects.finish(
            picks, boxes[picks.rows], points[picks.rows], outputs, placement, wanted
        )

    def _candidates(self, level: Level, outputs: Outputs, conf: float) -> tuple[Array, ...]:
        # YuNet's score is the geometric mean of its two.
        cells = level.scores[0].cells_above(outputs, conf ** len(level.scores))
        scores = np.prod([tensor.read(outputs, cells).clip(0, 1) for tensor in level.scores], 0)
        corner = np.stack([cells[1], cells[0]], 1).astype(np.float32)
        raw = level.boxes.read(outputs, cells)
        if self.head == "yunet":
            boxes = to_corners(np.hstack([corner + raw[:, :2], np.exp(raw[:, 2:])]))
        else:
            boxes = np.tile(corner, 2) + raw * OUTWARDS
        points = raw[:, :0]
        if level.points:
            points = level.points.read(outputs, cells) + np.tile(corner, POINTS)
        return scores ** (1 / len(level.scores)), boxes * level.stride, points * level.stride


def match(evidence: Evidence) -> Decoder | None:
    for head, design in DESIGNS.items():
        if evidence.metadata.get("head", head) == head and (levels := _levels(evidence, design)):
            break
    else:
        return None
    logits = evidence.are_logits(*(tensor for level in levels for tensor in level.scores))
    for level in levels:
        level.scores[:] = [tensor.part(0, logits=logits) for tensor in level.scores]
        level.scores.sort(key=lambda tensor: evidence.sample(tensor).mean())
        if evidence.fires_on_blank(level.scores[0]):
            return None
        if head == "scrfd" and evidence.sample(level.boxes).mean() < 0:  # they are distances
            return None
    usual = "pose" if levels[0].points else "detect"
    if (task := evidence.settle("task", usual)) not in (usual, "detect"):
        return None
    objects = Objects("pose", 2 * POINTS, 2) if task == "pose" else Objects("detect")
    evidence.settle("head", head)
    preparation = {"resize": "corner", "pad": 0, **design.preparation}
    decode = Faces(head, levels, objects)
    return Decoder(objects.task, 1, decode, preparation, knows_scaling=True, names=["face"])


def _levels(evidence: Evidence, design: Design) -> list[Level]:
    groups: dict[int, list[Tensor]] = {}
    for stride, tensor in _by_anchor(evidence, design.anchors):
        groups.setdefault(stride, []).append(tensor)
    shapes = {tuple(sorted(tensor.channels for tensor in group)) for group in groups.values()}
    plain = (1,) * design.scores + (4,)
    # With no landmarks, YuNet's shapes would be those of Rockchip's YOLOv6 for one class.
    known = [{(*plain, 2 * POINTS)}, *([{plain}] if design.anchors > 1 else [])]
    if shapes not in known or sum(map(len, groups.values())) < len(evidence.outputs):
        return []
    levels = []
    for stride, group in sorted(groups.items()):
        wide = {tensor.channels: tensor for tensor in group}
        scores = [tensor for tensor in group if tensor.channels == 1]
        levels.append(Level(stride, scores, wide[4], wide.get(2 * POINTS)))
    return levels if len(levels) > 1 else []


def _by_anchor(evidence: Evidence, anchors: int) -> list[tuple[int, Tensor]]:
    found = []
    for index, spec in evidence.of_rank(2):
        for stride in STRIDES:
            grid = evidence.grid_at(stride)
            if spec.shape[0] == math.prod(grid) * anchors:
                found.append(
                    (stride, Tensor.of(index, spec, split=(*grid, anchors, spec.shape[1])))
                )
                break
    for tensor in evidence.maps():
        if tensor.channels % anchors == 0:
            split = tensor.by_anchor(anchors)
            order = (*split.order[1:3], split.order[0], split.order[3])
            found.append((evidence.stride_of(tensor.grid) or 0, replace(split, order=order)))
    return found
