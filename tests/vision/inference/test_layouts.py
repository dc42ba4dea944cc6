"""Real graphs with an NMS or a second input are right once a picture has settled them."""

import contextlib
import itertools

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from agent.cli.inspect import inspect
from agent.vision.inference.loading import load_best
from agent.vision.sources.frames import BgrPicture
from agent.workbench.inspection import inspect_model
from backends import size_inputs
from backends.contract import BackendError, Spec
from decoders.results import Thresholds
from tests.support.models import colour_detector, colour_picture

CELLS = [("red", 1, 2), ("blue", 5, 0), ("green", 6, 6)]
FOUND = [("red", [16, 8, 24, 16]), ("blue", [0, 40, 8, 48]), ("green", [48, 48, 56, 56])]


class Graph:
    """The colour detector, with more nodes after its table and no metadata but its labels."""

    def __init__(self, file, source=None):
        self.file, self.model = file, onnx.load(source or colour_detector(file, task=None))
        self.names = (f"t{n}" for n in itertools.count())
        rows = self.node("Transpose", "output0", perm=[0, 2, 1])
        to_corners = np.float32([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
        self.corners = self.node("MatMul", self.node("Gather", rows, range(4), axis=2), to_corners)

    def node(self, kind, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        made = helper.make_node(kind, names, [next(self.names)], **attributes)
        self.model.graph.node.append(made)
        return made.output[0]

    def constant(self, value):
        tensor = numpy_helper.from_array(np.array(value), next(self.names))
        self.model.graph.initializer.append(tensor)
        return tensor.name

    def nms(self, scores="scores", least=0.9):
        """The columns, with a row for each object."""
        limits = [100], np.float32([0.5]), np.float32([least])
        kept = self.node("NonMaxSuppression", self.corners, scores, *limits)
        reals = self.node("Cast", kept, to=TensorProto.FLOAT)
        return {
            "batch": self.node("Gather", reals, [0], axis=1),
            "class": self.node("Gather", reals, [1], axis=1),
            "box": self.node("GatherND", self.corners, self.node("Gather", kept, [0, 2], axis=1)),
            "score": self.node("Unsqueeze", self.node("GatherND", scores, kept), [1]),
        }

    def save(self, *outputs):
        del self.model.graph.output[:]
        self.model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        onnx.save(self.model, self.file)

    def check(self, *outputs, counts=(0, 1, 3, 0, 2)):
        self.save(*outputs)
        picture = self.file.with_name("cells.png")
        cv2.imwrite(str(picture), colour_picture(*CELLS))
        inspect(str(self.file), [picture], write=True, backend="onnxruntime")
        with contextlib.closing(load_best(self.file, "onnxruntime")) as model:
            model.require_settled()
            for count in counts:
                picture = BgrPicture(colour_picture(*CELLS[:count]))
                result = model.lanes[0].infer(picture, Thresholds())
                labels = [model.labels[class_id] for class_id in result.class_ids.tolist()]
                found = zip(labels, result.boxes.tolist(), strict=True)
                assert sorted(found) == sorted(FOUND[:count])


@pytest.fixture
def graph(tmp_path):
    return Graph(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "order",
    ["box score class", "class score box", "box class score", "batch box class score"],
)
def test_one_table_of_a_varying_length_in_any_order(graph, order):
    columns = graph.nms()
    graph.check(graph.node("Concat", *map(columns.get, order.split()), axis=1))


def test_the_flood_of_boxes_from_a_wrong_scale_does_not_win(kit, tmp_path):
    graph = Graph(tmp_path / "model.onnx", kit / "models/yolov8n/yolov8n.onnx")
    del graph.model.metadata_props[:]
    columns = graph.nms(graph.node("Gather", "output0", range(4, 84), axis=1), 0.25)
    graph.save(graph.node("Concat", *map(columns.get, ["batch", "box", "class", "score"]), axis=1))
    report = inspect_model(str(graph.file), "auto", [kit / "coco/images/000000000139.jpg"])
    best = {line for question in report["questions"] for line in question["readings"][0]["lines"]}
    assert best >= {"box_format: xyxy", "pixel_max: 1.0", "mean: [0.0]"}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("form", ["three outputs", "mmdeploy"])
def test_separate_outputs_of_a_varying_length(graph, form, batched):
    columns = graph.nms()
    scores, classes = (graph.node("Squeeze", columns[name], [1]) for name in ("score", "class"))
    outputs = [classes, scores, columns["box"]]
    if form == "mmdeploy":
        table = graph.node("Concat", columns["box"], columns["score"], axis=1)
        outputs = [table, graph.node("Cast", classes, to=TensorProto.INT64)]
    graph.check(*(graph.node("Unsqueeze", each, [0]) if batched else each for each in outputs))


@pytest.mark.parametrize(
    ("name", "kind", "unit"),
    [("orig_target_sizes", TensorProto.INT64, 64), ("scale_factor", TensorProto.FLOAT, 1)],
)
def test_a_second_input_is_told_the_size_of_the_first(graph, name, kind, unit):
    graph.model.graph.input.insert(0, helper.make_tensor_value_info(name, kind, ["n", 2]))
    sizes = graph.node("Cast", graph.node("Concat", name, name, axis=1), to=TensorProto.FLOAT)
    boxes = graph.node("Mul", graph.node("Div", graph.corners, np.float32(unit)), sizes)
    graph.check(boxes, "scores")


def test_a_repeated_table_and_the_map_that_it_was_made_from(graph):
    graph.check("output0", graph.node("Identity", "output0"), "logits", counts=[3])


def test_the_order_of_unequal_sides_is_not_guessed():
    picture = Spec((3, 48, 64), "float32", "chw", name="images")
    assert size_inputs.values({"orig_target_sizes": int}, picture).popitem()[1][0, 0] == 64
    with pytest.raises(BackendError, match="which side comes first"):
        size_inputs.values({"image_size": int}, picture)
