"""What a head is recognised from, and what recognising it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from backends.contract import Array, Spec
from decoders.geometry import Placement
from decoders.results import Result, Thresholds
from decoders.tensors import Outputs, Tensor, finite

STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
MAX_NORMALISED = 2.5  # boxes that are fractions of the input may still overhang it


class HeadError(Exception):
    """The outputs cannot be understood. The text names the metadata key that would settle it."""


class Fact(NamedTuple):
    value: Any
    origin: Literal["read", "inferred", "default"]


@dataclass(frozen=True)
class Decoder:
    """Holds no state between frames, so threads may share it."""

    task: str
    classes: int | None  # None where the outputs do not show how many there are
    decode: Callable[[Outputs, Placement, Thresholds], Result]
    preparation: Mapping[str, Any] = field(default_factory=dict)  # its family's defaults
    least_classes: int = 0  # that the trial run showed


@dataclass(frozen=True)
class Evidence:
    input: Spec
    outputs: Sequence[Spec]
    trial: Outputs  # what the model gave for a picture of nothing in particular
    metadata: Mapping[str, Any]
    facts: dict[str, Fact] = field(default_factory=dict)  # all that `settle` has settled

    @property
    def size(self) -> tuple[int, int]:
        return self.input.picture_size

    @property
    def label_count(self) -> int | None:
        return len(self.metadata.get("names", ())) or self.metadata.get("nc")

    def settle(self, key: str, inferred: Any = None, *, default: Any = None, ask: str = "") -> Any:
        """The metadata's value, else the inferred one, else the default. With none, refuse."""
        for fact in (
            Fact(self.metadata.get(key), "read"),
            Fact(inferred, "inferred"),
            Fact(default, "default"),
        ):
            if fact.value is not None:
                self.facts[key] = fact
                return fact.value
        raise HeadError(f"its outputs do not show its `{key}`; add {ask} to metadata.yaml")

    def sample(self, tensor: Tensor) -> Array:
        """The trial's real values, a row for each cell."""
        return finite(tensor.read(self.trial)).reshape(-1, tensor.channels)

    def is_bounded(self, tensor: Tensor) -> bool:
        """Whether the trial's values could be probabilities."""
        values = self.sample(tensor)
        slack = 0.02 + (tensor.spec.scale if np.dtype(tensor.spec.dtype).kind != "f" else 0)
        return bool(values.min() >= -slack and values.max() <= 1 + slack)

    def are_logits(self, *scores: Tensor) -> bool:
        """Whether scores come before their activation. Most of a trial's are then far below 0."""
        logits = not all(self.is_bounded(tensor) for tensor in scores)
        if not any(self.sample(tensor).any() for tensor in scores):
            logits = all(_is_ranged_for_logits(tensor.spec) for tensor in scores)
        return bool(self.settle("scores", "logits" if logits else "probabilities") == "logits")

    def box_units(self, boxes: Tensor) -> tuple[int, int]:
        """The input pixels in one unit of x and of y."""
        reach = self.sample(boxes).max()
        inferred = None if reach <= 0 else "normalized" if reach <= MAX_NORMALISED else "pixels"
        normalised = self.settle("coordinates", inferred, default="pixels") == "normalized"
        return self.size[::-1] if normalised else (1, 1)

    def grid_at(self, stride: int) -> tuple[int, int]:
        height, width = self.size
        return -(-height // stride), -(-width // stride)

    def stride_of(self, grid: Sequence[int]) -> int | None:
        return next((s for s in STRIDES if self.grid_at(s) == tuple(grid)), None)

    def of_rank(self, rank: int) -> list[tuple[int, Spec]]:
        return [(i, spec) for i, spec in enumerate(self.outputs) if len(spec.shape) == rank]

    def maps(self) -> list[Tensor]:
        """The outputs that are maps over the input, in their own order."""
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
        """If every output is a map: the maps by stride, finest first, and any mask prototypes."""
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
        """The outputs, less the third axis that chips which know only maps give to a table."""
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


def _is_ranged_for_logits(spec: Spec) -> bool:
    """Whether a quantiser spent its few steps on values far below 0, and none on pixels."""
    if spec.dtype not in ("int8", "uint8", "int16", "uint16"):
        return False
    limits = np.iinfo(spec.dtype)
    low, high = ((raw - spec.zero) * spec.scale for raw in (limits.min, limits.max))
    return low < -2 and high < 32
