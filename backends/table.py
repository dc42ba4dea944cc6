"""Every backend, best first, and the files that it runs. Reading this imports none of them."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from backends.contract import Backend


@dataclass(frozen=True)
class Entry:
    files: tuple[str, ...]  # patterns for a model file's name; the longest that matches claims it
    options: Mapping[str, type] = field(default_factory=dict)  # keys of `backend_options`
    accelerator: bool = False
    automatic: bool = True  # if not, it runs only when the user names it
    weights: str | None = None  # the suffix of a second file, without which the first is no model
    code: bool = False  # loading such a file can run any program


BACKENDS: Mapping[str, Entry] = {
    "hailo": Entry(("*.hef",), {"device_id": str, "shared": bool, "slots": int}, accelerator=True),
    "nnie": Entry(("*.wk",), {"standalone": bool}, accelerator=True),
    "rknn": Entry(("*.rknn",), {"slots": int}, accelerator=True),
    "tensorrt": Entry(
        ("*.engine", "*.onnx"), {"dla": int, "fp16": bool, "workspace_mb": int}, accelerator=True
    ),
    "edgetpu": Entry(("*_edgetpu.tflite",), {"device": str}, accelerator=True),
    "triton": Entry(("*.triton",), {"slots": int, "timeout": float}),
    # The CPU runtimes, in the order that benchmarks/runtimes.py measures.
    "onnxruntime": Entry(("*.onnx",), {"threads": int, "slots": int, "provider": str}),
    "openvino": Entry(
        ("*.xml",), {"threads": int, "slots": int, "device": str, "precision": str}, weights=".bin"
    ),
    "litert": Entry(("*.tflite",), {"threads": int}),
    "mnn": Entry(("*.mnn",), {"threads": int, "fp16": bool}),
    "ncnn": Entry(("*.param",), {"threads": int, "fp16": bool, "vulkan": bool}, weights=".bin"),
    "opencv": Entry(("*.onnx",), {"threads": int}),
    "ultralytics": Entry(
        ("*.pt", "*.torchscript", "*.pte", "*.pdiparams", "*.pb", "*.mlmodel", "*.axm"),
        {"threads": int, "device": str},
        code=True,
    ),
    "imx500": Entry(("*_imx.onnx",), {"threads": int}, automatic=False),
}


def import_backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"backends.{name}"))
