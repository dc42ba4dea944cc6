"""Finding the box, the score and the class among the columns of finished rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from backends.contract import VARYING, Array
from decoders.boxes import are_boxes, are_corners
from decoders.evidence import Evidence, HeadError
from decoders.results import MAX_CLASS_ID
from decoders.tensors import Tensor, holds_ids

USUAL = ("box", "score", "class")
ONE_CLASS = ("box", "score")
# The commonest come first, for when the values fit several.
ORDERS = [
    *itertools.permutations(USUAL),
    *(("batch", *order) for order in itertools.permutations(("box", "class", "score"))),
    (*USUAL, "batch"),
]


class Columns(NamedTuple):
    boxes: Tensor
    scores: Tensor
    class_ids: Tensor  # with no channel, if there is only one class
    extras: Tensor
    order: Sequence[str] = ()  # where they are one table
    batch: Tensor | None = None
    used_rows: Tensor | None = None  # rows from this number on hold leftovers

    def of_any_length(self) -> "Columns":
        boxes, scores, class_ids, extras = (tensor.of_any_length() for tensor in self[:4])
        return self._replace(boxes=boxes, scores=scores, class_ids=class_ids, extras=extras)

    def used(self, evidence: Evidence) -> Array:
        """Mark the trial's rows that are not padding."""
        used: Array = evidence.sample(self.boxes).any(1) & (evidence.sample(self.scores)[:, 0] >= 0)
        if self.batch:  # OpenVINO ends its rows with a batch of -1
            used &= np.logical_and.accumulate(evidence.sample(self.batch)[:, 0] != -1)
        if self.used_rows:
            used[max(int(evidence.sample(self.used_rows)[0, 0]), 0) :] = False
        return used

    def agree(self, evidence: Evidence) -> bool:
        """Tell whether the trial's values are what these columns should hold."""
        used = self.used(evidence)
        boxes, scores, class_ids = (evidence.sample(tensor)[used] for tensor in self[:3])
        if not used.any():
            return not (evidence.sample(self.scores) > 0).any() or bool(
                self.used_rows or self.batch
            )
        if self.order not in ((), USUAL) and not scores.any():
            return False
        if self.batch and evidence.sample(self.batch)[used].any():
            return False
        forms = ["xyxy"] if are_corners(boxes, 0.8) and not self.extras.channels else ["cxcywh"]
        return (
            bool(scores.max() <= 1 + evidence.slack(self.scores))
            and bool(((class_ids >= -1) & (class_ids <= MAX_CLASS_ID)).all())
            and _are_whole(class_ids, self.class_ids)
            and any(are_boxes(evidence, boxes, form) for form in forms)
        )


def of_table(evidence: Evidence, table: Tensor) -> Iterator[Columns]:
    """Yield each way to read one table."""
    metadata = evidence.metadata
    if order := metadata.get("columns"):
        if not set(ONE_CLASS) <= set(order) or len(order) + 3 > table.channels:
            raise HeadError(f"`columns` must name a box and a score, within {table.channels}")
        yield _cut(table, tuple(order))
        return
    plain = metadata.get("task", "detect") == "detect" and not evidence.is_from_ultralytics
    orders = [order for order in ORDERS if plain and len(order) + 3 == table.channels]
    if table.channels >= 6 and USUAL not in orders:
        orders.append(USUAL)
    if has_one_class(evidence, table):
        orders.append(ONE_CLASS)
    yield from (_cut(table, order) for order in orders)


def has_one_class(evidence: Evidence, table: Tensor) -> bool:
    """Tell whether its rows are blank, or are corners and a score."""
    if table.channels != 5 or evidence.metadata.get("head", "rows") != "rows":
        return False
    if evidence.is_from_ultralytics or table.grid == (1,):  # which may be a classifier's
        return False
    boxes = evidence.sample(table.part(0, 4))
    boxes = boxes[~np.isin(boxes, (0, -1)).all(1)]
    return not len(boxes) or are_corners(boxes)


