"""Heads that give rows of box, score and class: NMS-free, with NMS built in, or one an anchor.

The columns come as one table, or as separate outputs as from an SSD or Sony's IMX500.
"""

import contextlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from backends.contract import VARYING
from decoders import columns
from decoders.boxes import Boxes, are_corners
from decoders.columns import USUAL, Columns
from decoders.dense import find_table, has_class_column
from decoders.evidence import MAX_NORMALISED, Decode, Decoder, Evidence, HeadError
from decoders.geometry import Placement
from decoders.objects import Objects, Picks, may_have_boxes, rank
from decoders.results import MAX_CLASS_ID, Detections, Result, Thresholds
from decoders.tensors import Outputs, Tensor, holds_ids

PREPARATIONS: dict[str, dict[str, object]] = {
    "rows": {},
    "rtdetr": {"resize": "stretch"},
    "ssd": {"resize": "stretch", "mean": (0.5,), "std": (0.5,)},
}
MAX_FINISHED_ROWS = 1000  # more than these have not been through NMS
DECIDING_ROWS, DECIDING_VOTES = 3, 25
# TensorFlow's own names. Unlike its Lite models, these count classes from 1.
SAVED_MODEL_NAMES = ("detection_classes", "detections:0")
CORNER_NAMES = ("det_boxes", "dets")  # TensorRT's NMS and MMDeploy's always give x1, y1, x2, y2


@dataclass(frozen=True)
class Rows:
    boxes: Boxes
    columns: Columns
    objects: Objects
    first_class: int
    suppress: bool

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Detections:
        columns = self.columns
        cells = columns.scores.cells_above(outputs, wanted.conf)
        if columns.used_rows:
            cells = (cells[0][cells[0] < columns.used_rows.read(outputs).item()],)
        class_ids = np.rint(columns.class_ids.read(outputs, cells).sum(1))
        if self.first_class:
            class_ids -= self.first_class
        valid = (class_ids >= 0) & (class_ids <= MAX_CLASS_ID)
        scores = columns.scores.read(outputs, cells)[:, 0] * valid
        picks = rank(Picks(cells[0], class_ids.astype(np.intp), scores), wanted)
        boxes = self.boxes.read(outputs, (picks.rows,))
        extras = self.objects.read_extras(columns.extras, outputs, (picks.rows,), self.boxes.units)
        return self.objects.finish(
            picks, boxes, extras, outputs, placement, wanted, suppress=self.suppress
        )


class Undecided:
    """For a model whose NMS left too few rows of the trial: its first results stand in.

    One row can mislead, so each frame votes for the readings that it fits. Threads may share
    this, since a lost vote does no harm.
    """

    def __init__(self, evidence: Evidence, assumed: Decode) -> None:
        self._evidence, self._leader = replace(evidence, trial=()), assumed
        self._votes: Counter[Hashable] = Counter()
        self._decodes: dict[Hashable, Decode] = {}
        self._is_decided = False

    def __call__(self, outputs: Outputs, placement: Placement, wanted: Thresholds) -> Result:
        if not self._is_decided:
            self._vote(outputs)
        return self._leader(
            outputs, placement, wanted if self._votes else replace(wanted, max_results=0)
        )

    def _vote(self, outputs: Outputs) -> None:
        evidence = self._evidence.with_trial(outputs)
        for reading in _readings(evidence):
            with contextlib.suppress(HeadError):
                if reading.used(evidence).any() and (decoder := _decoder(evidence, reading)):
                    key = reading.order, reading.scores.index, evidence.facts["box_format"].value
                    self._decodes[key] = decoder.decode
                    self._votes = self._votes + Counter([key])
        for best, votes in self._votes.most_common(1):
            self._leader, self._is_decided = self._decodes[best], votes >= DECIDING_VOTES


def match(evidence: Evidence) -> Decoder | None:
    metadata = evidence.metadata
    if metadata.get("head", "rows") not in PREPARATIONS or not may_have_boxes(evidence):
        return None
    if len(evidence.maps()) > 1 or not (readings := _readings(evidence)):
        return None
    shown = [reading for reading in readings if reading.used(evidence).any()]
    reading = (shown or readings)[0]
    if not (decoder := _decoder(evidence, reading)):
        return None
    # A runtime that does NMS itself states its head, and its rows are in the usual order.
    stated = evidence.is_from_ultralytics
    stated |= "head" in metadata and reading.order == USUAL and VARYING not in reading.boxes.grid
    if reading.order:
        evidence.settle("columns", reading.order if shown else None, default=reading.order)
    if reading.order and not stated and len([r for r in shown if not r.extras.channels]) > 1:
        evidence.guess("columns", f"its columns are {', '.join(reading.order)}")
    if stated or reading.used(evidence).sum() >= DECIDING_ROWS:
        return decoder
    if decoder.task != "detect":
        evidence.guess("task", f"its task is {decoder.task}")
        return decoder
    if not decoder.is_tensorflows and reading.boxes.spec.name not in CORNER_NAMES:
        evidence.guess("box_format", "its first results will show whether its boxes are corners")
    if reading.order:
        evidence.guess("columns", "its first results will show the order of its columns")
    return replace(decoder, decode=Undecided(evidence, decoder.decode))


