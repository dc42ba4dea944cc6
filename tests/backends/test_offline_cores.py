"""ONNX Runtime's abort on a board with cores turned off is an error, and not a crash."""

import platform

import pytest

from backends import onnxruntime
from backends.contract import BackendError, Options
from tests.support.models import colour_detector


def test_it_is_tried_in_a_child_process_first(tmp_path, monkeypatch):
    (cpu := tmp_path / "sys/devices/system/cpu").mkdir(parents=True)
    (cpu / "present").write_text("0-5\n")
    (cpu / "online").write_text("0-3\n")
    monkeypatch.setenv("EDGE_AGENT_HOST_ROOT", str(tmp_path))
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    file = colour_detector(tmp_path / "net.onnx")
    onnxruntime.open(file, Options()).close()

    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)  # for any core dump
    with pytest.raises(BackendError, match="only cores 0-3 of 0-5 are on"):
        onnxruntime.open(file, Options())
    (cpu / "online").write_text("0-5\n")
    onnxruntime.open(file, Options()).close()
