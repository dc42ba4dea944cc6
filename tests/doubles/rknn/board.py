"""A fake Rockchip board, whose librknnrt.so is compiled from the C beside this file.

Write a fault into `folder/fault` at any time: `crash`, `hang`, `fail` (jobs fail), `refuse`
(nothing opens), `crash-on-load` or `hang-on-load` (of the library).
`crash:NAME`, `hang:NAME` and `fail:NAME` strike only the model made from NAME.onnx (or from
NAME/model.onnx). A job that hangs keeps its core. Weights and buffers come out of `free_mb`.
"""

import ctypes
import json
import os
import struct
from pathlib import Path

import numpy as np

from tests.doubles.chip import compute
from tests.doubles.chip.build import install_library, write_files

SOURCE = Path(__file__).with_name("rknnrt.c")
CORES = {"rk3588": 3, "rk3576": 2, "rk3566": 1, "rk3568": 1}
MAX_OUTPUTS = 16


def install(folder, soc="rk3588", library="2.3.2", driver="0.9.8", free_mb=512):
    """Build the board, and return the environment of a process that runs on it."""
    root, cores = folder / "root", CORES[soc]
    install_library(root / "usr/lib/librknnrt.so", SOURCE, f'VERSION="{library}"')
    state = {
        "target": _family(soc),
        "cores": str(cores),
        "block-bytes": "8" if soc.startswith("rk356") else "16",
        "free-bytes": str(int(free_mb * 2**20)),
        "driver": "loaded" if driver else "",
    }
    write_files(folder, {**state, "fault": ""})
    files = {"/proc/device-tree/compatible": f"maker,board\0rockchip,{soc}\0"}
    for index, zone in enumerate(["soc-thermal", "npu-thermal"][: 1 + (cores > 1)]):
        files[f"/sys/class/thermal/thermal_zone{index}/type"] = zone
        files[f"/sys/class/thermal/thermal_zone{index}/temp"] = str(45000 + 6500 * index)
    if driver:
        loads = "".join(f" Core{core}: {30 + 10 * core:2}%," for core in range(cores))
        files |= {
            "/dev/dri/renderD129": "",
            "/sys/bus/platform/drivers/RKNPU/fdab0000.npu/drm/renderD129/dev": "226:129",
            "/sys/class/devfreq/fdab0000.npu/cur_freq": "1000000000\n",
            "/sys/kernel/debug/rknpu/version": f"RKNPU driver: v{driver}\n",
            "/sys/kernel/debug/rknpu/load": f"NPU load: {loads if cores > 1 else ' 30%'}\n",
        }
    write_files(root, files)
    return {
        "LD_LIBRARY_PATH": str(root / "usr/lib"),
        "EDGE_AGENT_HOST_ROOT": str(root),
        "RKNN_DOUBLE": str(folder),
    }


def convert(onnx_file, out_dir, style=None, soc="rk3588", pictures=None, toolkit="2.3.2"):
    """Write NAME-SOC.rknn. The `style` is that of an exporter:

    - `float`: float16, as Ultralytics gives by default. The default for a dense head.
    - `int8`: each output quantised over its range on `pictures` (BGR). The default otherwise.
    - `normalised`: int8 with a dense head's boxes scaled to 0-1, as Ultralytics' `quantize=8`.
    - `zoo`: int8 from boxes and class probabilities in pairs, adding the score sums.
    """
    from tests.doubles.chip import graphs

    model = graphs.for_pixels(onnx_file)
    _, channels, height, width = graphs.shape(model.graph.input[0])
    style = style or ("int8" if len(graphs.shape(model.graph.output[0])) == 4 else "float")
    if style in ("normalised", "zoo"):
        outputs = _normalised(model, width, height) if style == "normalised" else _zoo(model)
        del model.graph.output[:]
        model.graph.output.extend(outputs)
    program, shapes = graphs.program(model), [graphs.shape(t) for t in model.graph.output]
    steps = [(0, 1.0)] * len(shapes)
    if style != "float":
        steps = _calibrate(program, pictures, (channels, height, width))
    counts = height, width, channels, style != "float", len(shapes), len(program)
    table = b"".join(
        struct.pack("<5Iif", len(shape), *[*shape, 0, 0, 0][:4], *step)
        for shape, step in zip(shapes, steps, strict=True)
    )
    name = onnx_file.parent.name if onnx_file.stem == "model" else onnx_file.stem
    payload = struct.pack("<16s47sx6I", _family(soc).encode(), name.encode(), *counts)
    payload += table.ljust(28 * MAX_OUTPUTS, b"\0") + program
    notes = json.dumps({"target_platform": [soc], "version": toolkit}).encode()
    file = out_dir / f"{onnx_file.stem}-{soc}.rknn"
    out_dir.mkdir(parents=True, exist_ok=True)
    header = struct.pack("<8s2Q40x", b"RKNN", 6, len(payload))
    file.write_bytes(header + payload + struct.pack("<Q", len(notes)) + notes)
    return file


def leaks():
    """What this process holds in the double, and how often it broke the library's rules."""
    library = ctypes.CDLL("librknnrt.so", os.RTLD_NOLOAD)
    names = ("contexts", "buffers", "jobs", "misuses")
    return {name: ctypes.c_int.in_dll(library, f"double_{name}").value for name in names}


def _family(soc):
    return "rk3568" if soc == "rk3566" else soc


def _normalised(model, width, height):
    from tests.doubles.chip import graphs

    (dense,) = model.graph.output
    divisors = np.ones((graphs.shape(dense)[1], 1), np.float32)
    divisors[:4, 0] = width, height, width, height
    return [graphs.append(model, "Div", dense.name, divisors, graphs.shape(dense))]


def _zoo(model):
    from tests.doubles.chip import graphs

    outputs, heads = [], list(model.graph.output)
    for boxes, scores in zip(heads[0::2], heads[1::2], strict=True):
        flat = [1, 1, *graphs.shape(scores)[2:]]
        total = graphs.append(model, "ReduceSum", scores.name, np.array([1]), flat)
        clipped = graphs.append(model, "Min", total.name, np.ones(1, np.float32), flat)
        outputs += [boxes, scores, clipped]
    return outputs


def _calibrate(program, pictures, shape):
    """Each output's zero point and scale. With no pictures, patches of pure colours serve."""
    import cv2

    if pictures is None:
        pictures = np.random.default_rng(0).integers(0, 2, (3, 8, 8, 3), np.uint8) * 255
    evaluate, (channels, height, width) = compute.load(program), shape
    results = []
    for picture in pictures:
        rgb = cv2.resize(picture, (width, height), interpolation=cv2.INTER_NEAREST)[..., ::-1]
        results.append(evaluate(rgb.transpose(2, 0, 1)[:channels].astype(np.float32).ravel()))
    steps = []
    for values in zip(*results, strict=True):
        low, high = min(0, np.min(values)), max(1, np.max(values))
        scale = float(high - low) / 255
        steps.append((round(-128 - low / scale), scale))
    return steps
