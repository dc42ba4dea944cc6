"""LiteRT, or TensorFlow Lite as it was called, for float and quantised models."""

import ast
import contextlib
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from backends import simple_session
from backends.contract import Array, Options, Spec
from backends.library import Library, how_to_install
from backends.shapes import only_input, picture_spec

MODULES = ("ai_edge_litert.interpreter", "tflite_runtime.interpreter")
LITERT = Library("LiteRT", MODULES, how_to_install("litert"))
probe, diagnose = LITERT.probe, LITERT.diagnose

MAX_METADATA_BYTES = 2_000_000


def open(file: Path, options: Options) -> simple_session.Session:
    runtime = LITERT.load()
    with LITERT.failures():
        interpreter = runtime.Interpreter(
            model_path=str(file), num_threads=simple_session.threads(options)
        )
        return start(interpreter, file, options)


def start(interpreter: Any, file: Path, options: Options) -> simple_session.Session:
    metadata = read_metadata(file)
    name = only_input([port["name"] for port in interpreter.get_input_details()])
    (port,) = interpreter.get_input_details()
    dims = port["shape_signature"].tolist()
    spec = picture_spec(name, dims, port["dtype"].__name__, {**metadata, **options.metadata})
    # The scale of a uint8 input only undoes the normalisation of plain pixels.
    if spec.dtype != "uint8":
        spec = _quantised(spec, port)
    if min(dims) < 1:
        interpreter.resize_tensor_input(port["index"], [1, *spec.shape])
    interpreter.allocate_tensors()
    outputs = interpreter.get_output_details()

    def infer(batch: Array) -> Sequence[Array]:
        interpreter.set_tensor(port["index"], batch)
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]) for output in outputs]

    session = simple_session.Session(spec, [infer], metadata)
    session.outputs = list(map(_quantised, session.outputs, outputs))
    return session


def read_metadata(file: Path) -> dict[str, Any]:
    """Read the zip that may follow a model.

    Ultralytics' holds JSON or, in old files, a Python literal. TensorFlow's own holds the labels.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            name = "metadata.json" if "metadata.json" in names else names[0]
            with archive.open(name) as entry:
                text = entry.read(MAX_METADATA_BYTES).decode()
    except Exception:  # there is no zip, or it is damaged in one of many ways
        return {}
    if "label" in name.lower() and name.endswith(".txt"):
        return {"names": [line for line in text.splitlines() if line.strip()] or None}
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
            if isinstance(metadata := parse(text), dict):
                return metadata
    return {}


def _quantised(spec: Spec, port: Mapping[str, Any]) -> Spec:
    scale, zero = port["quantization"]  # a scale of 0 means none
    return spec._replace(scale=float(scale or 1), zero=float(zero), name=port["name"])
