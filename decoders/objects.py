"""From scored candidates to detections: the steps that every head with boxes shares."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backends.contract import Array
from decoders import BOX_TASKS, nms
from decoders.evidence import Evidence, HeadError
from decoders.geometry import Placement
from decoders.masks import cut_masks
from decoders.results import Detections, Thresholds
from decoders.tensors import Cells, Outputs, Tensor, finite

MAX_CANDIDATES = 4096
_NO_EXTRAS = np.empty((0, 0), np.float32)


class Picks(NamedTuple):
    """Candidates that passed the thresholds, best first."""

    rows: Array
    class_ids: Array
    scores: Array


def pick(scores: Array, thresholds: Thresholds, every_class: bool = False) -> Picks:
    """Choose from (cells, classes) probabilities: each cell's best class, or all that pass."""
    if every_class:
        rows, class_ids = np.nonzero(scores > thresholds.conf)
    else:
        rows, class_ids = np.arange(len(scores)), scores.argmax(1)
    return rank(Picks(rows, class_ids, scores[rows, class_ids]), thresholds)


def rank(picks: Picks, thresholds: Thresholds) -> Picks:
    wanted = picks.scores > thresholds.conf
    if thresholds.class_ids is not None:
        wanted &= np.isin(picks.class_ids, list(thresholds.class_ids))
    chosen = wanted.nonzero()[0]
    if len(chosen) > MAX_CANDIDATES:
        best = np.argpartition(-picks.scores[chosen], MAX_CANDIDATES)[:MAX_CANDIDATES]
        chosen = np.sort(chosen[best])
    chosen = chosen[(-picks.scores[chosen]).argsort(kind="stable")]
    return Picks(picks.rows[chosen], picks.class_ids[chosen], np.minimum(picks.scores[chosen], 1))


