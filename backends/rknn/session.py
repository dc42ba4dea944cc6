"""A loaded .rknn model, with as many contexts as the NPU has cores.

None is tied to a core. The driver gives each job to the one with the least work, and so keeps a
small model from waiting behind a large one while another core is idle.
"""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backends.contract import Array, Axes, BackendError, Options, Spec
from backends.rknn import abi, board
from backends.rknn.runtime import Context
from backends.shapes import only_input, picture_spec, without_batch
from backends.unblock import Copy, perform, unblock

AXES: dict[int, Axes] = {abi.NCHW: "chw", abi.NHWC: "hwc"}


class Session:
    def __init__(self, file: Path, options: Options) -> None:
        self.metadata: dict[str, Any] = {}
        count = options.settings.get("slots") or board.cores()
        with contextlib.ExitStack() as resources:
            first = Context.load(file, resources)
            counts = first.query(abi.QUERY_COUNTS, abi.Counts())
            inputs = [_tensor(first, abi.QUERY_INPUT, i) for i in range(counts.n_input)]
            only_input([_name(tensor) for tensor in inputs])
            self.input = _input_spec(inputs[0])
            self.outputs = [
                _output_spec(_tensor(first, abi.QUERY_OUTPUT, i)) for i in range(counts.n_output)
            ]
            contexts = [first, *(first.duplicate() for _ in range(1, count))]
            self.slots = [Slot(context, self.input, self.outputs) for context in contexts]
            self._resources = resources.pop_all()

    def close(self) -> None:
        self.slots = []
        self._resources.close()


class Slot:
    def __init__(self, context: Context, input: Spec, outputs: Sequence[Spec]) -> None:
        self._context = context
        self._copies: list[Copy] = []
        self.input = self._bind_input(input)
        self._outputs = [self._bind_output(index, spec) for index, spec in enumerate(outputs)]

    def run(self) -> Sequence[Array]:
        self._context.run()
        perform(self._copies)
        return self._outputs

    def _bind_input(self, spec: Spec) -> Array:
        tensor = _tensor(self._context, abi.QUERY_NATIVE_INPUT, 0)
        # Given plain pixels, the NPU applies the mean and scale that were compiled in.
        tensor.type, tensor.fmt, tensor.pass_through = abi.DTYPES.index("uint8"), abi.NHWC, 0
        height, width, channels = spec.shape
        rows = self._bind(tensor, (height, tensor.w_stride or width, channels), "uint8")
        rows.fill(0)
        return rows[:, :width]

    def _bind_output(self, index: int, spec: Spec) -> Array:
        native = _tensor(self._context, abi.QUERY_NATIVE_OUTPUT, index)
        plain = _tensor(self._context, abi.QUERY_OUTPUT, index)
        if not _is_blocked_form(native, plain):  # the library then puts it in order itself
            return self._bind(plain, spec.shape, spec.dtype)
        values, copies = unblock(self._bind(native, native.shape[1:], spec.dtype), spec.shape[0])
        self._copies += copies
        return values

    def _bind(self, tensor: abi.Attributes, shape: tuple[int, ...], dtype: str) -> Array:
        return np.frombuffer(self._context.bind(tensor), dtype, math.prod(shape)).reshape(shape)


def _is_blocked_form(native: abi.Attributes, plain: abi.Attributes) -> bool:
    """Tell whether `native` is `plain` in blocks of channels, and differs in no other way."""
    if (native.fmt, native.n_dims, plain.fmt, plain.n_dims) != (abi.NC1HWC2, 5, abi.NCHW, 4):
        return False
    batch, blocks, height, width, block_size = native.shape
    return (
        plain.shape[0] == batch == 1
        and plain.shape[1] <= blocks * block_size
        and plain.shape[2:] == (height, width)
        and native.w_stride in (0, width)
        and (native.type, native.zp, native.scale) == (plain.type, plain.zp, plain.scale)
    )


def _input_spec(tensor: abi.Attributes) -> Spec:
    dims = tensor.shape
    if tensor.fmt == abi.NCHW and len(dims) == 4:
        dims = (dims[0], *dims[2:], dims[1])
    spec = picture_spec(_name(tensor), dims, "uint8", {})
    if spec.axes != "hwc":
        raise BackendError(f"input {spec.name} has shape {list(dims)}, which is not a picture")
    return spec


def _output_spec(tensor: abi.Attributes) -> Spec:
    if not 0 <= tensor.type < len(abi.DTYPES):
        raise BackendError(
            f"output {_name(tensor)} is int4 or bfloat16; convert to int8 or float16"
        )
    dtype, shape = abi.DTYPES[tensor.type], without_batch(tensor.shape)
    axes = AXES.get(tensor.fmt) if (tensor.n_dims, len(shape)) == (4, 3) else None
    scale, zero = 1.0, 0.0
    if "int" in dtype and tensor.qnt_type == abi.AFFINE:  # floats may claim to be affine too
        scale, zero = tensor.scale, float(tensor.zp)
    elif "int" in dtype and tensor.qnt_type == abi.FIXED_POINT:
        scale = 2.0**-tensor.fl
    return Spec(shape, dtype, axes, scale, zero, _name(tensor))


def _tensor(context: Context, command: int, index: int) -> abi.Attributes:
    return context.query(command, abi.Attributes(index=index))


def _name(tensor: abi.Attributes) -> str:
    return str(tensor.name.decode(errors="replace"))
