"""Warnings are published, and never make a device look unwell."""

import json

import pytest

from agent.config.settings import Settings
from agent.protocol import messages
from agent.protocol.ipc import SourceState
from agent.protocol.topics import Topics
from agent.supervisor.broker.status import Status


class Retained(list):
    topics = Topics("edge", "d1")
    last_disconnect = address = None

    def retain(self, topic, message, again):
        self.append(json.loads(messages.encode(message)))


@pytest.fixture
def published():
    return Retained()


@pytest.fixture
def status(published):
    status = Status(Settings.model_validate({"sources": {"door": "0"}}), published)
    model = {"name": "m", "version": "1", "task": "detect", "backend": "onnxruntime"}
    status.set_models({"default": model})
    status.set_source("door", SourceState("up"))
    return status


def test_each_subject_replaces_its_own_warnings_and_the_device_stays_online(status, published):
    status.warn("model", "model_guessed", ["anchors", "scale"])
    status.warn("door", "unverified", ["no certificate"], "door")
    status.warn("model", "model_guessed", ["scale"])
    assert published[-1]["state"] == "online"
    assert published[-1]["warnings"] == [
        {"code": "model_guessed", "message": "scale"},
        {"code": "unverified", "message": "no certificate", "source": "door"},
    ]
    status.warn("model", "model_guessed", [])
    status.warn("door", "unverified", [])
    assert published[-1]["warnings"] == []


def test_warnings_are_cut_before_problems_are(status, published):
    status.report("disk", "disk_full", "the disk is full")
    status.warn("model", "model_guessed", [f"{n:600}" for n in range(110)])
    assert published[-1]["truncated"]
    assert [problem["code"] for problem in published[-1]["problems"]] == ["disk_full"]
    assert len(messages.encode(published[-1])) < messages.MAX_RETAINED_BYTES
