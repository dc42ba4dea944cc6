"""A message is read as far as it fits its shape, and the rest is left out."""

import json

import pytest

from agent.fleet import parse
from agent.protocol import messages
from tests.fleet.boards import JUNK, status


def read(shape, **fields):
    return parse.read(shape, json.dumps(fields).encode())


def test_a_later_releases_fields_are_dropped_and_its_words_pass():
    later = status(sources={"door": {"state": "asleep", "since": 5}}, omens=[])
    found = read(messages.Status, **later)
    assert found["sources"] == {"door": {"state": "asleep"}}
    assert "omens" not in found


def test_what_is_missing_or_wrong_is_empty_but_no_number_is_made_up():
    found = read(messages.Result, source=5, frame={"width": 640.0, "height": "360"}, classes=3)
    model = dict.fromkeys(["name", "version", "task", "backend"], "")
    assert found == {"source": "", "frame": {"width": 640}, "model": model}


def test_one_odd_item_hides_no_other():
    odd = {"nan": float("nan"), "huge": 1e300, "text": "1", "truth": True, "none": None}
    assert read(messages.Telemetry, latency_ms=odd | {"infer": 9})["latency_ms"] == {"infer": 9}
    found = read(messages.Result, detections=[7, {"label": "cat\ud800", "box": [1, 2, 3]}])
    assert found["detections"] == [{"label": "cat?"}]


@pytest.mark.parametrize("payload", JUNK, ids=range(len(JUNK)))
def test_junk_gives_nothing_or_a_whole_record(payload):
    found = parse.read(messages.Status, payload)
    assert found is None or found.keys() == messages.Status.__required_keys__