def _readings(evidence: Evidence) -> list[Columns]:
    """The ways to read the outputs that the trial does not contradict, likeliest first."""
    tables = evidence.of_rank(2)
    options = list(columns.of_outputs(evidence))
    others = [spec for _, spec in evidence.of_rank(1) if spec.shape != (1,)]
    if not options and len(tables) == 1 and not others and not holds_ids(tables[0][1]):
        table = Tensor.of(*tables[0])
        if VARYING not in table.grid and (anchors := find_table(evidence)):
            table = anchors.tensor
            if not has_class_column(evidence, table):
                return []
        if table.channels > 6 and evidence.metadata.get("head") == "rtdetr":
            return []  # an older one, with a score for each class
        options = list(columns.of_table(evidence, table))

    def signs(reading: Columns) -> tuple[bool, bool]:
        """Few fractions pass for corners, and few columns but the scores are in order."""
        boxes, scores = (evidence.sample(tensor)[reading.used(evidence)] for tensor in reading[:2])
        usual = reading.order == USUAL and not reading.extras.channels
        return usual or are_corners(boxes, 0.8), usual or bool((np.diff(scores[:, 0]) <= 0).all())

    options = [reading for reading in options if reading.agree(evidence)]
    return sorted(options, key=signs, reverse=True)


def _decoder(evidence: Evidence, reading: Columns) -> Decoder | None:
    used, extras = reading.used(evidence), reading.extras.channels
    boxes = evidence.sample(reading.boxes)[used]
    centred = bool(len(boxes)) and not extras and not are_corners(boxes, 0.8)
    normalised = bool(len(boxes)) and boxes.max() <= MAX_NORMALISED
    likely = "ssd" if _is_tensorflows(evidence, reading, normalised) else "rows"
    head = evidence.settle("head", "rtdetr" if centred and normalised else likely)
    # One extra column is an angle, or another exporter's batch index.
    prototypes = next(iter(evidence.maps()), None)
    objects = Objects.recognise(evidence, prototypes, None if extras == 1 else extras)
    if objects.extras != extras:
        return None
    if evidence.hypothetical and head == "rtdetr" and not (centred and normalised):
        return None

    usual = {"ssd": "yxyx", "rtdetr": "cxcywh"}.get(head, "cxcywh" if centred else "xyxy")
    form = evidence.settle("box_format", usual)
    familiar = reading.order == USUAL or evidence.is_from_ultralytics
    if head == "rows" and centred:
        evidence.guess("box_format", "its boxes are a centre and a size (`cxcywh`)")
    elif head == "rows" and not familiar and (normalised or evidence.input.axes == "hwc"):
        evidence.guess("box_format", "its boxes have x before y (`xyxy`, not `yxyx`)")
    units = evidence.size[::-1] if head == "rtdetr" else evidence.box_units(boxes)

    first_class = int(reading.class_ids.spec.name.startswith(SAVED_MODEL_NAMES))
    count = reading.boxes.grid[0]
    anchors = count > MAX_FINISHED_ROWS or (count % 100 and evidence.grids_of(count))
    suppress = bool(anchors) and not (evidence.is_from_ultralytics or reading.used_rows)
    free = reading.of_any_length()  # an NMS may yet leave another number than it has so far
    decode = Rows(
        Boxes.of(free.boxes, form, units, objects.task), free, objects, first_class, suppress
    )
    found = used & (evidence.sample(reading.scores)[:, 0] > 0)
    seen = np.rint(evidence.sample(reading.class_ids)[found]).max(initial=-1) - first_class
    return Decoder(
        objects.task,
        evidence.metadata.get("nc") if reading.class_ids.channels else 1,
        decode,
        PREPARATIONS[head],
        least_classes=int(seen) + 1,
        knows_scaling=familiar and head != "ssd" and not suppress,  # DeepStream takes any family
        is_tensorflows=head == "ssd",
    )


def _is_tensorflows(evidence: Evidence, reading: Columns, normalised: bool) -> bool:
    if reading.class_ids.spec.name.startswith((*SAVED_MODEL_NAMES, "TFLite_Detection")):
        return True
    if reading.order or evidence.is_from_ultralytics:
        return False
    # It takes the channels last, gives fractions, and gives even its count as a float.
    count = reading.used_rows
    counts_so = bool(count and not holds_ids(count.spec))
    if evidence.input.axes != "hwc":
        return normalised and counts_so
    return normalised or (counts_so and not reading.used(evidence).any())
