"""A strict double of TensorRT's Python package, in the shape of release 8.2, 8.5, 10 or 11."""

import enum
import json
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import _gpu
import numpy as np
from _gpu import BOARD, live

if BOARD["import_error"]:
    raise ImportError(BOARD["import_error"])

__version__ = BOARD["version"]
_MAJOR = int(__version__.split(".")[0])
_MAGIC = b"ftrt"

DataType = enum.Enum(
    "DataType",
    {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "UINT8": "u1", "INT32": "i4", "INT64": "i8"},
)
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorFormat = enum.Enum("TensorFormat", "LINEAR CHW16")
DeviceType = enum.Enum("DeviceType", "GPU DLA")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
BuilderFlag = enum.Enum("BuilderFlag", "GPU_FALLBACK" + " FP16" * (_MAJOR < 11))
NetworkDefinitionCreationFlag = enum.IntEnum(
    "NetworkDefinitionCreationFlag", "EXPLICIT_BATCH " * (_MAJOR < 11) + "STRONGLY_TYPED", start=0
)
_ONNX_TYPES = {"float": "FLOAT", "float16": "HALF"}


class Dims:
    """Indexable, but no tuple."""

    def __init__(self, sides):
        self._sides = tuple(sides)

    def __len__(self):
        return len(self._sides)

    def __getitem__(self, index):
        return self._sides[index]


class ILogger:
    Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

    def __init__(self):
        self._constructed = True


def _fail(logger, message, result=None):
    assert logger._constructed, "a logger must call ILogger.__init__"
    logger.log(ILogger.Severity.INFO, "[MemUsageChange] Init CUDA: CPU +2, GPU +0")
    logger.log(ILogger.Severity.ERROR, message)
    return result


def init_libnvinfer_plugins(logger, namespace):
    return True


def _open_onnx(model):
    import onnxruntime

    tuning = onnxruntime.SessionOptions()
    tuning.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, tuning, ["CPUExecutionProvider"])


def _describe(nodes):
    return {
        node.name: {
            "shape": [side if isinstance(side, int) else -1 for side in node.shape],
            "type": _ONNX_TYPES.get(node.type[7:-1], node.type[7:-1].upper()),
        }
        for node in nodes
    }


class Runtime:
    __slots__ = ("DLA_core", "__weakref__", "_logger")
    num_DLA_cores = BOARD["dla_cores"]

    def __init__(self, logger):
        self._logger, self.DLA_core = logger, None
        live["runtimes"].add(self)

    def deserialize_cuda_engine(self, serialized_engine):
        data = bytes(memoryview(serialized_engine))
        if data[:4] != _MAGIC or len(data) < 12:
            return _fail(self._logger, "Serialization assertion magicTagRead == kMAGIC_TAG failed.")
        size, model_size = struct.unpack_from("<II", data, 4)
        if len(data) != 12 + size + model_size:
            return _fail(self._logger, "Assertion size == header.size failed.")
        plan = json.loads(data[12 : 12 + size])
        if plan["version"] not in (None, __version__):
            return _fail(self._logger, "Serialization assertion failed.Version tag does not match.")
        if plan["gpu"] not in (None, BOARD["gpu"]):
            return _fail(
                self._logger, "The engine plan file is generated on an incompatible device"
            )
        if plan["dla"] not in (None, self.DLA_core):
            return _fail(self._logger, "The DLA core is not set")
        if len(live["engines"]) >= BOARD["engines"]:
            return _fail(self._logger, "Error Code 2: OutOfMemory (no further information)")
        return ICudaEngine(self, plan, data[12 + size :])


class ICudaEngine:
    def __init__(self, runtime, plan, model):
        self._runtime_id, self._logger, self._plan = id(runtime), runtime._logger, plan
        self._session = _open_onnx(model)
        self._inputs = _describe(self._session.get_inputs())
        outputs = _describe(self._session.get_outputs())
        # Release 8 lists the outputs in the order in which the graph computes them.
        self._tensors = self._inputs | (dict(reversed(outputs.items())) if _MAJOR < 10 else outputs)
        self.num_io_tensors = len(self._tensors)
        live["engines"].add(self)

    def __del__(self):
        _check_outlived(self._runtime_id, "runtimes")

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode["INPUT" if name in self._inputs else "OUTPUT"]

    def get_tensor_shape(self, name):
        return Dims(self._tensors[name]["shape"])

    def get_tensor_dtype(self, name):
        return DataType[self._tensors[name]["type"]]

    def get_tensor_format(self, name):
        return TensorFormat[self._plan["layout"]]

    def get_tensor_profile_shape(self, name, profile_index):
        return [Dims(shape) for shape in self._plan["profile"][name]]

    def create_execution_context(self):
        return IExecutionContext(self)


def _check_outlived(parent_id, kind):
    if parent_id not in map(id, live[kind]):
        misuse.append(f"one of the {kind} was destroyed before what it made")


misuse = []


