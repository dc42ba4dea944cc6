"""Calls into librknnrt, and what their failures mean."""

import ctypes
import functools
import mmap
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from backends import native
from backends.contract import BackendError, Finding, NoRoomError
from backends.rknn import abi, board, model_file
from backends.rknn.board import dotted

MIN_VERSION = (1, 6, 0)  # the first that reads what today's converters write
INSTALL = (
    "copy rknpu2/runtime/Linux/librknn_api/aarch64/librknnrt.so from "
    "github.com/airockchip/rknn-toolkit2 into /usr/lib"
)
NO_ROOM = "the NPU is out of memory; close other models, or lower `backend_options.rknn.slots`"
MEANINGS = {
    abi.TIMEOUT: "the NPU timed out",
    abi.DEVICE_UNAVAILABLE: "the NPU is unavailable; see `dmesg`",
    abi.DEVICE_UNMATCH: "the NPU driver does not match librknnrt; update the board's kernel",
    abi.PLATFORM_UNMATCH: "the model is for another chip; convert it for this one",
}

Struct = TypeVar("Struct", bound=ctypes.Structure)


class Context:
    """One instance of a model, used by one thread at a time. Closing `resources` frees it."""

    def __init__(self, handle: abi.Context, resources: ExitStack) -> None:
        self._handle, self._resources, self._functions = handle, resources, _functions()
        resources.callback(self._functions["rknn_destroy"], handle)

    @classmethod
    def load(cls, file: Path, resources: ExitStack) -> "Context":
        init, handle, content = _functions()["rknn_init"], abi.Context(), file.read_bytes()
        description = model_file.describe(content)
        if description.truncated or not content:  # a size of 0 would mean that it is a path
            raise BackendError("the file is truncated; copy or download it again")
        # Left alone, the library gives the process nice -19, which starves the supervisor.
        code = init(handle, content, len(content), abi.KEEP_PRIORITY, None)
        if code < 0 and code != abi.MALLOC_FAIL and (cause := _why_refused(description)):
            raise BackendError(f"{cause} (rknn_init: {code})")
        _check("rknn_init", code)
        return cls(handle, resources)

    def duplicate(self) -> "Context":
        """Another instance, which shares this one's weights."""
        handle = abi.Context()
        self._call("rknn_dup_context", handle)
        return Context(handle, self._resources)

    def query(self, command: int, result: Struct) -> Struct:
        self._call("rknn_query", command, ctypes.byref(result), ctypes.sizeof(result))
        return result

    def bind(self, tensor: abi.Attributes) -> memoryview:
        """Memory that the NPU reads or writes in place. The library keeps its cache coherent."""
        size = max(tensor.size, tensor.size_with_stride)
        memory = self._functions["rknn_create_mem"](self._handle, size)
        if not memory:
            raise NoRoomError(NO_ROOM)
        self._resources.callback(self._functions["rknn_destroy_mem"], self._handle, memory)
        self._call("rknn_set_io_mem", memory, tensor)
        return native.memory(memory.contents.virt_addr, size)

    def run(self) -> None:
        self._call("rknn_run", None)

    def _call(self, name: str, *arguments: Any) -> None:
        _check(name, self._functions[name](self._handle, *arguments))


def examine() -> Finding:
    try:
        file, version = _installed()
    except BackendError as error:
        return Finding("library", False, str(error).removesuffix(f"; {INSTALL}"), INSTALL)
    if version and version < MIN_VERSION:
        detail = f"{file} is version {dotted(version)}, too old for today's converters"
        return Finding("library", False, detail, INSTALL)
    return Finding("library", True, f"{file} {dotted(version or ())}".rstrip())


@functools.cache
def _functions() -> dict[str, Any]:
    try:
        return native.declare(native.load("librknnrt.so"), abi.FUNCTIONS)
    except (OSError, AttributeError) as error:
        cause = board.probe() or f"librknnrt.so cannot be loaded: {error}; {INSTALL}"
        raise BackendError(cause) from error


def _installed() -> tuple[Path, tuple[int, ...] | None]:
    """Return the library and its version, which it would tell only after loading a model."""
    file = Path(native.file_of(_functions()["rknn_init"]))
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content:
        match = re.search(rb"librknnrt version: (\d[\d.]*)", content)
        return file, board.version_in(match[1].decode()) if match else None


def _why_refused(model: model_file.Description) -> str | None:
    """Explain a refusal from the board and the file, as rknn_init's codes say little."""
    if not model.recognised:
        return "the file is damaged, or is not an RKNN model"
    if (soc := board.soc()) and not model.suits(soc):
        targets = " or ".join(model.targets)
        return f"the model is for the {targets}, and this is a {soc}; convert it for {soc}"
    for finding in (board.driver(), examine()):
        if not finding.ok:
            return f"{finding.detail}; {finding.fix}"
    _, version = _installed()
    if version and model.toolkit and version < model.toolkit:
        return (
            f"librknnrt {dotted(version)} is older than the model's converter, "
            f"{dotted(model.toolkit)}; {INSTALL}"
        )
    return None


def _check(name: str, code: int) -> None:
    if code == abi.MALLOC_FAIL:
        raise NoRoomError(NO_ROOM)
    if code < 0:
        meaning = MEANINGS.get(code, "librknnrt failed; see its own log lines, and `dmesg`")
        raise BackendError(f"{meaning} ({name}: {code})")
