"""No order is signed with a wrong clock, and a wrong id is called wrong."""

import asyncio
import json
import time

import pytest

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.devices import Scope
from agent.fleet.orders import clock, run
from agent.fleet.orders.kinds.model import ModelRequest
from agent.fleet.orders.sender import OrderSender
from agent.fleet.watcher import follow
from agent.protocol.messages import timestamp
from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.support.waiting import wait_for

YEAR = 365 * 86_400
NOW = 2_000_000_000  # by the operator's clock, where a test sets it


def behind(seconds, synced=True):
    return {"ts": timestamp(NOW - seconds)} | ({} if synced else {"clock_synced": False})


@pytest.fixture
def operators_clock(monkeypatch):
    monkeypatch.setattr(clock, "new_serial", lambda: NOW * 1000)


@pytest.mark.parametrize("synced", [True, False])
async def test_a_clock_a_year_ahead_sends_nothing(boards, broker, operators_clock, synced):
    boards.add("a", "b")
    boards.clocks = {"a": behind(YEAR, synced), "b": behind(NOW, synced=False)}
    sent = broker.listen("edge/+/model/desired")
    job = run.Job(ModelRequest("reset"), Mqtt(url=broker.url), None, Scope("gates"), timeout=0)
    with pytest.raises(AgentError, match=r"365\.0 days ahead.*a says 2032"):
        await run.carry_out(job, SecretKey.generate(), print)
    assert not sent.heard


@pytest.mark.parametrize(
    "clocks",
    [
        {"a": behind(YEAR), "b": behind(5)},
        {"a": behind(NOW - 60, synced=False), "b": {"ts": "soon"}},
        {"a": behind(-YEAR), "b": {}},
        {"a": behind(YEAR, synced=False), "b": behind(YEAR, synced=False), "last_order": NOW},
    ],
)
async def test_clocks_that_are_unset_or_outvoted_stop_nothing(
    boards, broker, operators_clock, clocks
):
    boards.add("a", "b")
    boards.clocks = clocks
    for name in "ab":
        boards.say(name, "model/state", {"serial": clocks.get("last_order", 0) * 1000}, retain=True)
    async with follow(Mqtt(url=broker.url), ["a", "b"]) as watcher:
        await clock.check(watcher)
    assert ("a", "ping") in boards.commands


async def test_a_serial_from_the_future_is_neither_built_on_nor_given_way_to(boards, broker):
    boards.add("a")
    sent, future = broker.listen("edge/a/model/desired"), int(time.time() + YEAR) * 1000
    async with follow(Mqtt(url=broker.url)) as watcher:
        sender = OrderSender(watcher, SecretKey.generate(), 0)
        await sender.send(ModelRequest("reset"), ["a"])
        boards.say("a", "model/state", {"serial": future, "state": "active"}, retain=True)
        await watcher.until(lambda: watcher.devices["a"].under("model").state)
        await sender.follow(["a"], lambda: True)
        assert sender.outcomes["a"].state == "waiting"
        await sender.send(ModelRequest("reset"), ["a"])
    await asyncio.to_thread(wait_for, lambda: len(sent.heard) == 2)
    assert all(orders.claimed(heard.payload).serial <= time.time() * 1000 for heard in sent.heard)


def test_no_compare_reaches_the_device_and_a_typo_is_named(site, boards):
    boards.add("new")
    boards.add("away", state="offline")
    fields = {}

    def take(client, _, message):
        order = json.loads(json.loads(message.payload)["order"])
        fields[order["device"]] = order.get("compare", "absent")
        if order["device"] in boards.running:
            verdict = {"serial": order["serial"], "state": "active", "reason": "not compared"}
            client.publish(f"edge/{order['device']}/model/state", json.dumps(verdict))

    site.broker.listen("edge/+/model/desired").client.on_message = take
    site.targets = ["--device", "new,away,typo"]
    assert site.deploy("1", "--no-compare")[0] == 0
    assert fields["new"] is False
    assert site.reasons == {
        "new": "not compared",
        "away": "it takes the order when it returns",
        "typo": "the broker has never heard of it; check the id",
    }


async def test_an_order_that_is_not_retained_is_repeated_and_not_promised(
    boards, broker, monkeypatch
):
    monkeypatch.setattr("agent.fleet.watcher.ANSWER_SECONDS", 0)
    monkeypatch.setattr("agent.fleet.orders.sender.REPEAT_SECONDS", 0)
    boards.add("a")
    sent = broker.listen("edge/a/model/desired")
    async with follow(Mqtt(url=broker.url, retain=False), ["a", "b"]) as watcher:
        sender = OrderSender(watcher, SecretKey.generate(), 10)
        await sender.send(ModelRequest("reset"), ["a", "b"])
        await sender.follow(["a", "b"], lambda: len(sent.heard) > 1)
    assert sent.heard[0].payload == sent.heard[1].payload
    assert "run this again" in sender.outcomes["b"].reason
