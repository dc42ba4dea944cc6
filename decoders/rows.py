"""Heads that give rows of box, score and class: NMS-free, with NMS built in, or one an anchor.

The columns come as one table, or as separate outputs as from an SSD or Sony's IMX500.
"""

from dataclasses import dataclass, replace

import numpy as np

from backends.contract import VARYING, Array
from decoders import columns
from decoders.boxes import TO_CORNERS, Boxes, are_corners, corner_order, overhang
from decoders.columns import USUAL, Columns
from decoders.dense import find_table, has_class_column
from decoders.evidence import MAX_NORMALISED, Decoder, Evidence
from decoders.geometry import Placement
from decoders.objects import Objects, Picks, may_have_boxes, rank
from decoders.results import MAX_CLASS_ID, Detections, Thresholds
from decoders.tensors import Outputs, Tensor, holds_ids

PREPARATIONS: dict[str, dict[str, object]] = {
    "rows": {},
    "rtdetr": {"resize": "stretch"},
    "ssd": {"resize": "stretch", "mean": (0.5,), "std": (0.5,)},
}
MAX_FINISHED_ROWS = 1000  # more than these have not been through NMS
DECIDING_ROWS = 3  # Fewer than these in the trial can mislead.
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
    is_unclear = reading.used(evidence).sum() < DECIDING_ROWS
    if reading.order:
        evidence.settle("columns", reading.order if shown else None, default=reading.order)
    if _is_stated(evidence, reading):
        return decoder
    rivals = [r for r in (readings if is_unclear else shown) if not r.extras.channels]
    if reading.order and (is_unclear or len(rivals) > 1):
        orders = (list(each.order) for each in (reading, *rivals))
        evidence.assume("columns", "its columns come in this order", *orders)
    elif len(rivals) > 1 and not decoder.is_tensorflows:
        places = (_output_order(evidence, each) for each in (reading, *rivals))
        evidence.assume("outputs", "its scores come before its classes in this list", *places)
    if is_unclear and decoder.task != "detect":
        evidence.assume("task", f"its task is {decoder.task}", decoder.task)
    return decoder


def _is_stated(evidence: Evidence, reading: Columns) -> bool:
    """Tell whether the exporter or the runtime vouches for the order of the columns."""
    is_usual = reading.order == USUAL and VARYING not in reading.boxes.grid
    return evidence.is_from_ultralytics or ("head" in evidence.metadata and is_usual)


def _output_order(evidence: Evidence, reading: Columns) -> list[int]:
    first = [reading.boxes.index, reading.scores.index, reading.class_ids.index]
    return list(dict.fromkeys([*first, *range(len(evidence.outputs))]))


def _readings(evidence: Evidence) -> list[Columns]:
    """Return the ways to read the outputs that the trial does not contradict, likeliest first."""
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
        """Rank a reading higher if its boxes are corners, and if its scores are sorted."""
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

    # These exporters are known to give corners with x first, and to count classes from 0.
    is_known = _is_stated(evidence, reading)
    is_known |= reading.boxes.spec.name in CORNER_NAMES and not normalised
    usual = {"ssd": "yxyx", "rtdetr": "cxcywh"}.get(head, "cxcywh" if centred else "xyxy")
    is_queries = head == "rtdetr" and (
        is_known or overhang(boxes, "cxcywh") < overhang(boxes, "xywh")
    )
    if centred and not is_queries and head != "ssd":
        evidence.assume("box_format", "its boxes are a centre and a size", usual, *TO_CORNERS)
    elif not is_known and head != "ssd" and objects.task != "obb":
        usual = _likely_format(evidence, boxes, usual)
    form = evidence.settle("box_format", usual)
    if head == "rows" and not (len(boxes) or is_known):
        evidence.assume("coordinates", "its boxes are in pixels", "pixels", "normalized")
    if head == "rtdetr" or (
        head == "ssd" and not len(boxes) and "coordinates" not in evidence.metadata
    ):
        units = evidence.size[::-1]
    else:
        units = evidence.box_units(boxes)

    is_saved_model = reading.class_ids.spec.name.startswith(SAVED_MODEL_NAMES)
    first_class = evidence.settle("first_class", default=int(is_saved_model))
    count = reading.boxes.grid[0]
    anchors = count > MAX_FINISHED_ROWS or (count % 100 and evidence.grids_of(count))
    suppress = bool(anchors) and not (evidence.is_from_ultralytics or reading.used_rows)
    free = reading.of_any_length()  # an NMS may yet leave another number than it has so far
    decode = Rows(
        Boxes.of(free.boxes, form, units, objects.task), free, objects, first_class, suppress
    )
    seen = _classes_seen(evidence, reading)
    is_numbered = is_known or head == "ssd" or "first_class" in evidence.metadata or 0 in seen
    familiar = reading.order == USUAL or evidence.is_from_ultralytics
    untried = replace(evidence, trial=())

    def fits(outputs: Outputs) -> bool:
        shown = untried.with_trial(outputs)
        return free.agree(shown) and first_class - 1 not in _classes_seen(shown, free)

    return Decoder(
        objects.task,
        evidence.metadata.get("nc") if reading.class_ids.channels else 1,
        decode,
        PREPARATIONS[head],
        least_classes=int(seen.max(initial=-1)) - first_class + 1,
        knows_scaling=familiar and head != "ssd" and not suppress,  # DeepStream takes any family
        is_tensorflows=head == "ssd",
        may_count_from_1=bool(reading.class_ids.channels) and not is_numbered,
        fits=fits,
    )


def _likely_format(evidence: Evidence, boxes: Array, usual: str) -> str:
    if len(boxes) < DECIDING_ROWS:
        evidence.assume("box_format", "its boxes have the usual form", usual, *TO_CORNERS)
    elif usual == "xyxy" and (shown := corner_order(evidence, boxes)) != usual:
        usual = shown or usual
        evidence.assume("box_format", f"its corners have {usual[0]} first", usual, "xyxy", "yxyx")
    return usual


def _classes_seen(evidence: Evidence, reading: Columns) -> Array:
    found = reading.used(evidence) & (evidence.sample(reading.scores)[:, 0] > 0)
    seen: Array = np.rint(evidence.sample(reading.class_ids)[found])
    return seen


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
