"""Replacing a model's files swaps it, and half a file never does."""

import json
import shutil

import pytest

from tests.support.models import colour_detector
from tests.support.waiting import wait_for


def version_becomes(daemon, version):
    daemon.next_result(lambda result: result["model"]["version"] == version)
    record = daemon.state_dir / "models.json"
    wait_for(lambda: json.loads(record.read_text())["local"]["state"] == "active")


@pytest.mark.slow
def test_overwriting_moving_and_relinking(daemon):
    link = daemon.folder / "current model"
    link.symlink_to(daemon.model.parent)
    daemon.configure(model=str(link))
    first, worker = daemon.start().status()["model"]["version"], daemon.worker()

    new = colour_detector(daemon.folder / "new.onnx", model_version="copied").read_bytes()
    daemon.model.write_bytes(new[: len(new) // 2])
    assert f"{link}/model.onnx: the file is truncated" in daemon.problem("model_rejected")
    assert daemon.next_result()["model"]["version"] == first
    daemon.model.write_bytes(new)
    version_becomes(daemon, "copied")
    assert daemon.status()

    other = colour_detector(daemon.folder / "другой" / "a.onnx", model_version="linked").parent
    (daemon.folder / "next").symlink_to(other)
    (daemon.folder / "next").replace(link)
    version_becomes(daemon, "linked")
    assert daemon.worker() == worker

    shutil.rmtree(other)
    daemon.restart()
    assert daemon.next_result()["model"]["version"] == "linked"
    assert "does not exist" in daemon.problem("model_rejected")


def test_a_new_path_serves_at_once_and_a_damaged_copy_is_mended(daemon):
    daemon.start().status()
    wait_for((daemon.state_dir / "models.json").exists)
    daemon.configure(model=str(colour_detector(daemon.folder / "other.onnx", size=128)))
    daemon.restart()
    assert daemon.wait("detections/cam")["model"]["name"] == "other"
    wait_for(lambda: "other.onnx" in (daemon.state_dir / "models.json").read_text())

    daemon.stop()
    for copy in daemon.state_dir.rglob("*.onnx"):
        copy.write_bytes(b"\0" * 100)
    daemon.status("offline")
    assert daemon.start().status()["model"]["name"] == "other"
