"""Vendors' C libraries, through ctypes."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from typing import Any

from backends import host


def load(name: str, mode: int = ctypes.DEFAULT_MODE) -> ctypes.CDLL:
    """Load from the loader's path or, inside a container or chroot, from the host's /usr/lib."""
    try:
        return ctypes.CDLL(name, mode)
    except OSError:
        if not (on_host := host.path(f"/usr/lib/{name}")).exists():
            raise
    return ctypes.CDLL(str(on_host), mode)


def declare(library: ctypes.CDLL, signatures: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Typed functions, each from its result type and then its parameters'.

    Untyped, ctypes would cut 64-bit addresses and handles down to an int.
    """
    functions = {}
    for name, (result, *parameters) in signatures.items():
        functions[name] = function = library[name]
        function.restype, function.argtypes = result, parameters
    return functions


def file_of(function: Any) -> str:
    """Return the path of the library that holds this function."""
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first field is the path
    ctypes.CDLL(None).dladdr(function, info)
    return os.fsdecode(info[0] or b"")


def memory(address: int, size: int) -> memoryview:
    """Return a view of bytes that a library owns. Using it after they are freed is a segfault."""
    return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")
