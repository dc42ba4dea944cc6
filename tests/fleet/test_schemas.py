"""The published schemas are current, and they and the example fit what a real daemon says."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from agent.config.settings import Settings
from agent.fleet.schemas import SHAPES
from tests.fleet.boards import install_order
from tests.support.waiting import wait_for

ROOT = Path(__file__).resolve().parents[2]
EVERYWHERE = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}


def published(name, closed=False):
    """If `closed`, a field that the schema does not declare is an error too."""

    def close(part):
        return {"additionalProperties": False, **part} if closed and "properties" in part else part

    return json.loads((ROOT / f"docs/schemas/{name}.json").read_text(), object_hook=close)


def test_the_published_schemas_are_current(edge_agent, tmp_path):
    assert edge_agent("schema", "--output", tmp_path).returncode == 0
    made, kept = (
        {file.stem: json.loads(file.read_text()) for file in folder.iterdir()}
        for folder in (tmp_path, ROOT / "docs/schemas")
    )
    assert made.keys() == SHAPES.keys()
    assert made == kept, "run: edge-agent schema --output docs/schemas"
    for schema in made.values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_one_is_printed_and_a_wrong_name_gets_the_nearest(edge_agent):
    assert json.loads(edge_agent("schema", "status").stdout) == published("status")
    done = edge_agent("schema", "event")
    assert done.returncode == 2
    assert "did you mean `events`?" in done.stderr


def test_every_message_of_a_daemon_fits_and_the_example_reads_them(daemon, broker, boards):
    line = {"points": [[0.9, 0], [0.9, 1]]}
    source = daemon.source(zones={"hall": EVERYWHERE}, lines={"exit": line}, snapshots="events")
    features = {"home_assistant": {"enabled": True}, "summaries": {"every": 1}}
    daemon.configure(sources={"cam": source}, **features)
    boards.add("witness")
    command = [sys.executable, ROOT / "examples/subscriber.py", "127.0.0.1", str(broker.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        try:
            assert example.stdout.readline() == "witness: online\n"
            boards.say_junk("witness")
            daemon.start()
            wanted = {"d1: online", "d1: cam sees red", "d1: zone_enter hall: red #1"}
            while wanted and (printed := example.stdout.readline()):
                wanted.discard(printed.strip())
            assert not wanted
        finally:
            example.kill()
    daemon.heard.publish(daemon.topic("model/desired"), install_order("d1", 5))
    daemon.wait("model/state", lambda state: "refused" in state)
    ping = daemon.ask("ping")
    assert [daemon.ask(name)["ok"] for name in ("watch", "snapshot", "no")] == [True, True, False]
    topics = {name: f"{name}/+" for name in ("detections", "events", "counts", "presence", "cmd")}
    topics |= {name: name.replace("-", "/") for name in ("model-state", "model-desired")}
    topics |= {"status": "status", "telemetry": "telemetry", "reply": "reply/+"}
    topics |= {"summaries": "summaries/+"}
    wait_for(lambda: all(map(daemon.messages, topics.values())))
    daemon.process.kill()
    daemon.status("offline")

    turned_off = ("order", "settings", "keys", "connection", "agent", "audit", "rollout")
    assert topics.keys() == {name for name in SHAPES if not name.startswith(turned_off)}
    for name, topic in topics.items():
        validator = jsonschema.Draft202012Validator(published(name, closed=True))
        for message in daemon.messages(topic)[:50]:
            if message != ping:
                validator.validate(message)
    jsonschema.validate(ping, published("reply"))
    jsonschema.validate(ping, published("telemetry"))
    order = json.loads(daemon.wait("model/desired")["order"])
    jsonschema.validate(order, published("order"))
    jsonschema.validate(daemon.settings, published("settings"))


@pytest.mark.parametrize(
    ("settings", "sound"),
    [
        ({"sources": {"a": "rtsp://camera/stream", "b": 0, "c": {"url": 1}}}, True),
        ({"sources": {"a": {"url": "0", "size": "640x480", "motion": True}}}, True),
        ({"detect": {"classes": "person"}, "updates": {"trusted_keys": "fleet.pub"}}, True),
        ({"sources": {"a": {"url": "0", "publish": "often"}}}, False),
        ({"sources": {"a": {"url": "0", "zone": {}}}}, False),
        ({"detect": {"conf": 2}}, False),
        ({"modle": "yolov8n"}, False),
    ],
)
def test_the_schema_judges_settings_as_the_daemon_does(settings, sound):
    assert jsonschema.Draft202012Validator(published("settings")).is_valid(settings) == sound
    with contextlib.nullcontext() if sound else pytest.raises(ValueError):
        Settings.model_validate(settings)