def _cut(table: Tensor, order: Sequence[str]) -> Columns:
    parts, start = {}, 0
    for name in order:
        parts[name] = table.part(start, start := start + (4 if name == "box" else 1))
    boxes, scores, class_ids = (parts.get(name, table.part(0, 0)) for name in USUAL)
    return Columns(boxes, scores, class_ids, table.part(start), order, parts.get("batch"))


def of_outputs(evidence: Evidence) -> Iterator[Columns]:
    """Yield each way to read separate outputs. The scores may be the boxes' fifth column."""
    tables = [Tensor.of(*output) for output in evidence.of_rank(2)]
    tables += [Tensor.of(i, spec, split=(*spec.shape, 1)) for i, spec in evidence.of_rank(1)]
    for boxes in (table for table in tables if table.channels in (4, 5)):
        rows = len(evidence.sample(boxes))
        beside = [t for t in tables if t is not boxes and len(evidence.sample(t)) == rows]
        beside = [t for t in beside if not _is_named(t, "num", "multiclass")]
        single = [table for table in beside if table.channels == 1]
        extras = next((table for table in beside if table.channels > 1), boxes.part(0, 0))
        count = None if VARYING in boxes.grid else _count(evidence, tables, rows)
        named = [t for t in single if _is_named(t, "score", "conf", "label", "class")]
        single = named if len(named) >= 6 - boxes.channels else single
        if boxes.channels == 5 and single:
            yield Columns(boxes.part(0, 4), boxes.part(4), single[0], extras, used_rows=count)
        elif len(single) >= 2:
            pair = sorted(single[:2], key=lambda column: _class_signs(evidence, column))
            orders = [pair]
            if _class_signs(evidence, pair[0]) == _class_signs(evidence, pair[1]):
                orders.insert(0 if _has_classes_first(evidence, boxes, count) else 1, pair[::-1])
            for scores, class_ids in orders:
                yield Columns(boxes, scores, class_ids, extras, used_rows=count)
        elif boxes.channels == 4 and len(beside) == len(single) == 1 and _is_list(single[0]):
            yield Columns(boxes, single[0], extras, extras, used_rows=count)


def _has_classes_first(evidence: Evidence, boxes: Tensor, count: Tensor | None) -> bool:
    """TensorFlow 1 gives the boxes, the classes, the scores and their count, all as floats."""
    if "outputs" in evidence.metadata or evidence.is_from_ultralytics or not count:
        return False
    return evidence.input.axes == "hwc" and boxes.index == 0 and not holds_ids(count.spec)


def _is_list(column: Tensor) -> bool:
    """Tell whether this is a list from an NMS. Before NMS, even one class has a table."""
    return len(column.spec.shape) == 1 or VARYING in column.grid


def _count(evidence: Evidence, tables: list[Tensor], rows: int) -> Tensor | None:
    for table in tables:
        values = evidence.sample(table)
        if values.size == 1 < rows and _are_whole(values, table) and 0 <= values.item() <= rows:
            return table
    return None


def _class_signs(evidence: Evidence, column: Tensor) -> tuple[bool, ...]:
    """Return the signs that a column holds classes, surest first, as a key for sorting."""
    return (
        holds_ids(column.spec),
        is_whole(evidence, column),
        not evidence.is_bounded(column),
        _is_named(column, "label", "class"),
        not _is_named(column, "score", "conf"),
    )


def _is_named(tensor: Tensor, *words: str) -> bool:
    return any(word in tensor.spec.name.lower() for word in words)


def is_whole(evidence: Evidence, column: Tensor) -> bool:
    return _are_whole(evidence.sample(column), column)


def _are_whole(values: Array, column: Tensor) -> bool:
    step = column.spec.scale if "int" in column.spec.dtype and column.spec.scale != 1 else 0
    return bool((np.abs(values - np.rint(values)) <= step).all())
