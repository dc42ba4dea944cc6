"""A fake Jetson, and engine files for it.

Write `crash`, `hang`, `fail` or `refuse` into `folder/fault` at any time. The first three strike
at the next job, and `fail` stops builds too; `refuse` hides the GPU from a process with no model.
A build does not end while the file says `slow-build`.
"""

import json
import os
import struct
import sys
from pathlib import Path

from tests.doubles.hailo.board import exported_metadata

SITE = Path(__file__).with_name("site")
# By TensorRT's major version: the L4T release, and the modules that cuda-python has.
RELEASES = {
    "8": ("35", ["cudart"]),
    "10": ("36", ["cudart", "bindings/runtime"]),
    "11": ("39", ["bindings/runtime"]),
}


def install(folder, version="10.3.0", **quirks):
    """Build the board, and return the environment that shows it to a process.

    `quirks` override the keys of `board` below. `driver` may be "missing" or "old".
    """
    l4t, cuda_modules = RELEASES[version.split(".")[0]]
    board = {
        "version": version,
        "gpu": "Orin",
        "driver": "fine",
        "cuda_modules": cuda_modules,
        "import_error": None,
        "dla_cores": 2,
        "memory": 1 << 30,  # bytes
        "engines": 8,  # that fit at once
        **quirks,
    }
    gpu = "root/sys/class/devfreq/17000000.gpu"
    files = {
        "board.json": json.dumps(board),
        "root/proc/device-tree/compatible": "nvidia,p3768-0000+p3767-0000\0nvidia,tegra234\0",
        "root/sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin NX\0",
        "root/etc/nv_tegra_release": f"# R{l4t} (release), REVISION: 4.3, GCID: 38968081\n",
        "root/dev/nvmap": "",
        "root/sys/class/devfreq/15340000.vic/device/of_node/name": "vic\0",
        f"{gpu}/device/of_node/name": "gpu\0",
        f"{gpu}/device/load": "425\n",
        f"{gpu}/cur_freq": "918000000\n",
        "root/sys/class/thermal/thermal_zone1/type": "GPU-therm\n",
        "root/sys/class/thermal/thermal_zone1/temp": "51250\n",
        "site/cuda/__init__.py": "",
        **{f"site/cuda/{name}.py": "from _gpu import *\n" for name in board["cuda_modules"]},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {
        "PYTHONPATH": os.pathsep.join([str(SITE), str(folder / "site")]),
        "EDGE_AGENT_HOST_ROOT": str(folder / "root"),
        "TENSORRT_DOUBLE": str(folder),
    }


def convert(onnx_file, out_dir, header=True, **traits):
    """Write `out_dir/NAME.engine`, with Ultralytics' header or as `trtexec` would.

    `traits` override the keys of `plan` below. A `version` or `gpu` of None suits any board.
    """
    plan = {
        "version": None,
        "gpu": None,
        "dla": None,
        "profile": {"images": [[1, 3, 32, 32], [1, 3, 64, 64], [4, 3, 640, 640]]},  # if dynamic
        "layout": "LINEAR",
        "data_dependent": False,
        **traits,
    }
    text, model = json.dumps(plan).encode(), onnx_file.read_bytes()
    content = b"ftrt" + struct.pack("<II", len(text), len(model)) + text + model
    if header:
        metadata = exported_metadata(onnx_file)
        if plan["dla"] is not None:
            metadata["dla"] = str(plan["dla"])
        text = json.dumps(metadata).encode()
        content = struct.pack("<i", len(text)) + text + content
    out_dir.mkdir(parents=True, exist_ok=True)
    file = out_dir / f"{onnx_file.stem}.engine"
    file.write_bytes(content)
    return file


def leaks():
    """The handles that are live in this process, and the objects freed in the wrong order."""
    gpu, tensorrt = sys.modules.get("_gpu"), sys.modules.get("tensorrt")
    if not (gpu and tensorrt):
        return {}
    memory = {"device": gpu.device_memory, "pinned": gpu.pinned_memory, "streams": gpu.streams}
    handles = {**gpu.live, **memory, "misuse": tensorrt.misuse}
    return {kind: len(held) for kind, held in handles.items()}


def builds(folder):
    """How each engine was built on this board."""
    record = folder / "builds"
    return [json.loads(line) for line in record.read_text().splitlines()] if record.exists() else []
