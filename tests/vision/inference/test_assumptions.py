"""A model with an unsettled fact runs at a desk, and on no device that does not yet hold it."""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from structlog.testing import capture_logs

from agent.cli.inspect import inspect
from agent.errors import UnsettledError
from agent.fleet.orders.bundles.packing import Recipe, prepare
from agent.models.store import Store, combined_digest
from agent.vision.inference.loading import load_best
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


def test_commands_say_what_they_assume_until_it_is_stated(tmp_path):
    folder = colour_classifier(tmp_path / "colours/model.onnx")
    with capture_logs() as logs:
        load_best(folder, "auto").close()
    assert ["scale is from 0 to 1 (`pixel_max: 1" in log["event"] for log in logs] == [True]
    (folder / "metadata.yaml").write_text("pixel_max: 1")
    assert inspect_model(folder, "auto")["guesses"] == []


def test_packing_refuses_it_with_lines_that_settle_it(tmp_path):
    folder = colour_classifier(tmp_path / "colours/model.onnx")
    (scratch := tmp_path / "pack").mkdir()
    prepare(folder, Recipe(check=False), scratch)
    for model in folder, scratch / "bundle.tar.gz":
        with pytest.raises(UnsettledError, match="paste these lines") as refusal:
            prepare(model, Recipe(), Path(tempfile.mkdtemp(dir=tmp_path)))
    (folder / "metadata.yaml").write_text(str(refusal.value).split("metadata.yaml:")[1])
    prepare(folder, Recipe(), tmp_path)


def test_a_classifier_is_settled_only_by_pictures_in_named_folders(tmp_path):
    folder = colour_classifier(tmp_path / "colours/model.onnx")
    (metadata := folder / "metadata.yaml").write_text("# mine\nname: colours")
    picture = np.full((8, 8, 3), (0, 0, 255), np.uint8)
    for name in "unsorted", "red":
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "1.png"), picture)
    with pytest.raises(UnsettledError, match="folders named for their classes"):
        inspect(str(folder), [tmp_path / "unsorted"], write=True)
    assert metadata.read_text() == "# mine\nname: colours"
    inspect(str(folder), [tmp_path / "red"], write=True)
    assert metadata.read_text().startswith("# mine\nname: colours\npixel_max: 1")
    assert inspect_model(folder, "auto")["guesses"] == []


@pytest.mark.faults
def test_the_daemon_refuses_it_unless_it_held_it_before_0_3(daemon):
    metadata = colour_classifier(daemon.model) / "metadata.yaml"
    daemon.start().problem("no_model")
    assert "paste these lines into metadata.yaml" in json.dumps(daemon.messages("status"))
    daemon.stop()

    files = {file.name: file for file in daemon.model.parent.iterdir()}
    key = combined_digest(Store(daemon.state_dir).copy(files))
    held = {"key": key, "contents": key, "name": "colours", "source": daemon.settings["model"]}
    (daemon.state_dir / "models.json").write_text(json.dumps({"format": 1, "active": held}))
    for start in daemon.start, daemon.restart:
        (warning,) = start().status("online")["warnings"]
        assert warning["code"] == "model_guessed" and "`pixel_max" in warning["message"]

    metadata.write_text("name: changed")
    daemon.problem("model_rejected")
    metadata.write_text("pixel_max: 1")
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
