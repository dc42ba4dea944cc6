"""Commands are answered, are harmless, and are limited."""

import base64

import cv2
import numpy as np
import pytest


@pytest.fixture(scope="module")
def device(lasting_daemon):
    daemon = lasting_daemon
    shy, open_ = daemon.source(publish="never"), daemon.source(snapshots="request")
    daemon.configure(sources={"shy": shy, "open": open_})
    daemon.heard.publish(daemon.topic("cmd", "ping"), {"id": "stale"}, retain=True)
    daemon.start().status()
    return daemon


def ask(device, command, **fields):
    device.next_result(lambda result: result["seq"] % 5 == 0, "open")  # within the rate limit
    return device.ask(command, **fields)


def test_ping_answers_with_telemetry_unless_it_was_retained(device):
    assert ask(device, "ping")["sources"].keys() == {"shy", "open"}
    assert device.messages("reply/stale") == []


def test_watch_publishes_a_silent_source(device):
    assert device.messages("detections/shy") == []
    assert ask(device, "watch", source="shy", seconds=9999)["seconds"] == 60
    assert device.wait("detections/shy")["detections"][0]["label"] == "red"


def test_snapshots_come_only_where_they_are_allowed(device):
    assert "snapshots are off" in ask(device, "snapshot", source="shy")["error"]
    jpeg = base64.b64decode(ask(device, "snapshot", source="open", annotate=False)["snapshot"])
    blue, _, red = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[12, 20]
    assert red > 200 > 60 > blue


@pytest.mark.parametrize(
    ("command", "fields", "error"),
    [
        ("reboot", {}, "unknown command"),
        ("watch", {"seconds": "long"}, "`seconds` must be a number"),
        ("watch", {"source": ["shy"]}, "unknown source"),
        ("snapshot", {}, "say which `source`"),
    ],
)
def test_a_wrong_command_is_told_why(device, command, fields, error):
    assert error in ask(device, command, **fields)["error"]


def test_junk_gets_no_answer_and_a_flood_few(device):
    topic = device.topic("cmd", "ping")
    for junk in [b"\xff", b"[]", b"null", b'{"id": "a/#"}', b'{"id": "big", "x": "%5000d"}' % 1]:
        device.heard.publish(topic, junk)
    for number in range(300):
        device.heard.client.publish(topic, b'{"id": "flood%d"}' % number)
    device.wait("reply/flood0")
    latest = device.next_result(source="open")["seq"]
    device.next_result(lambda result: result["seq"] > latest + 40, "open")
    assert device.ask("ping")["ok"]
    answered = [reply["id"] for reply in device.messages("reply/#")]
    assert not {"big", "a/#"} & set(answered)
    assert len(answered) < 100
