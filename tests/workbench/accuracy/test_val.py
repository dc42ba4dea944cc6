"""`val` gives COCO's mAP, and `--against` fails a model that lost something and names it."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest
import typer
from onnx import numpy_helper
from typer.testing import CliRunner

from agent.cli.val import val
from agent.demo import DETECTOR
from agent.demo.scene import Scene
from agent.errors import AgentError
from agent.workbench.accuracy.losses import find_losses
from agent.workbench.accuracy.reading import read_dataset
from agent.workbench.accuracy.scoring import Score, Scores
from backends import opencv
from tests.support.models import COLOURS, colour_detector, colour_picture

PICTURES = 10


@pytest.fixture
def data(tmp_path):
    """Each picture holds one cell of each colour."""
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for number in range(PICTURES):
        cells = [(colour, number % 8, 2 * index) for index, colour in enumerate(COLOURS)]
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), colour_picture(*cells))
        lines = [
            f"{COLOURS.index(colour)} {(column + 0.5) / 8} {(row + 0.5) / 8} 0.125 0.125\n"
            for colour, row, column in cells
        ]
        (tmp_path / f"labels/{number}.txt").write_text("".join(lines))
    (tmp_path / "data.yaml").write_text("val: images\nnames: [red, green, blue]")
    return tmp_path / "data.yaml"


@pytest.fixture
def good(tmp_path):
    return colour_detector(tmp_path / "good/good.onnx")


@pytest.fixture
def blind_to_blue(tmp_path):
    model = onnx.load(file := colour_detector(tmp_path / "blind/blind.onnx"))
    (bias,) = (tensor for tensor in model.graph.initializer if tensor.name == "bias")
    bias.CopyFrom(numpy_helper.from_array(np.array([-6, -6, -60], np.float32), "bias"))
    onnx.save(model, file)
    return file


def run(*arguments):
    app = typer.Typer()
    app.command()(val)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def scores(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


@pytest.mark.slow
def test_the_kits_detector_scores_what_pycocotools_gives_it(kit, edge_agent):
    done = edge_agent("val", kit / "models/yolov8n", kit / "coco/data.yaml", "--json")
    report = json.loads(done.stdout)
    assert (report["map50_95"], report["map50"]) == pytest.approx((0.423, 0.565), abs=0.01)
    assert report["pictures"] == 64
    sizes = report["sizes"]
    assert sizes["small"]["map50_95"] < sizes["medium"]["map50_95"] < sizes["large"]["map50_95"]


def test_a_sources_crop_and_tiles_apply(good, data, tmp_path):
    for file in (tmp_path / "images").iterdir():
        cv2.imwrite(str(file), colour_picture(("red", 1, 1), ("red", 25, 25), size=224))
        rows = (f"0 {at / 28} {at / 28} {1 / 28} {1 / 28}\n" for at in (1.5, 25.5))
        (tmp_path / f"labels/{file.stem}.txt").write_text("".join(rows))
    tiled, cropped = {"url": "x", "tiles": "auto"}, {"url": "x", "crop": [0, 0, 2 / 7, 2 / 7]}
    (tmp_path / "s.yaml").write_text(json.dumps({"sources": {"a": tiled, "b": cropped}}))
    config = "--config", tmp_path / "s.yaml"
    reports = [scores(good, data, *more) for more in ((), config, (*config, "--source", "b"))]
    assert [(each["map50"], each["objects"]) for each in reports] == [(0, 20), (1, 20), (1, 10)]


def test_scores_are_given_by_class_and_size(blind_to_blue, data):
    report = scores(blind_to_blue, data)
    assert report["map50_95"] == report["map50"] == pytest.approx(2 / 3, abs=0.001)
    assert {name: each["map50"] for name, each in report["classes"].items()} == {
        "red": 1,
        "green": 1,
        "blue": 0,
    }
    assert list(report["sizes"]) == ["small"]


def test_a_picture_with_no_label_file_is_background(good, data):
    (data.parent / "labels/0.txt").unlink()
    report = scores(good, data)
    assert (report["pictures"], report["objects"]) == (PICTURES, 27)
    assert report["map50"] == pytest.approx(0.9)  # what it finds there counts against it


def test_an_unreadable_picture_is_left_out_and_counted(good, data):
    (data.parent / "images/0.png").write_text("not a picture")
    report = scores(good, data)
    assert (report["pictures"], report["skipped"], report["map50"]) == (PICTURES - 1, 1, 1)


def test_coco_json_has_its_own_ids_and_crowds(good, data):
    document = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in (0, 1)],
        "categories": [{"id": 40, "name": "red"}],
        "annotations": [
            {"image_id": 0, "category_id": 40, "bbox": [0, 0, 64, 64], "iscrowd": 1},
            {"image_id": 1, "category_id": 40, "bbox": [0, 8, 8, 11]},  # an IoU of 0.73
        ],
    }
    (file := data.with_name("set.json")).write_text(json.dumps(document))
    report = scores(good, file)
    assert (report["objects"], report["map50"], report["map50_95"]) == (1, 1, 0.5)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_loss_fails_and_is_named(good, blind_to_blue, data, labelled):
    if not labelled:
        shutil.rmtree(data.parent / "labels")
        data = data.parent / "images"
    failed = run(blind_to_blue, data, "--against", good)
    assert failed.exit_code == 1
    assert "Lost: class blue, 1.000 to 0.000 (10 objects)" in failed.stdout
    assert "Lost: small objects" in failed.stdout
    assert "class red" not in failed.stdout
    assert run(blind_to_blue, data, "--against", good, "--tolerance", 1).exit_code == 0


def test_a_gain_passes(good, blind_to_blue, data):
    report = scores(good, data, "--against", blind_to_blue, "--against-backend", "opencv")
    assert (report["passed"], report["losses"]) == (True, [])
    assert report["against"]["model"]["backend"] == "opencv"


def test_backend_options_reach_the_model_and_not_the_reference(good, data, monkeypatch):
    seen, real = [], opencv.open
    monkeypatch.setattr(opencv, "open", lambda *a: seen.append(a[1].settings) or real(*a))
    (config := data.with_name("settings.yaml")).write_text(
        "{backend: opencv, backend_options: {opencv: {threads: 1}}}"
    )
    run(good, data, "--config", config, "--against", good, "--against-backend", "opencv")
    assert seen == [{"threads": 1}, {}]


def test_a_misspelt_backend_is_a_plain_error(good, data):
    for flag in ("--backend", "--against-backend"):
        with pytest.raises(AgentError, match="did you mean `opencv`"):
            run(good, data, "--against", good, flag, "opncv")


@pytest.mark.parametrize(
    ("objects", "after", "fails"), [(10, 0.1, [True]), (10, 0.4, [False]), (9, 0, [])]
)
def test_one_class_of_many_fails_only_if_it_collapses(objects, after, fails):
    def with_cats(score):
        return Scores(Score(0.5, 0.7, 1000), {}, {"cat": Score(score, 0.7, objects)})

    assert [loss.fails for loss in find_losses(with_cats(after), with_cats(0.5), 0.02)] == fails


def test_names_cannot_steer_the_terminal(good, data):
    data.write_text('val: images\nnames: [red, green, "\\e[2J[bold]"]')
    assert "?[2J[bold]" in run(good, data).stdout


def test_what_cannot_be_scored_says_why(good, data):
    data.write_text("val: images\nnames: [cat, dog, bird, fish]")
    with pytest.raises(AgentError, match="the same class names"):
        run(good, data)
    shutil.rmtree(data.parent / "labels")
    with pytest.raises(AgentError, match="--against"):
        run(good, data)


def test_with_no_labels_a_model_differs_and_the_differences_are_drawn(good, blind_to_blue, data):
    shutil.rmtree(data.parent / "labels")
    cv2.imwrite(str(data.parent / "images/same.png"), colour_picture(("red", 1, 1)))
    saved = data.parent / "saved"
    done = run(blind_to_blue, data.parent / "images", "--against", good, "--save", saved)
    assert "It differs from" in done.stdout
    assert "FAILED" not in done.stdout
    assert {file.stem[3:] for file in saved.iterdir()} == set(map(str, range(PICTURES)))


def test_only_the_classes_in_the_settings_count(blind_to_blue, data):
    (config := data.with_name("settings.yaml")).write_text("detect: {classes: [red, green]}")
    report = scores(blind_to_blue, data, "--config", config)
    assert (report["map50"], list(report["classes"])) == (1, ["red", "green"])


def test_a_video_gives_frames_from_all_along_it(tmp_path):
    Scene().write_video(video := tmp_path / "street.mp4", seconds=2)
    frames = read_dataset(video, "val", None, 4, tmp_path).pictures
    assert [float(file.stem[:-1]) for file in frames] == [0, 0.5, 1, 1.5]
    report = scores(DETECTOR, video, "--against", DETECTOR, "--limit", 4)
    assert (report["pictures"], report["passed"]) == (4, True)
