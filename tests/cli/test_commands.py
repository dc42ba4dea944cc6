"""`predict`, `bench` and `demo`, as a user runs them."""

import json
import threading

import av
import cv2
import pytest
import yaml

from agent.cli.app import COMMANDS
from agent.config.sources import Source
from agent.vision.inference.loading import load_best
from agent.workbench.offline import outcomes
from backends.contract import BackendError
from tests.support.models import colour_detector, colour_picture
from tests.support.walks import walking


@pytest.fixture
def model(tmp_path):
    return colour_detector(tmp_path / "colours.onnx")


def test_help_lists_every_command(edge_agent):
    assert set(COMMANDS) <= set(edge_agent("--help").stdout.split())


def test_predict_goes_past_a_bad_source_and_overwrites_no_input(edge_agent, model, tmp_path):
    picture = tmp_path / "a.jpg"
    cv2.imwrite(str(picture), cv2.resize(colour_picture(("blue", 2, 1)), (640, 640)))
    original, video = picture.read_bytes(), walking(tmp_path)["url"]
    run = edge_agent("predict", model, picture, tmp_path / "gone.mp4", video, "--save", tmp_path)
    first, *frames = map(json.loads, run.stdout.splitlines())
    assert (run.returncode, run.stderr.count("\n")) == (1, 1) and "gone.mp4" in run.stderr
    assert first["frame"] == {"index": 0, "width": 640, "height": 640, "file": str(picture)}
    assert first["detections"][0]["box"] == [80, 160, 160, 240]
    assert [frame["frame"]["index"] for frame in frames] == list(range(16))
    assert picture.read_bytes() == original != (tmp_path / "a-2.jpg").read_bytes()
    with av.open(tmp_path / "walk-2.mp4") as drawn:
        assert sum(1 for _ in drawn.decode()) == 16


def test_predict_saves_over_no_other_folders_input(edge_agent, model, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "x.jpg"), colour_picture())
    original = (tmp_path / "b/x.jpg").read_bytes()
    cv2.imwrite(str(tmp_path / "a/x.jpg"), colour_picture(("red", 1, 1)))
    edge_agent("predict", model, tmp_path / "a", tmp_path / "b", "--save", tmp_path / "b")
    assert (tmp_path / "b/x.jpg").read_bytes() == original


def test_one_failed_frame_ends_a_run_with_its_error(model, tmp_path):
    loaded = load_best(model, backend_options={"onnxruntime": {"slots": 2}})
    next_is_under_way = threading.Event()

    def fail_once(frame, lane, outputs):
        if frame.index == 4:
            next_is_under_way.set()
        if frame.index == 3 and next_is_under_way.wait(60):
            raise BackendError("the chip is gone")

    with pytest.raises(BackendError, match="the chip is gone"):
        list(outcomes(loaded, "cam", Source(**walking(tmp_path)), print, fail_once))


def test_predict_takes_a_sources_settings(edge_agent, model, tmp_path):
    ignored = {"left": {"polygon": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}}
    config = tmp_path / "s.yaml"
    config.write_text(yaml.safe_dump({"sources": {"door": walking(tmp_path, ignore=ignored)}}))
    results = map(json.loads, edge_agent("predict", model, "--config", config).stdout.splitlines())
    seen = [(r["source"], r["frame"]["index"]) for r in results if r["detections"]]
    assert seen == [("door", index) for index in range(4, 8)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"\x08\x08\x3a\x7f", "is truncated"),
        (b"<!DOCTYPE html><html>", "is an HTML page"),
    ],
)
def test_predict_names_what_is_wrong_with_a_model(edge_agent, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    run = edge_agent("predict", tmp_path / "m.onnx", tmp_path / "a.png")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert str(tmp_path / "m.onnx") in run.stderr and cause in run.stderr


def test_bench_times_each_stage(edge_agent, model):
    report = json.loads(edge_agent("bench", model, "--seconds", 0.3, "--json").stdout)
    assert report["stages_ms"].keys() == {"prepare", "infer", "decode", "track", "render"}
    assert report["bottleneck"] in {"source", *report["stages_ms"]}
    assert report["frames"] > 0 and report["pss_bytes"] > report["buffer_bytes"] > 0
    assert report["capacity"]["cameras"] >= report["capacity"]["always_busy"] > 0


def test_bench_says_what_the_tiles_cost(edge_agent, model, tmp_path):
    cv2.imwrite(str(tmp_path / "frame.png"), colour_picture(size=128))
    (tmp_path / "s.yaml").write_text("sources: {cam: {url: frame.png, tiles: 3x2}}")
    said = edge_agent("bench", model, "--config", tmp_path / "s.yaml", "--seconds", 0.1).stdout
    assert "3x2 of 48x70 px" in said and " 7.0 a frame" in said


def test_bench_names_an_input_size_that_fits_the_frames(edge_agent, model, tmp_path):
    for height, advice in [(60, True), (128, False)]:
        cv2.imwrite(str(tmp_path / "frame.png"), colour_picture(size=128)[:height])
        run = edge_agent("bench", model, tmp_path / "frame.png", "--seconds", 0.1)
        assert "The bottleneck is" in run.stdout
        assert ("imgsz=32,64" in run.stdout, "imgsz" in run.stdout) == (advice, advice)


def test_a_name_that_the_locale_cannot_show_is_escaped(edge_agent, model):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    run = edge_agent("model", "inspect", colour_detector(model, name="Straße"), env=ascii_only)
    assert (run.returncode, run.stderr) == (0, "")
    assert r"Stra\xdfe" in run.stdout


def test_the_demo_shows_detections_and_fails_with_none(edge_agent, model):
    run = edge_agent("demo", "--seconds", 2)
    assert run.returncode == 0, run.stderr
    assert "Dashboard: http://127.0.0.1:" in run.stdout
    assert "person" in run.stdout.splitlines()[-1]

    model.write_bytes(b"")
    blind = edge_agent("demo", "--seconds", 0, "--model", model)
    assert (blind.returncode, blind.stderr) == (1, "edge-agent: no detections arrived\n")
    assert "is empty" in blind.stdout
