"""A rollout of any kind leaves a true record on the broker, and only so many records stay."""

import asyncio
import json

import jsonschema
import pytest

from agent.config.broker import Mqtt
from agent.fleet import summary
from agent.fleet.orders.kinds.agent import AgentRequest
from agent.fleet.orders.kinds.settings import SettingsRequest
from agent.fleet.orders.outcomes import Outcome
from agent.fleet.orders.recorder import Recorder
from agent.fleet.orders.settings.edit import Edit
from agent.fleet.schemas import json_schema
from agent.fleet.watcher import follow
from agent.protocol.messages import MAX_RETAINED_BYTES, ROLLOUT_SLOTS
from tests.fleet.rollouts import roll_out


async def test_an_interrupted_rollout_says_so_and_takes_the_oldest_slot(boards, broker):
    for slot in ROLLOUT_SLOTS:
        ts = "2020" if slot == "7" else "2021"
        boards.say("rollouts", slot, {"started": ts, "ts": ts}, retain=True)
    boards.add("a", "b")
    heard = broker.listen()
    rollout = asyncio.create_task(roll_out(broker, "8", "ab", "1,100%"))
    await asyncio.to_thread(heard.wait, "edge/a/model/desired")
    rollout.cancel()
    with pytest.raises(asyncio.CancelledError):
        await rollout
    record = heard.wait("edge/rollouts/7", lambda record: record.get("state") == "interrupted")
    jsonschema.validate(record, json_schema("rollout"))
    assert (record["stage"], record["stages"], record["devices"]["b"]) == (1, 2, "pending")
    assert len({each.topic for each in heard.heard if "/rollouts/" in each.topic}) == 20


async def test_a_record_of_settings_holds_no_value_and_fits_any_fleet(broker):
    heard, names = broker.listen(), [f"device-{number}" for number in range(20_000)]
    request = SettingsRequest(Edit({"sources": {"door": {"url": "rtsp://secret"}}}), [])
    async with follow(Mqtt(url=broker.url), ["a"]) as watcher:
        recorder = Recorder(watcher, request, names)
        async with recorder.publishing():
            recorder.note(names[-1], Outcome("timed_out", "it never answered"))
            recorder.end("not done")
    record = heard.wait("edge/rollouts/+", lambda record: record["state"] == "failed")
    assert (record["kind"], record["title"]) == ("settings", "Settings: sources")
    assert record["counts"] == {"pending": 19_999, "timed_out": 1}
    assert record["failures"] == {names[-1]: "timed out: it never answered"}
    assert record["truncated"] and len(heard.heard[-1].payload) <= MAX_RETAINED_BYTES
    assert "secret" not in json.dumps(record)


def test_a_culprit_is_cleared_only_by_a_later_rollout_of_that_kind_which_reaches_it():
    def record(started, kind, verdict, failures=()):
        fields = {"devices": {"a": verdict}, "failures": dict(failures), "title": "8"}
        return {"started": started, "kind": kind, **fields}

    records = [record("2", "model", "reverted", {"a": "timed out"}), record("1", "model", "active")]
    records += [record("3", AgentRequest.topic, "active"), record("4", "model", "skipped")]
    assert summary.culprits(records) == {"a": {"model": "8 timed out"}}
    assert summary.culprits([*records, record("5", "model", "active")]) == {"a": {}}
