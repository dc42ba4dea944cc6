"""Heads that give a value for every pixel: semantic segmentation and depth."""

from dataclasses import dataclass

import cv2
import numpy as np

from backends.contract import Array
from decoders.columns import is_whole
from decoders.evidence import Decoder, Evidence, HeadError
from decoders.geometry import Placement
from decoders.results import MAX_CLASS_ID, Depth, Regions, Thresholds
from decoders.tensors import Outputs, Tensor, finite, holds_ids, sigmoid, typical

LOG_DEPTH_RANGE = (-4, 5)
METRES_RANGE = (1e-3, 1e6)
DEPTH_VALUES = ("metres", "log", "scdepth")
MIN_CELLS = 8  # on a side; a coarser map says little about regions
COCO_POINTS = 17
VOID = 255  # marks pixels of no class, in maps of fewer classes than that


@dataclass(frozen=True)
class Semantic:
    values: Tensor
    stride: int
    classes: int | None
    threshold: float  # where a single class begins

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Regions:
        if self.values.channels > 1:
            class_map = self._best_classes(outputs, placement)
        elif self.classes == 1:
            scores = _enlarge(self.values.read(outputs)[..., 0], self.stride, placement)
            class_map = np.where(scores > self.threshold, np.uint8(0), np.uint8(VOID))
        else:
            ids = self.values.view(outputs)[..., 0]
            if ids.dtype != np.uint8 or (self.values.spec.scale, self.values.spec.zero) != (1, 0):
                real = finite(self.values.to_real(ids))
                ids = np.rint(real).clip(0, MAX_CLASS_ID).astype(np.uint16)
            class_map = _enlarge(ids, self.stride, placement, cv2.INTER_NEAREST).copy()
        areas = np.bincount(class_map.ravel())[: self.classes or VOID]
        class_ids = (-areas).argsort(kind="stable")[: np.count_nonzero(areas)]
        if wanted.class_ids is not None:
            class_ids = class_ids[np.isin(class_ids, list(wanted.class_ids))]
        return Regions(class_map, class_ids, areas[class_ids] / class_map.size)

    def _best_classes(self, outputs: Outputs, placement: Placement) -> Array:
        """Return each pixel's best class. Only classes that lead in some cell are enlarged."""
        raw = self.values.view(outputs)
        leaders = raw.argmax(-1).astype(np.uint16)
        if self.stride == 1:
            return _enlarge(leaders, 1, placement)
        best = np.full((placement.height, placement.width), -np.inf, np.float32)
        class_map = np.zeros(best.shape, np.uint16)
        for class_id in np.bincount(leaders.ravel()).nonzero()[0].tolist():
            scores = _enlarge(self.values.to_real(raw[..., class_id]), self.stride, placement)
            np.copyto(class_map, np.uint16(class_id), where=scores > best)
            np.fmax(best, scores, out=best)
        return class_map


@dataclass(frozen=True)
class Distances:
    values: Tensor
    stride: int
    calibration: tuple[float, float] | None  # where the values are raw logarithms
    scdepth: bool  # they are logits of the inverse distance

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Depth:
        metres = self.values.read(outputs)[..., 0]
        if self.calibration:
            gain, offset = self.calibration
            metres = np.exp(metres.clip(*LOG_DEPTH_RANGE) * np.float32(gain) + np.float32(offset))
        elif self.scdepth:
            metres = 1 / (10 * sigmoid(metres) + 0.009)
        metres = finite(metres).clip(*METRES_RANGE)
        if self.stride > 1:  # the network was trained with the corners of the two grids aligned
            rows, columns = metres.shape
            size = columns * self.stride, rows * self.stride
            steps = np.diag([(columns - 1) / (size[0] - 1), (rows - 1) / (size[1] - 1), 1])[:2]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            metres = cv2.warpAffine(metres, steps, size, None, flags, cv2.BORDER_REPLICATE)
        return Depth(_enlarge(metres, 1, placement))


