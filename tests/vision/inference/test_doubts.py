"""What is assumed about a model is said wherever it is loaded, until a key settles it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from structlog.testing import capture_logs

from agent.fleet.orders.bundles.packing import Recipe, prepare
from agent.workbench.inspection import inspect_model
from tests.support.models import colour_detector


def colour_classifier(file):
    """It gives a probability for each of red, green and blue, and carries no metadata."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["means"], axes=[1, 2], keepdims=0),
        helper.make_node("Mul", ["means", "gain"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["y"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in [("x", [1, 8, 8, 3]), ("y", [1, 3])]
    ]
    gain = numpy_helper.from_array(np.float32(5), "gain")
    graph = helper.make_graph(nodes, "colours", *ends, [gain])
    opsets = [helper.make_opsetid("", 13)]
    file.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), file)
    file.with_name("labels.txt").write_text("red\ngreen\nblue\n")
    return file.parent


def guesses_of(function, *arguments):
    with capture_logs() as logs:
        function(*arguments)
    return [log["event"] for log in logs if log.get("code") == "model_guessed"]


def test_commands_warn_of_a_scale_until_it_is_stated(tmp_path):
    folder = colour_classifier(tmp_path / "colours/model.onnx")
    (guess,) = guesses_of(inspect_model, folder, "auto")
    assert "scale is from 0 to 1" in guess and "`mean`" in guess
    (tmp_path / "pack").mkdir()
    assert guesses_of(prepare, folder, Recipe(), tmp_path / "pack") == [guess]
    assert guesses_of(prepare, tmp_path / "pack/bundle.tar.gz", Recipe(), tmp_path) == [guess]
    (folder / "metadata.yaml").write_text("pixel_max: 1")
    assert guesses_of(inspect_model, folder, "auto") == []


@pytest.mark.faults
def test_the_status_has_the_guesses_of_the_model_that_serves(daemon):
    colour_classifier(daemon.model)
    (warning,) = daemon.start().status("online")["warnings"]
    assert warning["code"] == "model_guessed" and "`pixel_max`" in warning["message"]
    assert daemon.restart().status("online")["warnings"] == [warning]
    daemon.model.with_name("metadata.yaml").write_text("pixel_max: 1")
    daemon.now("status", lambda status: status["state"] == "online" and not status["warnings"])


@pytest.mark.parametrize(
    ("line", "dtype", "warning"),
    [
        ("anchors: [[1, 2]]", np.float32, "`anchors` has no effect on model.onnx"),
        ("mean: 0.5", np.uint8, "takes plain pixels"),
        ("imgsz: 320", np.float32, "fixed at 64 by 64"),
        ("resize: stretch\npad: 0", np.float32, "`resize` is stretch"),
        ("labels: [a, b, c]", np.float32, "did you mean `names`?"),
        ("preprocessing: {mean: 0.5}", np.float32, "`mean` has no effect under 'preprocessing'"),
        ("iou: 0.5", np.float32, "see `detect` in the settings"),
        ("mean: 0\npad: 0\nimgsz: 64\nscores: probabilities\nticket: 7", np.float32, None),
    ],
)
def test_a_key_with_no_effect_is_warned_of(tmp_path, line, dtype, warning):
    colour_detector(tmp_path / "model.onnx", dtype=dtype)
    (tmp_path / "metadata.yaml").write_text(line)
    with capture_logs() as logs:
        inspect_model(tmp_path, "auto")
    assert [warning in log["event"] for log in logs] == [True] * bool(warning)
