"""The work on the disk reads a model no more than it must."""

from pathlib import Path

from agent.config.settings import Settings
from agent.models import discovery
from agent.supervisor.orders.kinds.model_files import ModelFiles
from tests.support.models import colour_detector


def test_a_first_start_hashes_the_model_once(tmp_path, monkeypatch):
    model = colour_detector(tmp_path / "colours" / "model.onnx")
    files = ModelFiles(Settings(state_dir=tmp_path / "state"))
    reads, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda file, *a: reads.append(file.name) or real(file, *a))
    release = files.copy(model.parent)
    assert reads == ["model.onnx"]
    assert release.candidates[0].digest == discovery.sha256(model)
