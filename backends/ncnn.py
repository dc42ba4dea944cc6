"""NCNN, on the CPU or through Vulkan."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from backends import simple_session
from backends.contract import Array, BackendError, Options
from backends.library import Library, how_to_install
from backends.shapes import only_input, picture_spec

NCNN = Library("NCNN", ("ncnn",), how_to_install("ncnn"))
probe, diagnose = NCNN.probe, NCNN.diagnose


def open(file: Path, options: Options) -> simple_session.Session:
    ncnn = NCNN.load()
    with NCNN.failures():
        dims = _input_dims(file.read_text(errors="replace"))
        net = ncnn.Net()
        net.opt.num_threads = simple_session.threads(options)
        net.opt.use_vulkan_compute = options.settings.get("vulkan", False)
        half = options.settings.get("fp16", True)  # where the hardware has it
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
        if net.load_param(str(file)):
            raise BackendError("the file is damaged, or has a layer that this NCNN lacks")
        if net.load_model(str(file.with_suffix(".bin"))):
            raise BackendError(f"{file.stem}.bin is truncated, or belongs to another network")
        name = only_input(net.input_names())
        outputs = sorted(net.output_names())

        def infer(batch: Array) -> Sequence[Array]:
            with net.create_extractor() as extractor:
                extractor.input(name, ncnn.Mat(batch[0]).clone())  # layers may work in place
                results = [extractor.extract(output) for output in outputs]
                if any(status for status, _ in results):
                    raise BackendError("NCNN cannot run it; is `imgsz` the size it was made for?")
                return [np.asarray(matrix)[None] for _, matrix in results]

        return simple_session.Session(
            picture_spec(name, dims, "float32", options.metadata), [infer], {}
        )


def _input_dims(param: str) -> list[int]:
    """Return the input's shape. Its layer may state width, height and channels as keys 0 to 2."""
    layer = re.search(r"^Input\s.*", param, re.MULTILINE)
    if not layer or not param.lstrip().startswith("7767517"):
        raise BackendError("the file is damaged, or is not an NCNN network")
    sizes = dict(re.findall(r"\s([012])=(\d+)", layer[0]))
    return [1, *(int(sizes.get(key, 0)) for key in "210")]
