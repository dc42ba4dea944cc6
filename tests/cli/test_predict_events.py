"""A line can be tried on a recording, with no broker."""

import json

import yaml

from tests.support.models import colour_detector
from tests.support.walks import ONE_WALK, ROUTES, walking


def test_events_come_in_stream_time_and_then_their_totals(edge_agent, tmp_path):
    colour_detector(tmp_path / "colours" / "model.onnx")
    source = walking(tmp_path, walks=2)
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"sources": {"door": source}}))
    command = "predict", tmp_path / "colours", source["url"], "--events"
    done = edge_agent(*command, "--config", tmp_path / "s.yaml")
    *events, totals = map(json.loads, done.stdout.splitlines())
    assert [event["type"] for event in events] == ONE_WALK * 2
    assert [event["time"] for event in events[::3]] == [1.5, 9.5]
    assert totals["lines"] == {"gate": {"in": {}, "out": {"red": 2}}}
    assert totals["visits"] == {"hall": {"red": 2}}

    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"sources": {"door": source | ROUTES}}))
    done = edge_agent(*command, "--config", tmp_path / "s.yaml")
    *events, totals = map(json.loads, done.stdout.splitlines())
    assert [(e["seconds"], e["speed"]) for e in events if e["type"] == "route"] == [(2, 9)] * 2
    assert totals["routes"] == {"east": {"red": {"count": 2}}, "west": {}}

    done = edge_agent(*command)
    assert done.returncode == 2 and "needs a zone or a line" in done.stderr
