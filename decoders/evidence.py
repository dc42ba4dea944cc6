"""What a head is recognised from, and what recognising it gives."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from backends.contract import VARYING, Array, Spec
from decoders.geometry import Placement
from decoders.results import Result, Thresholds
from decoders.tensors import Outputs, Tensor, finite, sigmoid, typical

STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
MAX_NORMALISED = 2.5  # boxes that are fractions of the input may still overhang it
MAX_ANCHORS = 9  # to a cell
ENDS = ("first", "last")

Decode = Callable[[Outputs, Placement, Thresholds], Result]


class HeadError(Exception):
    """The outputs cannot be understood. The text names the metadata key that would settle it."""


class MissingKeyError(HeadError):
    def __init__(self, key: str, ask: str) -> None:
        super().__init__(f"its outputs do not show its `{key}`; add {ask} to metadata.yaml")
        self.key = key


class Fact(NamedTuple):
    value: Any
    origin: Literal["read", "inferred", "default"]


class Assumption(NamedTuple):
    """A fact that nothing shows, and that could change the results."""

    text: str
    choices: Sequence[Mapping[str, Any]]  # Each is metadata that settles it. The first is assumed.

    @classmethod
    def about(cls, key: str, text: str, *values: Any) -> "Assumption":
        return cls(text, [{key: v} for n, v in enumerate(values) if v not in values[:n]])


@dataclass(frozen=True)
class Decoder:
    """It turns a model's outputs into results. Threads may share it."""

    task: str
    classes: int | None  # None where the outputs do not show how many there are
    decode: Decode
    preparation: Mapping[str, Any] = field(default_factory=dict)  # its family's defaults
    least_classes: int = 0  # The trial run showed that it has at least this many.
    knows_scaling: bool = False  # all models of its family scale their input alike
    is_tensorflows: bool = False  # TensorFlow's detectors number their classes differently.
    names: Sequence[str] = ()  # where its family has only these classes
    may_count_from_1: bool = False  # nothing shows that its first class has the number 0
    assumptions: Sequence[Assumption] = ()
    fits: Callable[[Outputs], bool] = lambda outputs: True  # False if they disprove this reading


