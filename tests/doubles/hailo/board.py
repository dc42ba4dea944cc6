"""A fake Raspberry Pi with a Hailo chip, and a fake compiler for it.

Write `crash`, `hang`, `fail` or `refuse` into `folder/fault` at any time. The first three strike
at the next job; `refuse` makes the chip look claimed by another process. `crash:NAME` and the like
strike only the model made from NAME.onnx (or from NAME/model.onnx), and `busy` makes the running
job last. A model takes 1 of the board's `free_mb`, unless `edit` gives it other `megabytes`.
"""

import ast
import contextlib
import hashlib
import io
import json
import runpy
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import yaml

from backends.onnx_file import read_metadata

SITE = Path(__file__).with_name("site")
network = SimpleNamespace(**runpy.run_path(str(SITE / "hailo_platform" / "_network.py")))


def install(folder, chip="hailo8l", version=None, **quirks):
    """Build the board, and return the environment that shows it to a process.

    `quirks` override the keys of `board` below. A `driver` of None is one that is not loaded.
    """
    newer = chip == "hailo10h"
    version = version or ("5.2.0" if newer else "4.23.0")
    board = {
        "chip": chip,
        "version": version,
        "driver": version,
        "node": "hailo0",
        "queue": 8,
        "free_mb": 512,
        "import_error": None,
        "configure_status": 0,
        "needs_numpy_1": False,
        "requires": None,  # a line of the package's metadata
        **quirks,
    }
    device = "root/sys/bus/pci/devices/0001:01:00.0"
    files = {
        "board.json": json.dumps(board),
        f"{device}/vendor": "0x1e60\n",
        f"{device}/device": "0x45c4\n" if newer else "0x2864\n",
    }
    if board["requires"]:
        files[f"site/hailort-{version}.dist-info/METADATA"] = (
            f"Name: hailort\nVersion: {version}\nRequires-Dist: {board['requires']}\n"
        )
    if board["driver"]:
        module = "hailo1x_pci" if newer else "hailo_pci"
        files[f"root/sys/module/{module}/version"] = board["driver"] + "\n"
        files[f"root/dev/{board['node']}"] = ""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return {
        "PYTHONPATH": f"{SITE}:{folder}/site" if board["requires"] else str(SITE),
        "EDGE_AGENT_HOST_ROOT": str(folder / "root"),
        "HAILO_DOUBLE": str(folder),
    }


