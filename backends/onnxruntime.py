"""ONNX Runtime, on the best execution provider installed, with the CPU behind it."""

import importlib.util
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from backends import host, onnx_file, simple_session, size_inputs
from backends.contract import Array, BackendError, Finding, Options, Spec
from backends.shapes import picture_spec, without_batch

CPU = "CPUExecutionProvider"
# Only providers that start quickly and keep full precision are chosen unasked.
AUTOMATIC_PROVIDERS = ("CUDAExecutionProvider", "ROCMExecutionProvider", CPU)
NUMBER_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}
SIZE_TYPES = {**NUMBER_TYPES, "tensor(int32)": "int32", "tensor(int64)": "int64"}
TRIAL = f"import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1], providers=['{CPU}'])"


def probe() -> str | None:
    if importlib.util.find_spec("onnxruntime") is None:
        return "ONNX Runtime is not installed; on a 64-bit system, pip install onnxruntime"
    return None


def diagnose() -> list[Finding]:
    runtime = import_runtime()
    return [
        Finding("library", True, f"ONNX Runtime {runtime.__version__}"),
        Finding("providers", True, ", ".join(_providers(runtime, None))),
    ]


def open(file: Path, options: Options) -> "Session | simple_session.Session":
    metadata = onnx_file.read_metadata(file)
    _refuse_if_it_aborts(file)
    runtime = import_runtime()
    cores = host.usable_cores()
    # Two frames side by side use the cores better than one frame spread over all of them.
    slots = options.settings.get("slots") or min(2, cores)
    tuning = _tuning(runtime, options.settings.get("threads") or max(1, cores - slots + 1))
    providers = _providers(runtime, options.settings.get("provider"))
    try:
        session = runtime.InferenceSession(str(file), tuning, providers)
        input = input_spec(session, {**metadata, **options.metadata})
        start = Session if _is_static(session) else _dynamic_session
        return start(session, input, slots, metadata)
    except BackendError:
        raise
    except Exception as error:  # its errors share no base class
        raise BackendError(f"ONNX Runtime cannot load it: {_cause(error)}") from error


class Session:
    """Runs a graph that declares all its sizes, and so can write into our own buffers."""

    def __init__(self, session: Any, input: Spec, slots: int, metadata: dict[str, str]) -> None:
        self.input, self.metadata = input, metadata
        self.outputs = [
            Spec(without_batch(node.shape), NUMBER_TYPES[node.type], name=node.name)
            for node in session.get_outputs()
        ]
        self.slots = [Slot(session, input) for _ in range(slots)]

    def close(self) -> None:
        self.slots = []


class Slot:
    def __init__(self, session: Any, input: Spec) -> None:
        self._session = session
        self._binding = session.io_binding()
        self.input = _bind(self._binding.bind_input, input.name, (1, *input.shape), input.dtype)
        self._outputs = [
            _bind(self._binding.bind_output, node.name, node.shape, NUMBER_TYPES[node.type])
            for node in session.get_outputs()
        ]
        self._on_cpu = session.get_providers() == [CPU]
        self._input_name = input.name

    def run(self) -> Sequence[Array]:
        if not self._on_cpu:  # a GPU copies its input when it is bound, not when it runs
            self._binding.bind_cpu_input(self._input_name, self.input[None])
        self._session.run_with_iobinding(self._binding)
        return self._outputs


def import_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendError(probe() or f"ONNX Runtime cannot be imported: {error}") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _refuse_if_it_aborts(file: Path) -> None:
    """Try the load in a child first, as some releases abort on Arm with cores turned off."""
    online, present = (host.read(f"/sys/devices/system/cpu/{n}") for n in ("online", "present"))
    if online == present or platform.machine() != "aarch64":
        return
    command = [sys.executable, "-c", TRIAL, str(file)]
    if subprocess.run(command, capture_output=True, check=False).returncode == -signal.SIGABRT:
        raise BackendError(
            f"ONNX Runtime aborts while only cores {online} of {present} are on; choose a power "
            "mode that has them all (`nvpmodel` on a Jetson), or another release of onnxruntime"
        )


def _tuning(runtime: Any, threads: int) -> Any:
    tuning = runtime.SessionOptions()
    tuning.log_severity_level = 4  # failures reach us as exceptions
    tuning.intra_op_num_threads = threads
    tuning.enable_mem_pattern = False  # Its block is not freed after a model swap.
    # Spinning threads take the cores from video decoding.
    tuning.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, sums of 8-bit products overflow on an x86 CPU that lacks VNNI.
    tuning.add_session_config_entry("session.x64quantprecision", "1")
    return tuning


def _providers(runtime: Any, wanted: str | None) -> list[str]:
    available = runtime.get_available_providers()
    if wanted is None:
        return [name for name in AUTOMATIC_PROVIDERS if name in available]
    if wanted not in available:
        raise BackendError(f"ONNX Runtime has no {wanted}; it has {', '.join(available)}")
    return list(dict.fromkeys([wanted, CPU]))


def input_spec(session: Any, metadata: dict[str, Any]) -> Spec:
    nodes = {node.name: node for node in session.get_inputs()}
    name = size_inputs.picture_name({name: node.shape for name, node in nodes.items()})
    node = nodes[name]
    if node.type not in NUMBER_TYPES:
        raise BackendError(f"input {name} is a {node.type}, not float32, float16 or uint8")
    return picture_spec(name, node.shape, NUMBER_TYPES[node.type], metadata)


def _is_static(session: Any) -> bool:
    return len(session.get_inputs()) == 1 and all(
        node.type in NUMBER_TYPES
        and node.shape
        and all(isinstance(size, int) and size > 0 for size in node.shape)
        for node in (*session.get_inputs(), *session.get_outputs())
    )


def _dynamic_session(
    session: Any, input: Spec, slots: int, metadata: dict[str, str]
) -> simple_session.Session:
    """Make a session whose outputs are sized at each run, as an NMS in the graph needs."""
    dtypes = {node.name: SIZE_TYPES.get(node.type) for node in session.get_inputs()}
    sizes = size_inputs.values(dtypes, input)
    names = [node.name for node in session.get_outputs() if node.type.startswith("tensor")]

    def infer(batch: Array) -> Sequence[Array]:
        return list(session.run(names, {input.name: batch, **sizes}))

    implied = size_inputs.IMPLIED if sizes else {}
    return simple_session.Session(input, [infer] * slots, implied | metadata, names)


def _bind(bind: Any, name: str, shape: tuple[int, ...], dtype: str) -> Array:
    buffer = np.zeros(shape, dtype)
    bind(name, "cpu", 0, buffer.dtype.type, shape, buffer.ctypes.data)
    return buffer.reshape(without_batch(shape))


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    if "INVALID_PROTOBUF" in text:
        return "the file is damaged, or is not an ONNX model"
    return text.split(" : ", 3)[-1][:400]
