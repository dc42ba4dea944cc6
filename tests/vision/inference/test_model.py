"""A model takes whatever form of input its file declares, or is refused by name."""

import contextlib
import json

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from structlog.testing import capture_logs

from agent.errors import ModelError
from agent.vision.inference.loading import load_best
from agent.vision.inference.preprocess import Preparation, Preparer
from agent.vision.sources.frames import BgrPicture
from backends.contract import Spec
from decoders.results import Thresholds
from tests.support.models import colour_detector, colour_picture

PICTURE = colour_picture(("red", 1, 2), ("blue", 5, 0))
FOUND = [("red", [16, 8, 24, 16]), ("blue", [0, 40, 8, 48])]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "colours/model.onnx"


def found(file, picture=PICTURE):
    with contextlib.closing(load_best(file.parent, "onnxruntime")) as model:
        result = model.lanes[-1].infer(BgrPicture(picture), Thresholds())
        labels = [model.labels[class_id] for class_id in result.class_ids.tolist()]
        return list(zip(labels, result.boxes.tolist(), strict=True))


def change_input(file, shape, operator, constant=None, **attributes):
    """Give the model another input, and a first node that makes the old one from it."""
    model = onnx.load(file)
    inputs = ["new"] + ["constant"] * (constant is not None)
    if constant is not None:
        model.graph.initializer.append(numpy_helper.from_array(constant, "constant"))
    model.graph.node.insert(0, helper.make_node(operator, inputs, ["images"], **attributes))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("new", TensorProto.FLOAT, shape))
    onnx.save(model, file)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_each_number_type(file, dtype):
    assert found(colour_detector(file, dtype=dtype)) == FOUND


def test_channels_last_with_a_dynamic_batch(file):
    change_input(colour_detector(file), ["n", 64, 64, 3], "Transpose", perm=[0, 3, 1, 2])
    assert found(file) == FOUND


def test_one_channel_is_given_grey(file):
    red_only = np.float32([1, 0, 0]).reshape(1, 3, 1, 1)
    change_input(colour_detector(file), [1, 1, 64, 64], "Mul", red_only)
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[8:16, 16:24], picture[:8, :8] = (0, 255, 255), (255, 0, 255)  # bright, and darker
    (file.parent / "metadata.yaml").write_text("pixel_max: 0.9")
    assert found(file, picture)[0] == FOUND[0]


def test_a_dynamic_size_is_the_metadatas(file):
    assert found(colour_detector(file, size=None, imgsz=[64, 64])) == FOUND
    with pytest.raises(ModelError, match=r"no fixed size; add `imgsz: \[height, width\]`"):
        found(colour_detector(file, size=None))
    (file.parent / "metadata.yaml").write_text("imgsz: 64")
    assert found(file) == FOUND


@pytest.mark.parametrize("size", [64, None])
def test_an_output_size_that_is_declared_wrongly_is_not_believed(file, size):
    model = onnx.load(colour_detector(file, size=size, imgsz=[64, 64]))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 8400
    onnx.save(model, file)
    assert found(file) == FOUND


def test_inputs_that_cannot_be_fed_are_refused_by_name(file):
    with pytest.raises(ModelError, match="input images has a fixed batch of 2"):
        found(colour_detector(file, batch=2))
    with pytest.raises(ModelError, match=r"input images is a tensor\(double\)"):
        found(colour_detector(file, dtype=np.float64))
    model = onnx.load(colour_detector(file))
    model.graph.input.append(helper.make_tensor_value_info("thresholds", TensorProto.INT64, [1, 2]))
    onnx.save(model, file)
    with pytest.raises(ModelError, match=r"2 inputs \(images, thresholds\)"):
        found(file)


def test_labels_must_be_as_many_as_the_classes(file):
    colour_detector(file)
    (file.parent / "labels.txt").write_text("a\nb\n")
    with pytest.raises(ModelError, match=r"has 3 classes, but .*labels\.txt names 2"):
        found(file)


def test_no_labels_gives_numbers_and_a_warning(file):
    with capture_logs() as logs:
        assert [label for label, _ in found(colour_detector(file, names=None))] == ["0", "2"]
    assert any("has no labels" in log["event"] for log in logs)


def test_a_mean_in_pixels_needs_pixel_max(file):
    colour_detector(file).with_name("metadata.yaml").write_text("mean: [124, 116, 104]")
    with pytest.raises(ModelError, match="add `pixel_max: 255`"):
        found(file)


@pytest.mark.parametrize("color", ["rgb", "bgr"])
@pytest.mark.parametrize("axes", ["hwc", "chw"])
@pytest.mark.parametrize(
    ("dtype", "scale", "zero"),
    [("float32", 1, 0), ("float16", 1, 0), ("uint8", 1, 0), ("int8", 0.02, -9)],
)
def test_preparing_is_the_plain_arithmetic(dtype, scale, zero, axes, color):
    how = Preparation(color=color, mean=(0.5, 0.4, 0.3), std=(0.25, 0.3, 0.35))
    spec = Spec((32, 48, 3) if axes == "hwc" else (3, 32, 48), dtype, axes, scale, zero)
    padded = np.ones((40, 56, 3) if axes == "hwc" else (3, 40, 56), dtype)
    buffer = padded[tuple(map(slice, spec.shape))]
    prepare = Preparer(spec, buffer, how)
    for (height, width), (top, left) in [((16, 48), (8, 0)), ((32, 21), (0, 13))]:
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        prepare(BgrPicture(pixels))
        expected = np.full((32, 48, 3), 114.0)
        expected[top : top + height, left : left + width] = pixels
        expected = expected[..., ::-1] if color == "rgb" else expected
        if dtype != "uint8":
            expected = (expected / 255 - how.mean) / how.std / scale + zero
        ours = buffer if axes == "hwc" else buffer.transpose(1, 2, 0)
        np.testing.assert_allclose(ours, expected, atol=0.501 if dtype == "int8" else 2e-3)


def test_inspect_says_how_each_fact_is_known(edge_agent, file):
    colour_detector(file).with_name("metadata.yaml").write_text("color: bgr\nmodel_version: 7")
    lines = edge_agent("model", "inspect", file.parent).stdout.splitlines()
    assert {
        "colours, version 7, on onnxruntime",
        "input images 3x64x64 float32 chw",
        "output output0 7x64 float32",
        "head inferred dense",
        "names read from model.onnx 3: red, green, blue",
        "color read from metadata.yaml bgr",
        "resize default letterbox",
    } <= {" ".join(line.split()) for line in lines}
    report = json.loads(edge_agent("model", "inspect", file, "--json").stdout)
    assert report["facts"]["task"] == {"value": "detect", "origin": "read", "file": str(file)}


def test_dump_saves_what_the_runtime_took_and_gave(edge_agent, file, tmp_path):
    import onnxruntime

    cv2.imwrite(str(tmp_path / "two.png"), PICTURE)
    run = edge_agent("predict", colour_detector(file), "two.png", "--dump", "out", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    index = json.loads((tmp_path / "out/cam0-000000-two.json").read_text())
    taken, given = (np.load(tmp_path / "out" / name) for name in index)
    assert [spec["name"] for spec in index.values()] == ["images", "output0"]
    np.testing.assert_allclose(taken, PICTURE[..., ::-1].transpose(2, 0, 1) / 255, atol=1e-6)
    (expected,) = onnxruntime.InferenceSession(file).run(None, {"images": taken[None]})
    np.testing.assert_allclose(given, expected[0], atol=1e-6)
