"""`model optimise` writes the fastest model that stays good enough, and says what it tried."""

import json
import shutil

import cv2
import pytest

from agent.demo import DETECTOR
from agent.demo.scene import Scene
from agent.errors import AgentError
from agent.workbench.optimise import search
from agent.workbench.optimise.judge import Judge


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, scene = tmp_path_factory.mktemp("site"), Scene()
    for second in range(8):
        cv2.imwrite(str(folder / f"{second}.jpg"), scene.picture(second))
    return folder


def optimise(site, output, model=DETECTOR, data=None, tolerance=0.02, backend="onnxruntime"):
    return search.optimise(model, site, output, data, tolerance, backend, lambda trial: None)


def each_step_is_faster(monkeypatch):
    speeds = iter(range(2, 20))
    monkeypatch.setattr(Judge, "speed", lambda *_: next(speeds))


def test_the_result_is_an_ordinary_model_that_agrees(site, tmp_path, monkeypatch, edge_agent):
    each_step_is_faster(monkeypatch)
    outcome = optimise(site, tmp_path / "fast")
    assert outcome.best.steps == ("bytes in", "8 bits")
    assert (outcome.calibrating, outcome.judging) == (4, 4)
    skipped = {trial.step: trial.skipped for trial in outcome.trials}
    assert "no decoder" in skipped["cut the head"]
    assert [path.name for path in tmp_path.iterdir()] == ["fast"]
    done = edge_agent("val", tmp_path / "fast", site, "--against", DETECTOR, "--json")
    assert json.loads(done.stdout)["map50_95"] > 0.9


def test_layers_are_spared_until_the_loss_is_small_enough(site, tmp_path, monkeypatch):
    each_step_is_faster(monkeypatch)
    losses = iter([0, 0.05, 0.03, 0.01])  # bytes, and then 8 bits
    monkeypatch.setattr(Judge, "loss", lambda *_: next(losses))
    best = optimise(site, tmp_path / "fast").best
    assert (best.step, best.loss) == ("8 bits (6/8 of it)", 0.01)


def test_nothing_is_written_if_nothing_helps(site, tmp_path, monkeypatch):
    monkeypatch.setattr(Judge, "speed", lambda *_: 1.01)
    assert optimise(site, tmp_path / "fast").best is None
    assert not list(tmp_path.iterdir())


def test_a_model_that_finds_nothing_is_judged_to_lose_everything(site, tmp_path, monkeypatch):
    each_step_is_faster(monkeypatch)
    real = search.Search._bytes

    def blinded(self):
        variant = real(self)
        return variant._replace(metadata={**variant.metadata, "color": "bgr"})

    monkeypatch.setattr(search.Search, "_bytes", blinded)
    outcome = optimise(site, tmp_path / "fast")
    assert [trial.within_tolerance for trial in outcome.trials if trial.step == "bytes in"] == [0]
    assert outcome.best.steps == ("8 bits",)


def test_what_cannot_be_done_says_why(site, tmp_path):
    with pytest.raises(AgentError, match="exists already"):
        optimise(site, site)
    shutil.copytree(DETECTOR, tmp_path, dirs_exist_ok=True)
    with pytest.raises(AgentError, match="would change it"):
        optimise(site, tmp_path / "fast", model=tmp_path)
    with pytest.raises(AgentError, match="at least 8"):
        optimise(site / "0.jpg", tmp_path / "fast")
    with pytest.raises(AgentError, match="onnxruntime, openvino, tensorrt, not"):
        optimise(site, tmp_path / "fast", backend="hailo")
    (empty := tmp_path / "empty").mkdir()
    for number in range(8):
        cv2.imwrite(str(empty / f"{number}.jpg"), Scene(objects=0).picture(0))
    with pytest.raises(AgentError, match="add some that hold objects"):
        optimise(empty, tmp_path / "fast")


def test_a_model_for_tensorrt_stays_in_floats(site, tmp_path, monkeypatch):
    each_step_is_faster(monkeypatch)
    assert optimise(site, tmp_path / "fast", backend="tensorrt").best.steps == ("bytes in",)
