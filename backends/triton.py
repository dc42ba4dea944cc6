"""A model on NVIDIA's Triton server: a URL, or a `.triton` file that holds one."""

import ast
import contextlib
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from backends import simple_session
from backends.contract import BackendError, Finding, Options
from backends.shapes import only_input, picture_spec

# A Path keeps only one of a URL's two slashes. No password is allowed, as messages show the URL.
URL = re.compile(r"(https?|grpc)://?([\w.:\[\]-]+)/([\w.-]+)/?", re.ASCII)
INPUT_TYPES = {"TYPE_FP32": "float32", "TYPE_FP16": "float16", "TYPE_UINT8": "uint8"}
SLOTS = 2  # one frame travels while the server works on another


def probe() -> str | None:
    return None


def diagnose() -> list[Finding]:
    from backends.triton_clients import GRPC

    return [Finding("clients", True, f"HTTP; {GRPC.probe() or 'gRPC'}")]


def open(file: Path, options: Options) -> simple_session.Session:
    # This is imported late, since every board imports this module to probe it.
    from backends.triton_clients import GrpcClient, HttpClient

    scheme, address, model = _parse(file)
    connect = GrpcClient if scheme == "grpc" else HttpClient
    timeout = options.settings.get("timeout", 10.0)
    slots = options.settings.get("slots") or SLOTS
    clients = [connect(scheme, address, model, timeout) for _ in range(slots)]
    config = clients[0].config()
    try:
        metadata = _metadata(config)
        name = only_input([port["name"] for port in config["input"]])
        (port,) = config["input"]
        dims = [1] * bool(config.get("max_batch_size")) + [int(size) for size in port["dims"]]
        if port["data_type"] not in INPUT_TYPES:
            raise BackendError(f"input {name} is a {port['data_type']}, not FP32, FP16 or UINT8")
        outputs = sorted(output["name"] for output in config["output"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise BackendError(f"{address} does not answer as a Triton server does") from None
    dtype = INPUT_TYPES[port["data_type"]]
    spec = picture_spec(name, dims, dtype, {**metadata, **options.metadata})
    return simple_session.Session(
        spec, [partial(c.infer, name, outputs) for c in clients], metadata
    )


def _parse(file: Path) -> tuple[str, ...]:
    url = str(file)
    if file.is_file():
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            url = stream.read(1000).strip()
    if not (match := URL.fullmatch(url)):
        raise BackendError(
            "expected one URL, such as http://host:8000/model or grpc://host:8001/model"
        )
    return match.groups()


def _metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    """Read the metadata that Ultralytics' guide has users put here as a Python literal."""
    text = config.get("parameters", {}).get("metadata", {}).get("string_value", "")
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
        if isinstance(metadata := ast.literal_eval(text.strip()), dict):
            return metadata
    return {}
