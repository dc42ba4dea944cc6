"""The work on the disk reads a model no more than it must, and loses nothing to a failed read."""

import errno
from pathlib import Path

import pytest

from agent.config.settings import Settings
from agent.models import discovery
from agent.models.record import Record
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.updates.local_files import LocalFiles
from tests.support.models import colour_detector


@pytest.fixture
def settings(tmp_path):
    model = colour_detector(tmp_path / "colours" / "model.onnx")
    return Settings(model=str(model.parent), state_dir=tmp_path / "state")


async def test_a_first_start_hashes_the_model_once(settings, monkeypatch):
    reads, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda file, *a: reads.append(file.name) or real(file, *a))
    release = await LocalFiles(settings, InstalledModels(settings)).copy()
    assert reads == ["model.onnx"]
    assert release.candidates[0].digest == discovery.sha256(Path(settings.model, "model.onnx"))


def test_a_record_that_cannot_be_read_is_set_aside_only_at_the_last_try(settings, monkeypatch):
    def fail(file):
        raise OSError(errno.EIO, "Input/output error")

    installed, record = InstalledModels(settings), Record(serials={"key": 7})
    installed.save(record)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", fail)
        assert "Input/output error" in installed.read(last_try=False).reason
    assert installed.read(last_try=False).record == record
    monkeypatch.setattr(Path, "read_bytes", fail)
    assert "models.damaged" in installed.read(last_try=True).damage
