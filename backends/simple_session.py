"""A session for runtimes that are called with a picture and return arrays of their own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from backends import host
from backends.contract import VARYING, Array, BackendError, Options, Spec
from backends.shapes import without_batch

Call = Callable[[Array], Sequence[Array]]  # takes a batch of one picture


def threads(options: Options) -> int:
    return int(options.settings.get("threads") or host.usable_cores())


class Session:
    """It has one slot for each call. The runtime's objects are freed along with the calls."""

    def __init__(
        self,
        input: Spec,
        calls: Sequence[Call],
        metadata: Mapping[str, Any],
        names: Sequence[str] = (),  # of the outputs
    ) -> None:
        self.input = input
        self.metadata = metadata
        self.slots = [Slot(input, call) for call in calls]
        examples = self.slots[0].run()  # only a run tells the shapes of a dynamic graph
        if not examples:
            raise BackendError("the model has no output")
        self.outputs = [
            Spec(tuple(side or VARYING for side in array.shape), array.dtype.name, name=name)
            for array, name in zip(examples, names or [""] * len(examples), strict=True)
        ]
        for slot in self.slots:
            slot.shapes = _beyond_rows(examples)

    def close(self) -> None:
        for slot in self.slots:
            del slot.call
        self.slots = []


class Slot:
    def __init__(self, input: Spec, call: Call) -> None:
        self._batch = np.zeros((1, *input.shape), input.dtype)
        self.input = self._batch[0]
        self.call = call
        self.shapes: list[tuple[int, ...]] | None = None

    def run(self) -> Sequence[Array]:
        arrays = [array.reshape(without_batch(array.shape)) for array in self.call(self._batch)]
        if self.shapes not in (None, _beyond_rows(arrays)):
            raise BackendError("its outputs have changed their shapes since it was loaded")
        return arrays


def _beyond_rows(arrays: Sequence[Array]) -> list[tuple[int, ...]]:
    """Return the shapes without their number of rows, which an NMS may change."""
    return [array.shape if array.ndim > 2 else () for array in arrays]
