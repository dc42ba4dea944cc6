"""OpenVINO, on a CPU or on Intel's GPUs and NPUs."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from backends import host, simple_session, size_inputs
from backends.contract import Array, Finding, Options
from backends.library import Library, how_to_install
from backends.shapes import picture_spec

OPENVINO = Library("OpenVINO", ("openvino",), how_to_install("openvino"))
probe = OPENVINO.probe


def diagnose() -> list[Finding]:
    _stop_usage_reports()
    findings = OPENVINO.diagnose()
    if findings[0].ok:
        devices = OPENVINO.load().Core().available_devices
        findings.append(Finding("devices", True, ", ".join(devices)))
    return findings


def open(file: Path, options: Options) -> simple_session.Session:
    _stop_usage_reports()
    openvino = OPENVINO.load()
    with OPENVINO.failures():
        core = openvino.Core()
        model = core.read_model(file)
        ports = {port.get_node().get_friendly_name(): port for port in model.inputs}
        dims = {name: _dims(port) for name, port in ports.items()}
        dtypes = {name: port.get_element_type().to_dtype().name for name, port in ports.items()}
        name = size_inputs.picture_name(dims)
        spec = picture_spec(name, dims[name], dtypes[name], options.metadata)
        sizes = size_inputs.values(dtypes, spec)
        model.reshape(
            {ports[n]: [*size_inputs.SHAPE] for n in sizes} | {ports[name]: [1, *spec.shape]}
        )
        device = options.settings.get("device", "CPU").upper()
        # Two frames side by side use the cores better than one frame spread over all of them.
        usual = min(2, host.usable_cores()) if device == "CPU" else 1
        slots = options.settings.get("slots") or usual
        compiled = core.compile_model(model, device, _tuning(device, slots, options))
        requests = [compiled.create_infer_request() for _ in range(slots)]
        others = [sizes.get(name) for name in ports]
        names = [min(port.get_names(), default="") for port in model.outputs]
        infers = [partial(_infer, request, others) for request in requests]
        return simple_session.Session(spec, infers, size_inputs.IMPLIED if sizes else {}, names)


def convert(onnx_file: Path, xml_file: Path) -> None:
    _stop_usage_reports()
    openvino = OPENVINO.load()
    with OPENVINO.failures("convert it"):
        model = openvino.Core().read_model(onnx_file)
        openvino.save_model(model, xml_file, compress_to_fp16=False)


def _dims(port: Any) -> list[int]:
    return [size.get_length() if size.is_static else 0 for size in port.get_partial_shape()]


def _infer(request: Any, sizes: Sequence[Array | None], batch: Array) -> Sequence[Array]:
    inputs = [batch if size is None else size for size in sizes]
    return list(request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple())


def _tuning(device: str, slots: int, options: Options) -> dict[str, Any]:
    tuning: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    if device == "CPU":
        each = options.settings.get("threads") or max(1, host.usable_cores() // slots)
        tuning["NUM_STREAMS"], tuning["INFERENCE_NUM_THREADS"] = slots, slots * each
        tuning["ENABLE_HYPER_THREADING"] = True
        tuning["ENABLE_CPU_PINNING"] = False  # the cores also decode video
    # The NPU has only 16 bits. Other devices would drop to 16 by themselves, which moves boxes.
    if device != "NPU":
        tuning["INFERENCE_PRECISION_HINT"] = options.settings.get("precision", "f32")
    return tuning


def _stop_usage_reports() -> None:
    """Hide the modules with which OpenVINO reports its use. It works without them."""
    for module in ("openvino_telemetry", "openvino.tools.ovc"):
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
