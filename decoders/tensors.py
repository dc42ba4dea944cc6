"""One way to read an output, whatever its layout, strides and number type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from backends.contract import VARYING, Array, Spec

Outputs = Sequence[Array]
Cells = tuple[Array, ...]  # an array of indices for each axis but the channels


@dataclass(frozen=True)
class Tensor:
    """Some channels of one output, seen with the channels last. Nothing is copied to see it so."""

    index: int  # among the outputs
    spec: Spec
    split: tuple[int, ...]  # the output's shape, with any merged axes apart
    order: tuple[int, ...]  # of those axes
    start: int
    stop: int
    logits: bool = False  # its real values still need a sigmoid

    @classmethod
    def of(
        cls, index: int, spec: Spec, channel_axis: int = -1, split: tuple[int, ...] | None = None
    ) -> "Tensor":
        split = split or spec.shape
        order = list(range(len(split)))
        order.append(order.pop(channel_axis))
        return cls(index, spec, split, tuple(order), 0, split[channel_axis])

    @property
    def channels(self) -> int:
        return self.stop - self.start

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.split[axis] for axis in self.order[:-1])

    def part(self, start: int, stop: int | None = None, *, logits: bool = False) -> "Tensor":
        stop = self.channels if stop is None else stop
        return replace(self, start=self.start + start, stop=self.start + stop, logits=logits)

    def by_anchor(self, count: int) -> "Tensor":
        """Return a whole map, seen as (anchors, rows, columns, channels)."""
        each = self.channels // count
        if self.order == (0, 1, 2):
            return Tensor(self.index, self.spec, (*self.grid, count, each), (2, 0, 1, 3), 0, each)
        return Tensor.of(self.index, self.spec, 1, (count, each, *self.grid))

    def of_any_length(self) -> "Tensor":
        """Return this table with a number of rows that may differ at each run."""
        return replace(self, split=(VARYING, self.split[1])) if self.order == (0, 1) else self

    def view(self, outputs: Outputs) -> Array:
        """Return the raw values."""
        whole = outputs[self.index].reshape(self.split).transpose(self.order)
        return whole[..., self.start : self.stop]

    def read(self, outputs: Outputs, cells: Cells | tuple[slice, ...] = ()) -> Array:
        """Return a float32 copy of the real values, at `cells` or everywhere."""
        return self.to_real(self.view(outputs)[cells])

    def to_real(self, raw: Array) -> Array:
        values = raw.astype(np.float32)
        if self.spec.zero:
            values -= np.float32(self.spec.zero)
        if self.spec.scale != 1:
            values *= np.float32(self.spec.scale)
        return sigmoid(values) if self.logits else values

    def cells_above(self, outputs: Outputs, probability: float) -> Cells:
        """Find the cells where a channel may exceed `probability`, converting no value.

        Rounding errs towards keeping a cell, so callers compare the real values again.
        """
        raw, cutoff = self.view(outputs), _raw_cutoff(self.spec, self.logits, probability)
        passes: np.ufunc = np.greater_equal
        extreme: np.ufunc = np.fmax
        if raw.dtype == np.float16:
            # NumPy emulates half floats, slowly. Their bits sort as integers do, but backwards
            # among negative numbers.
            bits = np.uint16 if np.signbit(cutoff) else np.int16
            raw, cutoff = raw.view(bits), cutoff.view(bits)
            if bits is np.uint16:
                passes, extreme = np.less_equal, np.fmin
        if self.channels == 1:
            return _nonzero(passes(raw[..., 0], cutoff))
        if raw.strides[-1] > raw.itemsize:  # a plane for each channel
            return _nonzero(passes(extreme.reduce(raw, -1), cutoff))
        if raw.ndim == 2:
            return _any_channel(passes(raw, cutoff))
        rows = passes(extreme.reduce(raw, (1, 2)), cutoff).nonzero()[0]  # most hold nothing
        if not len(rows):
            return rows, rows
        within, columns = _any_channel(passes(raw[rows], cutoff))
        return rows[within], columns


def _nonzero(flags: Array) -> Cells:
    return np.unravel_index(flags.ravel().nonzero()[0], flags.shape)


def _any_channel(flags: Array) -> Cells:
    """Find the cells with any flag set. One flat pass is ten times as fast as `any(-1)`."""
    cells = np.zeros(flags.shape[:-1], bool)
    cells.ravel()[flags.ravel().nonzero()[0] // flags.shape[-1]] = True
    return _nonzero(cells)


def holds_ids(spec: Spec) -> bool:
    """Tell whether a tensor's integers stand for themselves, as classes do, and not for reals."""
    return "int" in spec.dtype and spec.scale == 1


def sigmoid(logits: Array) -> Array:
    probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    probabilities: Array = weights / weights.sum(-1, keepdims=True)
    return probabilities


def typical(sample: Array) -> Array:
    """Return each column's median. NumPy's own function would first load its masked arrays."""
    middle: Array = np.partition(sample, len(sample) // 2, 0)[len(sample) // 2]
    return middle


def finite(values: Array) -> Array:
    """Replace each NaN and infinity with zero."""
    return np.where(np.isfinite(values), values, values.dtype.type(0))


@lru_cache(maxsize=256)
def _raw_cutoff(spec: Spec, logits: bool, probability: float) -> Any:
    """Return a raw value at or just below the least that exceeds `probability`."""
    real = min(max(probability * (1 - 1e-5), 1e-30), 1 - 1e-6)
    if logits:
        real = math.log(real / (1 - real))
    raw, dtype = real / spec.scale + spec.zero, np.dtype(spec.dtype)
    if dtype.kind == "f":
        return dtype.type(raw)
    return dtype.type(min(max(math.ceil(raw), np.iinfo(dtype).min), np.iinfo(dtype).max))