def convert(onnx_file, out_dir, arch="hailo8l", zoo=False, nms=None, pictures=(), replay_ms=None):
    """Compile a twin or a plain ONNX model to `out_dir/NAME_hailo_model/NAME.hef`.

    zoo: write `out_dir/NAME.hef` alone, with the coarsest outputs first, as the Model Zoo does.
    nms: attach HailoRT's NMS. By default, detectors that need one get it.
    pictures: files to calibrate on. Without them, outputs get 16 bits and room to spare.
    replay_ms: record the outputs for `pictures`, and replay them in turn, each job taking this
        long. Such a file ignores its input and the run-time thresholds, and needs no ONNX Runtime.
    """
    metadata = exported_metadata(onnx_file)
    name = onnx_file.parent.name if onnx_file.stem == "model" else onnx_file.stem
    payload = onnx_file.read_bytes()
    session = network.open_session(payload)
    dims = session.get_inputs()[0].shape
    size = [side if isinstance(side, int) else 64 for side in dims[2 if dims[1] == 3 else 1 :][:2]]
    frames = [_letterbox(file, *size) for file in pictures] or [_test_card(*size)]
    samples = [network.infer(session, frame) for frame in frames]
    if nms is None:
        dense = len(samples[0]) == 1 and samples[0][0].ndim == 2
        nms = metadata.get("task") == "detect" and not metadata.get("end2end")
        nms = nms and (dense or samples[0][0].shape[-1] == 64)
    description = {
        "arch": arch,
        "replay_ms": None,
        "inputs": [_stream(f"{name}/input_layer1", [*size, 3], "uint8", "NHWC", 1.0)],
        **(_with_nms if nms else _raw)(name, samples, size, metadata, bool(pictures), zoo),
    }
    if replay_ms is not None:
        compiled, recording = network.Network(description, payload), io.BytesIO()
        np.savez(recording, *(array for frame in frames for array in compiled.run(frame, {})))
        description["replay_ms"], payload = replay_ms, recording.getvalue()
    folder = out_dir if zoo else out_dir / f"{name}_hailo_model"
    folder.mkdir(parents=True, exist_ok=True)
    if not zoo:
        metadata |= {"hailo_arch": arch, "nms": bool(nms), "semantic_baked": False}
        (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return _write(folder / f"{name}.hef", description, payload)


def edit(hef, change):
    """Let `change` alter the description in a fake HEF, to make the odd files of the world."""
    data = hef.read_bytes()
    (size,) = struct.unpack_from(">I", data, 8)
    description = json.loads(data[44 : 44 + size])
    change(description)
    return _write(hef, description, data[44 + size :])


def leaks():
    """The handles that are live in this process."""
    chip = sys.modules.get("hailo_platform._chip")
    return {kind: len(handles) for kind, handles in chip.live.items()} if chip else {}


def deadlocks():
    """The calls that this process made on a 10H while a frame was in flight."""
    chip = sys.modules.get("hailo_platform._chip")
    return chip.deadlocks if chip else []


def usage(folder):
    """What replayed jobs have made of the chip, from the first start to the last end."""
    jobs, busy, span = struct.unpack("qdd", (folder / "usage").read_bytes())
    return {"jobs": jobs, "busy_s": busy, "span_s": span, "busy_share": busy / span}


def _write(file, description, payload):
    text = json.dumps(description).encode()
    checksum = hashlib.sha256(text + payload).digest()[:8]
    header = struct.pack(">4sII8sQ16x", b"\x01HEF", 2, len(text), checksum, len(payload))
    file.write_bytes(header + text + payload)
    return file


def _stream(name, shape, type, order, scale=0.0, zero=0.0):
    return dict(name=name, shape=shape, type=type, order=order, scale=scale, zero=zero)  # noqa: C408


def _with_nms(name, samples, size, metadata, calibrated, zoo):
    classes = network.candidates(samples[0], size)[1].shape[1]
    output = _stream(f"{name}/nms_postprocess", [classes * 501], "float32", "HAILO_NMS_BY_CLASS")
    nms = {"classes": classes, "per_class": 100, "score": 0.2 if zoo else 0.25, "iou": 0.7}
    return {"nms": nms, "outputs": [output]}


def _raw(name, samples, size, metadata, calibrated, zoo):
    outputs = []
    for index, arrays in enumerate(zip(*samples, strict=True)):
        shape = list(arrays[0].shape)
        keypoints = metadata.get("task") == "pose" and index % 3 == 2
        wide = not calibrated or keypoints or metadata.get("end2end") or "cal_a" in metadata
        dtype = "uint16" if wide else "uint8"
        low, high = min(0.0, float(np.min(arrays))), float(np.max(arrays))
        if low == 0 and high <= 1:  # a sigmoid or a softmax
            high = 1.0
        elif not calibrated:
            high = 8 * max(-low, high)
            low = -high
        scale = (max(high, 0) - low) / np.iinfo(dtype).max
        # A matrix mixes boxes with scores, and so is quantised by channel.
        quantisation = () if len(shape) == 2 else (scale, float(round(-low / scale)))
        order = {1: "NC", 2: "NHW", 3: "FCR"}[len(shape)]
        stream = _stream(f"{name}/conv{97 + index}", shape, dtype, order, *quantisation)
        outputs.append({**stream, "source": index})
    if zoo:
        outputs.sort(key=lambda output: output["shape"][0])
    return {"nms": None, "outputs": outputs}


def exported_metadata(onnx_file):
    sidecar = onnx_file.with_name("metadata.yaml")
    metadata = read_metadata(onnx_file)
    for key, text in metadata.items():
        with contextlib.suppress(ValueError, SyntaxError):
            metadata[key] = ast.literal_eval(text)
    return metadata | (yaml.safe_load(sidecar.read_text()) if sidecar.exists() else {})


def _letterbox(file, height, width):
    import cv2

    picture = cv2.imread(str(file))[..., ::-1]
    gain = min(height / picture.shape[0], width / picture.shape[1])
    rows, columns = (round(side * gain) for side in picture.shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    frame = np.full((height, width, 3), 114, np.uint8)
    frame[top : top + rows, left : left + columns] = cv2.resize(picture, (columns, rows))
    return frame


def _test_card(height, width):
    blocks = np.random.default_rng(0).choice(np.uint8([0, 114, 255]), (height, width, 3))
    return np.ascontiguousarray(blocks.repeat(8, 0).repeat(8, 1)[:height, :width])