def _enlarge(plane: Array, stride: int, at: Placement, method: int = cv2.INTER_LINEAR) -> Array:
    """Return the part of a map that shows the frame, in input pixels."""
    if stride > 1:
        plane = cv2.resize(plane, None, fx=stride, fy=stride, interpolation=method)
    return plane[at.top : at.top + at.height, at.left : at.left + at.width]


def match(evidence: Evidence) -> Decoder | None:
    (spec, *others), metadata = evidence.outputs, evidence.metadata
    stated = {metadata[key] for key in ("head", "task") if key in metadata}
    if others or "anchors" in metadata or stated not in (set(), {"semantic"}, {"depth"}):
        return None
    flat = Tensor.of(0, spec, split=(*spec.shape, 1)) if len(spec.shape) == 2 else None
    values = next(iter(evidence.maps()), flat)
    stride = evidence.stride_of(values.grid) if values else None
    if not values or not stride or values.grid == (1, 1):
        return None
    of_classes = values.channels > 1 or holds_ids(spec)
    likely = "semantic" if of_classes else "depth" if "cal_a" in metadata else None
    task = evidence.settle("task", next(iter(stated), likely))
    evidence.settle("head", task)
    if task == "depth":
        return _depth(evidence, values, stride) if values.channels == 1 else None
    if values.channels > 1:
        if not evidence.is_declared and not _may_be_classes(evidence, values, stride):
            return None
        return Decoder(task, values.channels, Semantic(values, stride, values.channels, 0))
    sample = evidence.sample(values)
    ids = flat or of_classes or metadata.get("semantic_baked") or (evidence.label_count or 1) > 1
    if not ids:
        threshold = 0 if evidence.are_logits(values) else 0.5
        return Decoder(task, 1, Semantic(values, stride, 1, threshold))
    if not evidence.is_declared and not is_whole(evidence, values):
        return None
    # With one label, 1 marks that class and 0 the background.
    highest = min(sample[sample != VOID].max(initial=0), MAX_CLASS_ID)
    seen = 0 if evidence.label_count == 1 else int(highest + 1.5)
    return Decoder(task, None, Semantic(values, stride, evidence.label_count, 0.5), {}, seen)


def _may_be_classes(evidence: Evidence, values: Tensor, stride: int) -> bool:
    """Tell a segmenter's maps from those of a detector, of keypoints or of a text reader."""
    if evidence.is_softmax(values):
        return True
    sample, labelled = evidence.sample(values), evidence.label_count == values.channels
    if not labelled and evidence.anchors_shown(values):
        return False
    if 0 < typical(np.abs(sample).max(1)) < 0.1 and sample.min() > -0.2:  # no class claims a cell
        raise HeadError(
            f"its {values.channels} maps look like the heat maps of keypoints, which are not "
            "supported"
        )
    coarse = min(values.grid) < MIN_CELLS
    if coarse and any(side % stride > 1 for side in evidence.size):
        return False
    if stride > 1 and (coarse or not labelled or values.channels == COCO_POINTS):
        evidence.assume("task", f"its {values.channels} maps are a segmenter's classes", "semantic")
    return True


def _depth(evidence: Evidence, values: Tensor, stride: int) -> Decoder:
    # A coarse map was cut off before the network's own enlargement and calibration.
    usual = "log" if stride > 1 else "metres"
    negative = np.mean(evidence.sample(values) < -evidence.slack(values)) > 0.05
    if negative and evidence.metadata.get("depth_values", usual) == "metres":
        if "depth_values" in evidence.metadata:
            raise HeadError("it gives negative values, which are no metres; check `depth_values`")
        evidence.settle("depth_values", ask="`depth_values: log` or `depth_values: scdepth`")
    kind = evidence.settle("depth_values", default=usual)
    if not evidence.is_from_ultralytics and "cal_a" not in evidence.metadata:
        evidence.assume("depth_values", "it gives no relative depth", kind, *DEPTH_VALUES)
    calibration = None
    if kind == "log":
        calibration = evidence.settle("cal_a", default=1.0), evidence.settle("cal_b", default=0.0)
    decode = Distances(values, stride, calibration, kind == "scdepth")
    return Decoder("depth", None, decode, {"resize": "stretch"})