@dataclass(frozen=True)
class Evidence:
    input: Spec
    outputs: Sequence[Spec]
    trial: Outputs  # the outputs for a picture that holds no objects
    metadata: Mapping[str, Any]
    facts: dict[str, Fact] = field(default_factory=dict)  # all that `settle` has settled
    assumptions: list[Assumption] = field(default_factory=list)
    placement: Placement | None = None  # of the trial's picture in the input
    hypothetical: bool = False  # the metadata is being tried out, and nobody has stated it

    @property
    def size(self) -> tuple[int, int]:
        return self.input.picture_size

    @property
    def label_count(self) -> int | None:
        return len(self.metadata.get("names", ())) or self.metadata.get("nc")

    @property
    def is_from_ultralytics(self) -> bool:
        return is_from_ultralytics(self.metadata)

    @property
    def is_declared(self) -> bool:
        """Whether the metadata states the head or the task, which outweighs an odd trial."""
        return not self.hypothetical and bool(self.metadata.keys() & {"head", "task"})

    def with_trial(self, trial: Outputs) -> "Evidence":
        specs = list(map(_as_tried, self.outputs, trial))
        return Evidence(self.input, specs, trial, self.metadata, placement=self.placement)

    def assume(self, key: str, text: str, *values: Any) -> None:
        """Note that the first of these values is only assumed, unless the metadata has the key."""
        assumption = Assumption.about(key, text, *values)
        if key not in self.metadata and assumption not in self.assumptions:
            self.assumptions.append(assumption)

    def settle(self, key: str, inferred: Any = None, *, default: Any = None, ask: str = "") -> Any:
        """Record and return a key's value: the metadata's, the inferred one or the default.

        Raises MissingKeyError, with `ask` as its advice, if there is none.
        """
        for fact in (
            Fact(self.metadata.get(key), "read"),
            Fact(inferred, "inferred"),
            Fact(default, "default"),
        ):
            if fact.value is not None:
                self.facts[key] = fact
                return fact.value
        raise MissingKeyError(key, ask)

    def sample(self, tensor: Tensor) -> Array:
        """Return the trial's real values, a row for each cell."""
        values = finite(tensor.read(self.trial))
        return values.reshape(math.prod(values.shape[:-1]), tensor.channels)

    def slack(self, tensor: Tensor) -> float:
        """Return how far rounding may take a probability out of its range."""
        return 0.02 + (tensor.spec.scale if np.dtype(tensor.spec.dtype).kind != "f" else 0)

    def is_bounded(self, tensor: Tensor) -> bool:
        """Tell whether the trial's values could be probabilities."""
        values, slack = self.sample(tensor), self.slack(tensor)
        return bool(values.min(initial=0) >= -slack and values.max(initial=0) <= 1 + slack)

    def is_softmax(self, tensor: Tensor) -> bool:
        """Tell whether each cell's channels share one probability."""
        sums = self.sample(tensor).sum(1)
        return self.is_bounded(tensor) and bool((np.abs(sums - 1) < 0.05).all())

    def fires_on_blank(self, scores: Tensor) -> bool:
        """Tell whether most cells find something in the empty picture, as no detector's do."""
        return not self.is_declared and bool(typical(self.sample(scores).max(1)) > 0.4)

    def anchors_shown(self, tensor: Tensor) -> int | None:
        """Return the anchors to a cell, if the channels repeat a centre and a low objectness."""
        levels = typical(self.sample(tensor))
        levels = levels if self.is_bounded(tensor) else sigmoid(levels)
        for count in range(MAX_ANCHORS, 1, -1):
            if tensor.channels % count == 0 and tensor.channels // count > 5:
                each = levels.reshape(count, -1)
                if (np.abs(each[:, :2] - 0.5) < 0.3).all() and (each[:, 4] < 0.05).all():
                    return count
        return None

    def without_spare(self, scores: Tensor, *, last: bool = False) -> Tensor:
        """Leave out a class that has no label: the last, unless only the first looks unused."""
        if self.label_count != scores.channels - 1 or self.is_from_ultralytics:
            return scores
        sample = self.sample(scores)
        first = not last and _is_unused(sample, 0) and not _is_unused(sample, -1)
        end = self.settle("spare_class", default="first" if first else "last")
        self.assume("spare_class", f"its {end} class is the one with no label", end, *ENDS)
        first = end == "first"
        return scores.part(int(first), scores.channels - (not first), logits=scores.logits)

    def are_logits(self, *scores: Tensor) -> bool:
        """Tell whether scores still need their activation, as most are then far below 0."""
        logits = not all(self.is_bounded(tensor) for tensor in scores)
        if not any(self.sample(tensor).any() for tensor in scores):
            logits = all(_is_ranged_for_logits(tensor.spec) for tensor in scores)
        if self.metadata.get("scores") == "independent":  # which leaves this open
            return logits
        return bool(self.settle("scores", "logits" if logits else "probabilities") == "logits")

    def box_units(self, boxes: Array) -> tuple[int, int]:
        """Return the input pixels in one unit of x and of y."""
        reach = boxes.max(initial=0)
        inferred = None if reach <= 0 else "normalized" if reach <= MAX_NORMALISED else "pixels"
        normalised = self.settle("coordinates", inferred, default="pixels") == "normalized"
        return self.size[::-1] if normalised else (1, 1)

    def grid_at(self, stride: int) -> tuple[int, int]:
        height, width = self.size
        return -(-height // stride), -(-width // stride)

    def stride_of(self, grid: Sequence[int]) -> int | None:
        return next((s for s in STRIDES if self.grid_at(s) == tuple(grid)), None)

    def grids_of(self, anchors: int, fewest: int = 2) -> tuple[tuple[int, ...], int] | None:
        """Find grids with this many anchors in all. Return their strides and anchors to a cell."""
        named = "head" in self.metadata
        for per_cell, count in itertools.product((1, 3), range(fewest, 6)):
            for strides in itertools.combinations(STRIDES[1:], count):
                cells = sum(math.prod(self.grid_at(stride)) for stride in strides)
                usual = strides[0] <= 32 and (per_cell == 1 or count > 1)
                if cells * per_cell == anchors and (named or usual):
                    return strides, per_cell
        return None

    def of_rank(self, rank: int) -> list[tuple[int, Spec]]:
        return [(i, spec) for i, spec in enumerate(self.outputs) if len(spec.shape) == rank]

    def maps(self) -> list[Tensor]:
        """Return the outputs that are maps over the input, in their own order."""
        layouts = {index: self._layouts(spec) for index, spec in self.of_rank(3)}
        plain = {options[0] for options in layouts.values() if len(options) == 1}
        maps = []
        for index, options in layouts.items():
            if len(options) > 1:  # such as 80 classes on a grid of 80 by 80
                common = f"n{next(iter(plain))}" if len(plain) == 1 else None
                ask = "`output_layout: nchw` or `output_layout: nhwc`"
                # Chips that take the channels last give them either way; the others do not.
                usual = "nchw" if self.input.axes == "chw" else None
                stated = self.settle("output_layout", common, default=usual, ask=ask)
                options = ["hwc" if stated == "nhwc" else "chw"]
            if options:
                maps.append(Tensor.of(index, self.outputs[index], options[0].index("c")))
        return maps

    def levels(self) -> tuple[dict[int, list[Tensor]], Tensor | None]:
        """If all outputs are maps, return them by stride, finest first, and any prototypes."""
        maps = self.maps()
        groups: dict[int, list[Tensor]] = {}
        for tensor in sorted(maps, key=lambda tensor: tensor.grid, reverse=True):
            groups.setdefault(self.stride_of(tensor.grid) or 0, []).append(tensor)
        if len(maps) < len(self.outputs):
            return {}, None
        shapes = [sorted(tensor.channels for tensor in group) for group in groups.values()]
        if len(shapes) > 1 and len(shapes[0]) == 1 and shapes[0] != shapes[1]:
            prototypes = groups.pop(min(groups))[0]
            return groups, prototypes
        return groups, None

    def with_plain_table(self) -> list[Spec]:
        """Return the outputs, without the axis of size 1 that some chips add to a table."""
        specs = list(self.outputs)
        others = [index for index, spec in self.of_rank(3) if not self._layouts(spec)]
        if len(others) == 1 and (spec := specs[others[0]]).shape.count(1) == 1:
            shape = tuple(side for side in spec.shape if side != 1)
            specs[others[0]] = spec._replace(shape=shape, axes=None)
        return specs

    def _layouts(self, spec: Spec) -> list[str]:
        grids = {"chw": spec.shape[1:], "hwc": spec.shape[:2]}
        fitting = [axes for axes, grid in grids.items() if self.stride_of(grid)]
        return [spec.axes] if spec.axes and spec.axes in fitting else fitting


def is_from_ultralytics(metadata: Mapping[str, Any]) -> bool:
    """Tell whether Ultralytics exported it. All their models take their input alike."""
    return "ultralytics_head" in metadata or metadata.get("author") == "Ultralytics"


def _is_unused(logits: Array, column: int) -> bool:
    """A class that training never saw is constant, or well below all the others."""
    peaks = logits.max(0)
    return bool(not np.ptp(logits[:, column]) or peaks[column] < np.delete(peaks, column).min() - 1)


def _as_tried(spec: Spec, array: Array) -> Spec:
    """Mark an output's length as varying, if an NMS left the trial another number of rows."""
    if VARYING in spec.shape or array.size == math.prod(spec.shape):
        return spec
    # A table of one row has lost that axis, as if it were the batch.
    return spec._replace(shape=(VARYING, *max(spec.shape, array.shape, key=len)[1:]))


def _is_ranged_for_logits(spec: Spec) -> bool:
    """Tell whether a quantiser spent its few steps on values far below 0, and none on pixels."""
    if spec.dtype not in ("int8", "uint8", "int16", "uint16"):
        return False
    limits = np.iinfo(spec.dtype)
    low, high = ((raw - spec.zero) * spec.scale for raw in (limits.min, limits.max))
    return low < -2 and high < 32