@dataclass(frozen=True)
class Objects:
    """What a head tells of each object beyond its box, and how to finish it."""

    task: str
    extras: int = 0  # values for each object: mask coefficients, keypoints or an angle
    point_size: int = 3
    prototypes: Tensor | None = None
    mask_stride: int = 4

    @classmethod
    def recognise(
        cls, evidence: Evidence, prototypes: Tensor | None, extras: int | None
    ) -> "Objects":
        """Work out the task. `extras` is the count that the outputs show, if they show one."""
        task = evidence.settle("task", _likely_task(evidence, prototypes, extras))
        if (task == "segment") != bool(prototypes):
            have = "has" if prototypes else "has no"
            raise HeadError(f"it {have} mask prototypes, yet `task` is {task}; correct that key")
        if prototypes:
            stride = evidence.stride_of(prototypes.grid) or 1
            return cls(task, prototypes.channels, prototypes=prototypes, mask_stride=stride)
        if task == "pose":
            ask = "`kpt_shape: [points, 2 or 3]`"
            points, size = evidence.settle("kpt_shape", _likely_points(extras), ask=ask)
            return cls(task, points * size, size)
        return cls(task, int(task == "obb"))

    def finish(
        self,
        picks: Picks,
        boxes: Array,
        extras: Array,
        outputs: Outputs,
        placement: Placement,
        thresholds: Thresholds,
        *,
        suppress: bool = True,
    ) -> Detections:
        """Turn picks into detections. `boxes` and `extras` have a row for each, in input pixels.

        Boxes are x1, y1, x2, y2, but for obb cx, cy, w, h.
        """
        if self.task == "obb":
            boxes = np.concatenate([boxes, extras], 1)
            boxes[:, 2:4][boxes[:, 2:4] <= 0] = np.nan
        keep = np.isfinite(boxes.sum(1)).nonzero()[0]
        if suppress and len(keep) > 1:
            method = nms.suppress_rotated if self.task == "obb" else nms.suppress
            limits = thresholds.iou, thresholds.max_results
            keep = keep[method(boxes.take(keep, 0), picks.class_ids[keep], *limits)]
        keep = keep[: thresholds.max_results]
        boxes = boxes.take(keep, 0)
        if self.task == "obb":
            return _rotated(boxes, picks.scores[keep], picks.class_ids[keep], placement)
        corners = placement.clip(placement.to_frame(boxes.reshape(-1, 2, 2)))
        sized = corners[:, 1] > corners[:, 0]
        if np.count_nonzero(sized) < sized.size:  # inside out, or wholly in the padding
            rows = sized.all(1)
            keep, boxes, corners = keep[rows], boxes[rows], corners[rows]
        columns = corners.reshape(-1, 4), picks.scores[keep], picks.class_ids[keep]
        if self.task == "pose":
            return Detections(*columns, keypoints=self._keypoints(finite(extras[keep]), placement))
        if self.prototypes:
            masks = cut_masks(
                self.prototypes, outputs, self.mask_stride, finite(extras[keep]), boxes, placement
            )
            filled = np.array([mask.patch.any() for mask in masks], bool)
            found = Detections(*columns, masks=masks)
            return found if filled.all() else found.select(filled)
        return Detections(*columns)

    def _keypoints(self, extras: Array, placement: Placement) -> Array:
        points = extras.reshape(-1, self.extras // self.point_size, self.point_size)
        keypoints = np.ones((*points.shape[:2], 3))
        keypoints[..., :2] = placement.clip(placement.to_frame(points[..., :2]))
        if self.point_size == 3:
            keypoints[..., 2] = points[..., 2].clip(0, 1)
        return keypoints

    def read_extras(
        self, tensor: Tensor, outputs: Outputs, cells: Cells, units: tuple[int, int]
    ) -> Array:
        """Read the extra columns. Keypoints that the head normalises become input pixels."""
        if not self.extras:
            return _NO_EXTRAS
        extras = tensor.read(outputs, cells)
        if self.task == "pose" and units != (1, 1):
            extras[:, 0 :: self.point_size] *= units[0]
            extras[:, 1 :: self.point_size] *= units[1]
        return extras


def merge_classes(found: Detections, groups: Array, iou: float) -> Detections:
    """Run NMS again among classes that share a label. `groups` has a number for each class."""
    class_ids = found.class_ids
    merged = np.where(class_ids < len(groups), groups.take(class_ids, mode="clip"), class_ids)
    if len(found) < 2 or (merged == class_ids).all():
        return found
    if found.obb is not None:
        return found.select(nms.suppress_rotated(found.obb, merged, iou, len(found)))
    return found.select(nms.suppress(found.boxes, merged, iou, len(found)))


def may_have_boxes(evidence: Evidence) -> bool:
    return evidence.metadata.get("task", "detect") in BOX_TASKS


def _rotated(obb: Array, scores: Array, class_ids: Array, placement: Placement) -> Detections:
    obb = placement.rotated_to_frame(obb)
    cos, sin = np.abs(np.cos(obb[:, 4:])), np.abs(np.sin(obb[:, 4:]))
    reach = (obb[:, 2:4] * cos + obb[:, 3:1:-1] * sin) / 2
    low, high = placement.clip(obb[:, :2] - reach), placement.clip(obb[:, :2] + reach)
    rows = (high > low).all(1)  # not wholly in the padding
    boxes = np.concatenate([low, high], 1)
    return Detections(boxes[rows], scores[rows], class_ids[rows], obb=obb[rows])


def _likely_task(evidence: Evidence, prototypes: Tensor | None, extras: int | None) -> str | None:
    if prototypes:
        return "segment"
    if "kpt_shape" in evidence.metadata:
        return "pose"
    if extras is None:
        return None
    return {0: "detect", 1: "obb"}.get(extras, "pose" if _likely_points(extras) else None)


def _likely_points(extras: int | None) -> list[int] | None:
    sizes = [size for size in (2, 3) if extras and extras % size == 0]
    return [extras // sizes[0], sizes[0]] if extras and len(sizes) == 1 else None
