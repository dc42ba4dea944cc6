"""Raw heads of YOLOv8, 11 and 26: each stride has a map of distances to a box's sides, a map of
class scores, and perhaps a third. NPU compilers cut a network here.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from backends.contract import Array
from decoders.evidence import Decoder, Evidence, HeadError
from decoders.geometry import OUTWARDS, Placement
from decoders.objects import Objects, may_have_boxes, pick
from decoders.results import Detections, Thresholds
from decoders.tensors import Outputs, Tensor, sigmoid

BINS = (16, 1, 17)  # for each side of a box: YOLOv8 and 11, YOLO26, YOLOv6 and DAMO-YOLO
DAMO_COCO_CLASSES = 81
ASK_BRANCHES = "the order of each stride's outputs, such as `branches: [boxes, scores, extras]`,"


class Level(NamedTuple):
    stride: int
    boxes: Tensor
    scores: Tensor
    extras: Tensor | None


@dataclass(frozen=True)
class AnchorFree:
    levels: list[Level]
    anchors: list[Array]  # for each level, every cell's centre as x, y, x, y, its stride and number
    objects: Objects
    direct: bool  # YOLO26 gives keypoints and angles as they are
    end2end: bool
    finished: Tensor | None  # Rockchip's one table of keypoints, or of angles' sigmoids

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Detections:
        parts: list[list[Array]] = []
        for level, anchors in zip(self.levels, self.anchors, strict=True):
            cells = level.scores.cells_above(outputs, wanted.conf)
            if len(cells[0]) or (not parts and level is self.levels[-1]):
                tensors = [level.scores, level.boxes, *filter(None, [level.extras])]
                parts.append([anchors[cells], *(t.read(outputs, cells) for t in tensors)])
        anchors, scores, *rest = (np.concatenate(column) for column in zip(*parts, strict=True))
        picks = pick(scores, wanted, every_class=self.end2end)
        anchors, sides, *others = (each.take(picks.rows, 0) for each in (anchors, *rest))
        extras = others[0] if others else sides[:, :0]
        centres, strides = anchors[:, :4], anchors[:, 4:5]
        if self.finished:
            extras = self.finished.read(outputs, (anchors[:, 5].astype(np.intp),))
        if sides.shape[1] > 4:
            sides = _expected_bin(sides)
        if self.objects.task == "obb":
            if not self.direct:
                extras = ((extras if self.finished else sigmoid(extras)) - 0.25) * np.float32(np.pi)
            boxes = _rotate(sides, extras[:, 0], centres[:, :2]) * strides
        else:
            boxes = (centres + sides * OUTWARDS) * strides
        if self.objects.task == "pose" and not self.finished:
            self._locate_keypoints(extras, centres[:, :2], strides)
        return self.objects.finish(
            picks, boxes, extras, outputs, placement, wanted, suppress=not self.end2end
        )

    def _locate_keypoints(self, extras: Array, centres: Array, strides: Array) -> None:
        size = self.objects.point_size
        for axis in (0, 1):
            offsets = extras[:, axis::size] if self.direct else extras[:, axis::size] * 2 - 0.5
            extras[:, axis::size] = (offsets + centres[:, axis, None]) * strides
        if size == 3:
            extras[:, 2::3] = sigmoid(extras[:, 2::3])


def _expected_bin(logits: Array) -> Array:
    """Each side's distance is the mean of a softmax over its bins."""
    bins = logits.shape[1] // 4
    # With the bins first, each reduction is a few long passes and not many short ones.
    weights = np.ascontiguousarray(logits.reshape(-1, bins).T)
    weights -= weights.max(0)
    np.exp(weights, out=weights)
    means: Array = np.arange(bins, dtype=np.float32) @ weights / weights.sum(0)
    return means.reshape(-1, 4)


def _rotate(sides: Array, angles: Array, centres: Array) -> Array:
    along, across = (sides[:, 2:] - sides[:, :2]).T / 2
    cos, sin = np.cos(angles), np.sin(angles)
    shift = np.stack([along * cos - across * sin, along * sin + across * cos], 1)
    return np.hstack([centres + shift, sides[:, :2] + sides[:, 2:]])


