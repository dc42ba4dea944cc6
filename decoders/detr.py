"""Transformer detectors: for each query, a normalised cx, cy, w, h and a score for each class."""

from dataclasses import dataclass

import numpy as np

from decoders.boxes import are_boxes, are_corners
from decoders.columns import has_one_class, is_whole
from decoders.dense import are_queries, find_pair, find_table
from decoders.evidence import MAX_NORMALISED, Decoder, Evidence
from decoders.geometry import Placement, to_corners
from decoders.objects import Objects, pick
from decoders.results import Detections, Thresholds
from decoders.tensors import Outputs, Tensor, sigmoid, softmax

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
COCO_IDS = 91


@dataclass(frozen=True)
class Queries:
    boxes: Tensor
    scores: Tensor
    units: tuple[int, int]
    logits: bool
    no_object: bool  # the classes share a softmax with a last one that means "nothing here"

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Detections:
        scores = self.scores.read(outputs)
        if self.logits:
            scores = softmax(scores) if self.no_object else sigmoid(scores)
        if self.no_object:
            scores = scores[:, :-1]
        picks = pick(scores, wanted, every_class=self.logits and not self.no_object)
        boxes = self.boxes.read(outputs, (picks.rows,))
        boxes *= self.units * 2
        return Objects("detect").finish(
            picks, to_corners(boxes), boxes[:, :0], outputs, placement, wanted, suppress=False
        )


def match(evidence: Evidence) -> Decoder | None:
    tables = [Tensor.of(*output) for output in evidence.of_rank(2)]
    if evidence.metadata.get("task", "detect") != "detect":
        return None
    if len(tables) == len(evidence.outputs) == 1:
        (table,) = tables
        if table.channels < 5 or find_table(evidence) or _holds_rows(evidence, table):
            return None
        if evidence.is_softmax(table) or not (evidence.is_bounded(table) or evidence.is_declared):
            return None
        boxes, scores, likely = table.part(0, 4), table.part(4), "rtdetr"
    elif len(tables) == 2 and tables[0].grid == tables[1].grid and not evidence.of_rank(1):
        if not (pair := find_pair(evidence)) or not are_queries(evidence, pair[0]):
            return None
        boxes, scores, likely = *pair, "detr"
    else:
        return None
    sample = evidence.sample(boxes)
    if (
        sample.max() > MAX_NORMALISED
        or not are_boxes(evidence, sample, "cxcywh")
        or (are_corners(sample) and not evidence.is_declared)
        or evidence.maps()
    ):
        return None
    if evidence.settle("head", likely) not in ("detr", "rtdetr"):
        return None
    if not sample.any() and not evidence.is_from_ultralytics:
        evidence.assume("head", "it is a DETR, though its trial gave no boxes to show that", likely)
    logits = evidence.are_logits(scores)
    no_object = evidence.settle("no_object", _has_no_object(evidence, scores))
    if not no_object and evidence.fires_on_blank(scores.part(0, logits=logits)):
        return None
    # RF-DETR has a column more than it has classes, or one for each of COCO's ids.
    rf_detr = (boxes.spec.name, scores.spec.name) == ("dets", "labels")
    spare = scores.channels in (COCO_IDS, (evidence.label_count or -1) + 1) and len(tables) == 2
    if spare and not no_object and scores.channels != COCO_IDS:
        scores = evidence.without_spare(scores)
    return Decoder(
        evidence.settle("task", "detect"),
        scores.channels - no_object,
        Queries(boxes, scores, evidence.size[::-1], logits, no_object),
        {"resize": "stretch", **(IMAGENET if no_object or rf_detr or spare else {})},
        knows_scaling=no_object or rf_detr or len(tables) == 1,
    )


def _holds_rows(evidence: Evidence, table: Tensor) -> bool:
    """Tell whether `rows` reads this table. An older RT-DETR has no column for the class."""
    if table.channels > 6 and evidence.metadata.get("head") == "rtdetr":
        return False
    if has_one_class(evidence, table):
        return True
    columns = range(table.channels) if table.channels in (6, 7) else range(5, 6)
    return table.channels >= 6 and any(is_whole(evidence, table.part(c, c + 1)) for c in columns)


def _has_no_object(evidence: Evidence, scores: Tensor) -> bool:
    """Tell whether the last class means "no object", which wins on an empty picture."""
    values = evidence.sample(scores)
    if not values.any() or scores.channels == 1:
        return evidence.label_count == scores.channels - 1
    likely = 0.5 if evidence.is_bounded(scores) else 0
    return bool(np.mean((values.argmax(1) == scores.channels - 1) & (values[:, -1] > likely)) > 0.5)
