"""The estimate of a board's cameras names what limits it."""

import json

import pytest

from agent.workbench.capacity import Capacity
from tests.support.models import colour_detector
from tests.support.walks import walking


@pytest.mark.parametrize(
    ("fps", "frame_cpu", "decoding_cpu", "expected"),
    [
        (16, 0.12, 0.012, Capacity(38, 7, "model")),  # a model on the CPU
        (30, 0.003, 0.009, Capacity(90, 15, "model")),  # on an accelerator
        (30, 0.003, 0.15, Capacity(13, 12, "decoding")),  # and with large streams
    ],
)
def test_the_scarcer_of_the_model_and_the_cores_decides(fps, frame_cpu, decoding_cpu, expected):
    assert Capacity.of(fps, frame_cpu, decoding_cpu, cores=2) == expected


def test_doctor_measures_the_first_source_that_counts(edge_agent, tmp_path):
    door = walking(tmp_path)
    sources = {"plain": door["url"], "door": door}
    settings = {"model": str(colour_detector(tmp_path / "m.onnx")), "sources": sources}
    (tmp_path / "s.yaml").write_text(json.dumps(settings))
    report = json.loads(edge_agent("doctor", "--config", tmp_path / "s.yaml", "--json").stdout)
    (finding,) = report["capacity"]
    assert (finding["subject"], finding["ok"]) == ("door", True)
    assert "such cameras" in finding["detail"] and "would help most" in finding["detail"]
