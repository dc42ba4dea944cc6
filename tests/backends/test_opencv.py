"""OpenCV runs ONNX files with no ONNX Runtime, and gives the same answers."""

import contextlib
import json
import random

import cv2
import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

from backends import onnxruntime, opencv
from backends.contract import BackendError, Options
from backends.onnx_inputs import Input, read_inputs
from tests.support.models import colour_detector, colour_picture


def test_it_takes_over_where_onnx_runtime_is_not_installed(tmp_path, edge_agent):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    cv2.imwrite(str(tmp_path / "blue.png"), colour_picture(("blue", 1, 2)))
    model = colour_detector(tmp_path / "net.onnx")
    run = edge_agent("predict", model, tmp_path / "blue.png", env={"PYTHONPATH": str(tmp_path)})
    result = json.loads(run.stdout)
    assert result["model"]["backend"] == "opencv"
    assert [(d["label"], d["box"]) for d in result["detections"]] == [("blue", [16, 8, 24, 16])]


@pytest.mark.parametrize("model", ["yolo11n-cls", "yolo-fastest", "yolox-nano"])
def test_it_agrees_with_onnx_runtime(kit, model):
    (file,) = (kit / "models" / model).glob("*.onnx")
    answers = []
    for backend in (opencv, onnxruntime):
        with contextlib.closing(backend.open(file, Options())) as session:
            slot = session.slots[0]
            slot.input[:] = np.random.default_rng(0).random(slot.input.shape)
            answers.append(sorted((array.copy() for array in slot.run()), key=np.size))
    for ours, theirs in zip(*answers, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_a_dynamic_input_takes_its_size_from_the_metadata(tmp_path):
    file = colour_detector(tmp_path / "net.onnx", size=None, imgsz=[64, 64])
    assert read_inputs(file) == [Input("images", [1, 3, 0, 0], "float32")]
    assert opencv.open(file, Options()).input.shape == (3, 64, 64)


def test_weights_that_old_exporters_list_as_inputs_are_not_inputs(tmp_path):
    file = colour_detector(tmp_path / "net.onnx", dtype=np.uint8)
    model = onnx.load(file)
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("bias", 1, [3]))
    onnx.save(model, file)
    assert read_inputs(file) == [Input("images", [1, 3, 64, 64], "uint8")]


def test_an_operator_that_opencv_lacks_is_an_error_of_the_contract(tmp_path):
    file = colour_detector(tmp_path / "net.onnx")
    model = onnx.load(file)
    model.graph.node[4].op_type = "Unheard"
    onnx.save(model, file)
    with pytest.raises(BackendError, match="OpenCV cannot load it"):
        opencv.open(file, Options())


def test_a_damaged_file_gives_its_own_inputs_or_an_error_of_the_contract(tmp_path):
    """ONNX's parser is the judge. OpenCV is not tried, as it can crash on a damaged graph."""
    file = colour_detector(tmp_path / "net.onnx", size=8)
    content, chance, compared = file.read_bytes(), random.Random(0), 0
    for _ in range(500):
        damaged = bytearray(content)
        for _ in range(3):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        file.write_bytes(damaged)
        try:
            ours, graph = read_inputs(file), onnx.load(file).graph
        except (BackendError, DecodeError):
            continue
        if [each.name for each in graph.input] == ["images"]:
            sides = graph.input[0].type.tensor_type.shape.dim
            assert [(each.name, len(each.dims)) for each in ours] == [("images", len(sides))]
            assert all(s.dim_value in (0, n) for s, n in zip(sides, ours[0].dims, strict=True))
            compared += 1
    assert 50 < compared < 500