def match(evidence: Evidence) -> Decoder | None:
    finished = _finished_extras(evidence)
    maps = replace(evidence, outputs=evidence.outputs[:-1]) if finished else evidence
    groups, prototypes = maps.levels()
    if prototypes:
        groups = {stride: _without_score_sum(group) for stride, group in groups.items()}
    sizes = {len(group) for group in groups.values()}
    if sizes not in ({1}, {2}, {3}) or not may_have_boxes(evidence):
        return None
    if sizes == {1}:
        if not is_joined(evidence, groups, prototypes, sure=bool(finished)):
            return None
        cut = 4 * evidence.metadata.get("reg_max", BINS[0])
        groups = {s: [both.part(0, cut), both.part(cut)] for s, (both,) in groups.items()}
    if evidence.settle("head", "raw") != "raw":
        return None
    found = [_assign(evidence, stride, group, prototypes) for stride, group in groups.items()]
    levels = [level for level in found if level]
    shapes = {tuple(tensor.channels for tensor in level[1:] if tensor) for level in levels}
    if len(levels) < len(groups) or len(shapes) != 1:
        return None
    logits = evidence.are_logits(*(level.scores for level in levels))
    levels = [level._replace(scores=level.scores.part(0, logits=logits)) for level in levels]
    if sums := _are_score_sums(evidence, levels):
        levels = [level._replace(extras=None) for level in levels]
    third = finished or levels[0].extras
    extras = third.channels if third else 0
    objects = Objects.recognise(evidence, prototypes, extras)
    if objects.extras != extras:
        raise HeadError(
            f"it has {extras} values beyond each box and its scores, where {objects.task} needs "
            f"{objects.extras}; check `task` and `kpt_shape` in metadata.yaml"
        )
    bins = evidence.settle("reg_max", levels[0].boxes.channels // 4)
    direct = bins == 1 or evidence.metadata.get("ultralytics_head", "").endswith("26")
    # NMS finds next to nothing to drop from an NMS-free head, so it is the safe default.
    end2end = evidence.settle("end2end", default=False)
    # DAMO-YOLO has YOLOv6's bins, but measures from a cell's corner, and has a spare class.
    spare = (evidence.label_count or DAMO_COCO_CLASSES - 1) + 1 == levels[0].scores.channels
    alike = bins == BINS[2] and not sums
    offset = 0.5
    if alike or "cell_offset" in evidence.metadata:
        offset = evidence.settle("cell_offset", default=0 if spare else 0.5)
    if alike:
        family = "YOLOv6" if offset else "DAMO-YOLO"
        evidence.assume("cell_offset", f"it measures its boxes as {family} does", offset, 0, 0.5)
        levels = [at._replace(scores=evidence.without_spare(at.scores, last=True)) for at in levels]
    decode = AnchorFree(levels, _anchors(levels, offset), objects, direct, end2end, finished)
    return Decoder(objects.task, levels[0].scores.channels, decode, knows_scaling=not alike)


def _finished_extras(evidence: Evidence) -> Tensor | None:
    """Return the last output, if it has a column for each cell of the maps before it."""
    *others, last = evidence.outputs
    if len(others) < 2 or any(len(spec.shape) != 3 for spec in others):
        return None
    maps = replace(evidence, outputs=others).maps()
    cells = sum(math.prod(tensor.grid) for tensor in maps)
    if last.shape[-1:] != (cells,) or len(maps) < len(others):
        return None
    table = Tensor.of(len(others), last, 0, (math.prod(last.shape) // cells, cells))
    angles = table.channels == 1 and evidence.is_bounded(table)
    return table if angles or (len(last.shape) == 3 and last.shape[1] == 3) else None


def _without_score_sum(group: list[Tensor]) -> list[Tensor]:
    """Leave out the sum of the scores, which Rockchip's segmenters give as a fourth map."""
    sums = [tensor for tensor in group if tensor.channels == 1 and len(group) == 4]
    return [tensor for tensor in group if tensor not in sums[-1:]]


def is_joined(
    evidence: Evidence,
    groups: dict[int, list[Tensor]],
    prototypes: Tensor | None,
    sure: bool = False,
) -> bool:
    """Tell whether each stride's one map holds the distances and then the scores."""
    metadata, finest = evidence.metadata, next(iter(groups.values()))[0]
    if evidence.hypothetical and (len(groups) == 1 or evidence.anchors_shown(finest)):
        return False
    classes = finest.channels - 4 * metadata.get("reg_max", BINS[0])
    if classes < 1 or prototypes or "anchors" in metadata or "head" in metadata:
        return classes > 0 and metadata.get("head") == "raw"
    sure = sure or evidence.label_count == classes or "ultralytics_head" in metadata
    return len(groups) > 1 and sure


def _assign(
    evidence: Evidence, stride: int, group: list[Tensor], prototypes: Tensor | None
) -> Level | None:
    """Give each of one stride's maps its role. Channel counts alone may fit several ways."""
    metadata = evidence.metadata
    if branches := metadata.get("branches"):
        evidence.settle("branches")
        roles = dict(zip(branches, group, strict=False))
        if len(roles) != len(group) or not {"boxes", "scores"} <= roles.keys():
            raise HeadError(f"`branches` must name each of the {len(group)} outputs of a stride")
        orders = [Level(stride, roles["boxes"], roles["scores"], roles.get("extras"))]
    else:
        orders = [
            Level(stride, a, b, next(iter(c), None)) for a, b, *c in itertools.permutations(group)
        ]
    bins = [metadata["reg_max"]] if "reg_max" in metadata else BINS
    options = [level for level in orders if level.boxes.channels / 4 in bins]
    options = [level for level in options if not _fires_on_blank(evidence, level.scores)]
    extras = prototypes.channels if prototypes else np.prod(metadata.get("kpt_shape", 0))
    for fits in (
        lambda level: level.extras and level.extras.channels == extras,
        lambda level: level.scores.channels == evidence.label_count,
        lambda level: _mean_score(evidence, level.scores) < _lowest_other_mean(evidence, level) / 2,
        # Rockchip's sum of the scores is as low as they are, and is never the wider map.
        lambda level: _mean_score(evidence, level.scores) < _mean_score(evidence, level.boxes) / 2,
        lambda level: level.extras and level.extras.channels == 1,
    ):
        options = [level for level in options if len(options) > 1 and fits(level)] or options
    if len({level.boxes for level in options}) == 1 and _are_score_sums(evidence, options):
        return options[0]  # one class and its sum are the same thing
    if len(options) > 1:
        evidence.settle("branches", ask=ASK_BRANCHES)
    return options[0] if options else None


def _fires_on_blank(evidence: Evidence, scores: Tensor) -> bool:
    return evidence.fires_on_blank(scores.part(0, logits=not evidence.is_bounded(scores)))


def _mean_score(evidence: Evidence, tensor: Tensor) -> float:
    """Return a map's mean, read as scores. Real scores are near zero on the trial's picture."""
    values = evidence.sample(tensor)
    return float((values if evidence.is_bounded(tensor) else sigmoid(values)).mean())


def _lowest_other_mean(evidence: Evidence, level: Level) -> float:
    return min(_mean_score(evidence, tensor) for tensor in (level.boxes, level.extras) if tensor)


def _are_score_sums(evidence: Evidence, levels: list[Level]) -> bool:
    """Tell whether the third maps are Rockchip's sums of the class scores, and not angles."""
    thirds = [level.extras for level in levels if level.extras and level.extras.channels == 1]
    if len(thirds) < len(levels) or "task" in evidence.metadata:
        return len(thirds) == len(levels) and evidence.metadata["task"] == "detect"
    return all(
        evidence.is_bounded(third) and _mean_score(evidence, third) < 0.2 for third in thirds
    )


def _anchors(levels: list[Level], offset: float) -> list[Array]:
    anchors, first = [], 0
    for level in levels:
        rows, columns = np.indices(level.boxes.grid, np.float32) + np.float32(offset)
        numbers = np.arange(first, first := first + rows.size, dtype=np.float32).reshape(rows.shape)
        strides = np.full_like(rows, level.stride)
        anchors.append(np.dstack([columns, rows, columns, rows, strides, numbers]))
    return anchors
