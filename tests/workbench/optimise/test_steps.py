"""The steps that should lose nothing leave a model's answers as they were."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from agent.vision.inference.preprocess import Preparation
from agent.vision.sources.frames import BgrPicture
from agent.vision.sources.inputs.images import read_picture
from agent.workbench.optimise import graph, head, inputs, quantise
from agent.workbench.optimise.judge import load_for_timing
from agent.workbench.optimise.variant import OF_THE_OLD_HEAD, Variant, metadata_of, preparation_of
from backends.onnxruntime import import_runtime
from decoders.results import Thresholds

SLOWER = ("yolo26n", "yolo11n-seg", "yolo11n-pose", "yolov5n", "yolox-nano")


def with_numbers_for_names(model):
    numbers = {"": "", model.graph.input[0].name: model.graph.input[0].name}

    def number(name):
        return numbers.setdefault(name, str(len(numbers)))

    for node in model.graph.node:
        node.input[:], node.output[:] = map(number, node.input), map(number, node.output)
    for each in (*model.graph.initializer, *model.graph.output):
        each.name = number(each.name)
    return model


@pytest.mark.parametrize(
    "name", ["yolov8n", *(pytest.param(name, marks=pytest.mark.runtimes) for name in SLOWER)]
)
def test_a_cut_and_refitted_detector_finds_the_same(kit, tmp_path, name):
    pixels = read_picture(kit / "coco/images/000000000785.jpg").bgr()
    picture = BgrPicture(pixels[30:390].copy())  # 16:9
    with contextlib.closing(load_for_timing(kit / "models" / name, "onnxruntime")) as original:
        before = original.lanes[0].infer(picture, Thresholds(0.3))
        model = graph.plain(onnx.load(original.file), original.lanes[0].input_spec)
        facts = {key: fact.value for key, fact in original.facts.items()}
        how, metadata = preparation_of(original), metadata_of(original)
    model, keys = head.cut_head(with_numbers_for_names(model), facts)
    model = inputs.take_bytes(inputs.refit(model, [(1080, 1920)], how), how)
    height, width = keys["imgsz"] = list(graph.input_size(model))
    assert 9 / 16 <= height / width < 0.62
    kept = {key: value for key, value in metadata.items() if key not in OF_THE_OLD_HEAD}
    Variant(model, kept | keys).write(tmp_path / "new", "onnxruntime")
    with contextlib.closing(load_for_timing(tmp_path / "new", "onnxruntime")) as changed:
        after = changed.lanes[0].infer(picture, Thresholds(0.3))
    assert after.class_ids[0] == before.class_ids[0]
    assert after.boxes[0] == pytest.approx(before.boxes[0], abs=8)


def three_layers(kernel, stride, pad, size=(16, 24)):
    chance, sizes = np.random.default_rng(0), [(16, 3, kernel, kernel), (4, 16, 1, 1), (2, 4, 1, 1)]
    weights = {f"w{n}": chance.normal(size=size) for n, size in enumerate(sizes)}
    weights["b"] = chance.normal(size=16)
    nodes = [
        helper.make_node("Conv", ["x", "w0", "b"], ["a"], strides=[stride] * 2, pads=[pad] * 4),
        helper.make_node("Conv", ["a", "w1"], ["c"]),
        helper.make_node("Conv", ["c", "w2"], ["y"]),
    ]
    layers = helper.make_graph(
        nodes,
        "layers",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, *size])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(v.astype(np.float32), k) for k, v in weights.items()],
    )
    return helper.make_model(layers, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def run(model, tensor):
    session = import_runtime().InferenceSession(model.SerializeToString())
    return session.run(None, {model.graph.input[0].name: tensor})[0]


def test_weights_lose_a_bit_only_where_sums_could_overflow(tmp_path):
    model = three_layers(3, 1, 1)
    model.graph.node.insert(2, helper.make_node("Relu", ["c"], ["positive"]))
    model.graph.node[3].input[0] = "positive"
    tensor = np.random.default_rng(1).random((1, 3, 16, 24), np.float32)
    quantiser = quantise.Quantiser(model, [tensor], tmp_path)
    constants = quantiser.quantise(quantiser.layers, between=False).graph.initializer
    weights = [numpy_helper.to_array(each) for each in constants if len(each.dims) == 4]
    assert {len(each): abs(each).max() for each in weights} == {16: 64, 4: 64, 2: 127}


def test_an_input_for_the_pictures_size_becomes_a_constant():
    model = three_layers(3, 1, 1)
    size = helper.make_tensor_value_info("orig_target_sizes", TensorProto.INT64, [1, 2])
    model.graph.input.append(size)
    fixed = graph.plain(model, graph.input_spec(model)).graph
    assert [each.name for each in fixed.input] == ["x"]
    assert numpy_helper.to_array(fixed.initializer[-1]).tolist() == [[24, 16]]


def test_bytes_are_scaled_inside_as_they_were_outside():
    model, how = three_layers(3, 1, 1), Preparation(mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    pixels = np.random.default_rng(1).integers(0, 256, (1, 16, 24, 3), np.uint8)
    floats = ((pixels / 255 - how.mean) / how.std).transpose(0, 3, 1, 2).astype(np.float32)
    assert run(inputs.take_bytes(model, how), pixels) == pytest.approx(run(model, floats), abs=1e-3)


@pytest.mark.parametrize(
    ("kernel", "stride", "pad", "grouped"),
    [(3, 2, 1, True), (6, 2, 2, True), (7, 1, 3, True), (4, 4, 0, True), (3, 2, 0, False)],
)
def test_a_first_layer_over_groups_of_pixels_gives_the_same(tmp_path, kernel, stride, pad, grouped):
    model = inputs.take_bytes(three_layers(kernel, stride, pad), Preparation())
    dim = np.random.default_rng(1).integers(0, 128, (1, 16, 24, 3), np.uint8)
    quantiser = quantise.Quantiser(model, [dim], tmp_path)
    changed = quantiser.quantise(quantiser.layers, between=True)
    assert (graph.readers(changed)[inputs.PIXELS][0].op_type == "Reshape") == grouped
    right = run(model, dim)
    assert np.abs(run(changed, dim) - right).max() < 0.03 * np.ptp(right)
