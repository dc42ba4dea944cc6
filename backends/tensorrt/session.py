"""An engine with one context and one stream. Slots take turns on them, each with pinned buffers."""

import contextlib
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from backends import native, size_inputs
from backends.contract import Array, BackendError, Options, Spec
from backends.shapes import picture_spec, without_batch
from backends.tensorrt import library
from backends.tensorrt.cuda import DEVICE, Cuda
from backends.tensorrt.plan import UnreadablePlanError

SLOTS = 2  # one frame is on the GPU while the other is decoded and refilled
# In place of `tensorrt.nptype`, which some releases write with NumPy's removed `bool`.
INPUT_TYPES = {"FLOAT": "float32", "HALF": "float16", "UINT8": "uint8"}
TYPES = {**INPUT_TYPES, "INT32": "int32", "INT64": "int64", "BOOL": "bool"}


class Tensor(NamedTuple):
    spec: Spec
    size: int  # in bytes
    on_device: int


class Session:
    def __init__(self, plan: bytes, metadata: Mapping[str, Any], options: Options) -> None:
        self.slots: list[Slot] = []
        self._library, self._cuda = library.load(), Cuda()
        self._turn = threading.Lock()
        self._allocations = contextlib.ExitStack()
        self._runtime: Any = None
        self._engine: Any = None
        self._context: Any = None
        self._stream: Any = None
        try:
            with self._library.failures("load it"):
                known = {**metadata, **options.metadata}
                self._deserialise(plan, options.settings.get("dla", known.get("dla")))
                self._describe(known)
                self._allocate()
            self.metadata = {**(size_inputs.IMPLIED if self._sizes else {}), **metadata}
        except BaseException:
            self.close()
            raise

    def infer(self, input: Array, outputs: Sequence[Array]) -> None:
        call, kinds = self._cuda.call, self._cuda.api.cudaMemcpyKind
        source, *results = self._tensors
        with self._turn:
            call("cudaSetDevice", DEVICE)  # each thread has its own current device
            self._copy(source.on_device, input.ctypes.data, source, kinds.cudaMemcpyHostToDevice)
            if not self._context.execute_async_v3(int(self._stream)):
                raise self._library.failure("run a frame")
            for array, result in zip(outputs, results, strict=True):
                self._copy(
                    array.ctypes.data, result.on_device, result, kinds.cudaMemcpyDeviceToHost
                )
            call("cudaStreamSynchronize", self._stream)

    def close(self) -> None:
        # Statuses are ignored: after some faults every CUDA call fails, and nothing can be done.
        if self._stream is not None:
            self._cuda.api.cudaStreamSynchronize(self._stream)
        self.slots, self._stream = [], None
        self._context = None  # each of these three must go before the next
        self._engine = None
        self._runtime = None
        self._allocations.close()

    def _deserialise(self, plan: bytes, dla_core: Any) -> None:
        self._runtime = self._library.trt.Runtime(self._library.logger)
        if dla_core is not None:
            self._runtime.DLA_core = check_dla_core(dla_core, self._runtime.num_DLA_cores)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            failure = self._library.failure("load it")
            raise UnreadablePlanError(failure) if type(failure) is BackendError else failure
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise self._library.failure("set it up")

    def _describe(self, metadata: Mapping[str, Any]) -> None:
        names = [self._engine.get_tensor_name(i) for i in range(self._engine.num_io_tensors)]
        mode = self._library.trt.TensorIOMode.INPUT
        inputs = [name for name in names if self._engine.get_tensor_mode(name) == mode]
        dims = {name: tuple(self._engine.get_tensor_shape(name)) for name in inputs}
        self.input = self._input(size_inputs.picture_name(dims), metadata)
        self._sizes = size_inputs.values({n: self._dtype(n, TYPES) for n in inputs}, self.input)
        for name, size in self._sizes.items():
            if dims[name] != size.shape and not self._context.set_input_shape(name, size.shape):
                raise self._library.failure(f"give {name} a batch of 1")
        self.outputs = [self._output(name) for name in names if name not in inputs]

    def _input(self, name: str, metadata: Mapping[str, Any]) -> Spec:
        dims, dtype = tuple(self._engine.get_tensor_shape(name)), self._dtype(name, INPUT_TYPES)
        if -1 not in dims:
            return picture_spec(name, dims, dtype, metadata)
        least, best, most = map(tuple, self._engine.get_tensor_profile_shape(name, 0))
        sized = dims if metadata.get("imgsz") else (1, *best[1:])
        spec = picture_spec(name, sized, dtype, metadata)
        if not self._context.set_input_shape(name, (1, *spec.shape)):
            raise BackendError(
                f"input {name} takes shapes from {least} to {most}, not {(1, *spec.shape)}; "
                "change `imgsz` in metadata.yaml, or build it for a batch of 1"
            )
        return spec

    def _output(self, name: str) -> Spec:
        shape = tuple(self._context.get_tensor_shape(name))
        if any(side < 1 for side in shape):
            raise BackendError(f"output {name} has no fixed size; export the model without NMS")
        return Spec(without_batch(shape), self._dtype(name, TYPES), name=name)

    def _dtype(self, name: str, supported: Mapping[str, str]) -> str:
        kind, layout = self._engine.get_tensor_dtype(name), self._engine.get_tensor_format(name)
        if kind.name not in supported or layout != self._library.trt.TensorFormat.LINEAR:
            raise BackendError(
                f"tensor {name} is {kind.name} in {layout.name} layout; build the engine with "
                "plain float inputs and outputs"
            )
        return supported[kind.name]

    def _allocate(self) -> None:
        self._stream = self._acquire("cudaStreamCreate", "cudaStreamDestroy")
        self._tensors = [self._bind(spec) for spec in (self.input, *self.outputs)]
        self.slots = [Slot(self, *map(self._pinned, self._tensors)) for _ in range(SLOTS)]
        to_device = self._cuda.api.cudaMemcpyKind.cudaMemcpyHostToDevice
        for name, size in self._sizes.items():  # copied once, ahead of the first frame
            tensor = self._bind(Spec(size.shape, size.dtype.name, name=name))
            pinned = self._pinned(tensor)
            pinned[:] = size
            self._copy(tensor.on_device, pinned.ctypes.data, tensor, to_device)

    def _bind(self, spec: Spec) -> Tensor:
        size = math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
        address = int(self._acquire("cudaMalloc", "cudaFree", size))
        if not self._context.set_tensor_address(spec.name, address):
            raise self._library.failure(f"bind {spec.name}")
        return Tensor(spec, size, address)

    def _pinned(self, tensor: Tensor) -> Array:
        address = int(self._acquire("cudaMallocHost", "cudaFreeHost", tensor.size))
        array: Array = np.frombuffer(native.memory(address, tensor.size), tensor.spec.dtype)
        array.fill(0)
        return array.reshape(tensor.spec.shape)

    def _acquire(self, create: str, destroy: str, *arguments: int) -> Any:
        handle = self._cuda.call(create, *arguments)
        self._allocations.callback(getattr(self._cuda.api, destroy), handle)
        return handle

    def _copy(self, target: int, source: int, tensor: Tensor, kind: Any) -> None:
        self._cuda.call("cudaMemcpyAsync", target, source, tensor.size, kind, self._stream)


class Slot:
    def __init__(self, session: Session, input: Array, *outputs: Array) -> None:
        self.input, self._outputs, self._session = input, outputs, session

    def run(self) -> Sequence[Array]:
        self._session.infer(self.input, self._outputs)
        return self._outputs


def check_dla_core(wanted: Any, cores: int) -> int:
    if str(wanted) not in map(str, range(cores)):
        raise BackendError(
            f"there is no DLA core {wanted}: this device has {cores or 'none'}; change or remove "
            "`dla`, or use an engine built for the GPU"
        )
    return int(wanted)