class IExecutionContext:
    def __init__(self, engine):
        self._engine_id, self._logger = id(engine), engine._logger
        self._session, self._plan, self._tensors = engine._session, engine._plan, engine._tensors
        self._inputs = list(engine._inputs)
        self._shapes = {name: tensor["shape"] for name, tensor in self._tensors.items()}
        self._addresses, self._running = {}, False
        live["contexts"].add(self)

    def __del__(self):
        _check_outlived(self._engine_id, "engines")

    def set_input_shape(self, name, shape):
        least, _, most = self._plan["profile"][name]
        if not all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True)):
            return _fail(self._logger, "Input dimensions are outside the profile", False)
        self._shapes[name] = list(shape)
        if self._has_all_shapes():
            blanks = {
                each: np.zeros(self._shapes[each], self._dtype(each)) for each in self._inputs
            }
            self._shapes |= {key: array.shape for key, array in self._compute(blanks).items()}
        return True

    def _has_all_shapes(self):
        return not any(-1 in self._shapes[name] for name in self._inputs)

    def _dtype(self, name):
        return DataType[self._tensors[name]["type"]].value

    def get_tensor_shape(self, name):
        if self._plan["data_dependent"] and name not in self._inputs:
            return Dims([-1, 6])
        return Dims(self._shapes[name])

    def set_tensor_address(self, name, memory):
        if not isinstance(memory, int):
            raise TypeError("incompatible function arguments")
        self._addresses[name] = memory
        return name in self._tensors

    def execute_async_v3(self, stream_handle):
        if not isinstance(stream_handle, int):
            raise TypeError("incompatible function arguments")
        if not self._has_all_shapes() or self._addresses.keys() != self._tensors.keys():
            return _fail(self._logger, "Not all shapes and addresses are specified", False)
        if self._running or not _gpu.has_current_device():
            return _fail(self._logger, "Cuda Runtime (invalid resource handle)", False)
        if _gpu.fault() == "fail":
            _gpu.poison()
            return _fail(self._logger, "Cuda Runtime (an illegal memory access)", False)
        self._running = True
        _gpu.streams[stream_handle].append(self._execute)
        return True

    def _execute(self):
        while (fault := _gpu.fault()) == "hang":
            time.sleep(0.05)
        if fault == "crash":
            _gpu.segfault()
        try:
            inputs = {name: self._view(name) for name in self._inputs}
            for name, array in self._compute(inputs).items():
                self._view(name)[:] = array
        except (KeyError, TypeError):  # memory that is freed, or too small
            _gpu.poison()
        self._running = False

    def _compute(self, inputs):
        names = [node.name for node in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    def _view(self, name):
        memory = _gpu.device_memory[self._addresses[name]]
        return np.ndarray(self._shapes[name], self._dtype(name), memory)


class OnnxParser:
    def __init__(self, network, logger):
        self._network, self._errors = network, []

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]

    def parse_from_file(self, model):
        if not isinstance(model, str):
            raise TypeError("incompatible function arguments")
        try:
            if _MAJOR < 10 and not self._network.flags & 1:
                raise ValueError("only networks with an explicit batch dimension are supported")
            self._network.model = Path(model).read_bytes()
            inputs = _describe(_open_onnx(self._network.model).get_inputs())
        except Exception as error:
            self._errors.append(f"In node 0: UNSUPPORTED_NODE: {error}")
            return False
        tensors = [SimpleNamespace(name=name, shape=Dims(t["shape"])) for name, t in inputs.items()]
        self._network.get_input, self._network.num_inputs = tensors.__getitem__, len(tensors)
        return True


class _Profile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, input, min, opt, max):
        self.shapes[input] = [list(min), list(opt), list(max)]


class _TimingCache:
    def __init__(self, data):
        self.data = data

    def serialize(self):
        return memoryview(b"timings")


class IBuilderConfig:
    __slots__ = ("DLA_core", "_flags", "_profile", "_timings", "_workspace", "default_device_type")

    def __init__(self):
        self.DLA_core = self._profile = self._timings = self._workspace = None
        self.default_device_type, self._flags = DeviceType.GPU, set()

    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace = pool_size

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def add_optimization_profile(self, profile):
        self._profile = profile.shapes

    def create_timing_cache(self, serialized_timing_cache):
        return _TimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache.data if cache.data in (b"", b"timings") else None
        return self._timings is not None


class Builder:
    num_DLA_cores = BOARD["dla_cores"]

    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags=0):
        return SimpleNamespace(flags=flags)

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return _Profile()

    def build_serialized_network(self, network, config):
        on_dla = config.default_device_type is DeviceType.DLA
        if on_dla and not config._flags >= set(BuilderFlag.__members__):
            return _fail(self._logger, "DLA needs FP16, and cannot run every layer")
        inputs = map(network.get_input, range(network.num_inputs))
        if any(-1 in tuple(i.shape) and i.name not in (config._profile or ()) for i in inputs):
            return _fail(self._logger, "Network has dynamic inputs, but no optimization profile")
        while _gpu.fault() == "slow-build":
            time.sleep(0.02)
        if _gpu.fault() == "fail":
            return _fail(self._logger, "Could not find any implementation for node Conv_0")
        plan = {
            "version": __version__,
            "gpu": BOARD["gpu"],
            "dla": config.DLA_core if on_dla else None,
            "profile": config._profile,
            "layout": "LINEAR",
            "data_dependent": False,
        }
        record = {"flags": sorted(config._flags), "workspace": config._workspace, **plan}
        with (_gpu.FOLDER / "builds").open("a") as builds:
            print(json.dumps({**record, "warm": bool(config._timings)}), file=builds)
        text = json.dumps(plan).encode()
        sizes = struct.pack("<II", len(text), len(network.model))
        return memoryview(_MAGIC + sizes + text + network.model)
