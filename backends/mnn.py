"""MNN, on the CPU."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backends import simple_session
from backends.contract import Array, Options
from backends.library import Library, chatter_to_stderr, how_to_install
from backends.shapes import only_input, picture_spec

MNN = Library("MNN", ("MNN",), how_to_install("mnn"))
probe, diagnose = MNN.probe, chatter_to_stderr()(MNN.diagnose)


@chatter_to_stderr()
def open(file: Path, options: Options) -> simple_session.Session:
    mnn = MNN.load()
    expr = mnn.expr
    with MNN.failures():
        precision = "low" if options.settings.get("fp16") else "normal"
        tuning = {
            "backend": "CPU",
            "precision": precision,
            "numThread": simple_session.threads(options),
        }
        runtime = mnn.nn.create_runtime_manager((tuning,))
        net = mnn.nn.load_module_from_file(
            str(file), [], [], runtime_manager=runtime, rearrange=True, shape_mutable=False
        )
        info = net.get_info()
        metadata = _metadata(info.get("bizCode", ""))
        name = only_input(info["inputNames"])
        (port,) = info["inputs"]
        spec = picture_spec(name, port.shape, "float32", {**metadata, **options.metadata})
        port.resize([1] * 4)  # `get_info` never frees it, and it is as large as the input
        layout = expr.NHWC if spec.axes == "hwc" else expr.NCHW
        latest: list[Any] = []  # what `read` gives is freed with its variable

        def infer(batch: Array) -> Sequence[Array]:
            picture = expr.convert(expr.const(batch, batch.shape, layout), port.data_format)
            latest[:] = [expr.convert(output, layout) for output in net.onForward([picture])]
            return [variable.read() for variable in latest]

        return simple_session.Session(spec, [infer], metadata)


def _metadata(business_code: str) -> dict[str, Any]:
    """Read the JSON that Ultralytics keeps in this field. Other converters leave a plain word."""
    with contextlib.suppress(ValueError):
        if isinstance(metadata := json.loads(business_code), dict):
            return metadata
    return {}
