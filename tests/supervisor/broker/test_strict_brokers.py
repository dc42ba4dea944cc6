"""The device gets on with brokers that limit subscriptions, lack MQTT 5, or limit logins."""

import asyncio
import contextlib
import json
from itertools import pairwise

import pytest

from agent.config.broker import Mqtt
from agent.config.settings import Settings
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.system.tasks import first_of
from tests.doubles.broker import UnrulyBroker
from tests.support.virtual_time import in_virtual_time, until


@contextlib.asynccontextmanager
async def device(broker, topics=(), **mqtt):
    settings = Settings.model_validate({"device_id": "d1", "mqtt": {"url": broker.url, **mqtt}})
    link = BrokerConnection(settings.mqtt, "d1")
    status = Status(settings, link)
    for topic in topics:
        link.listen(topic, lambda *message: None)
    task = asyncio.create_task(first_of(link.run(status.offline), status.follow_connection()))
    try:
        await until(lambda: broker.on("status"), 30)
        yield link
    finally:
        task.cancel()
        await asyncio.wait([task])


def refusal(broker):
    problems = json.loads(broker.on("status")[-1].payload)["problems"]
    return next((p["message"] for p in problems if p["code"] == "subscription_refused"), "")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@in_virtual_time
async def test_a_refused_subscription_is_a_problem_until_it_is_granted(protocol):
    broker = UnrulyBroker(max_subscriptions=1)
    async with broker, device(broker, ["first", "second"], protocol=protocol):
        await until(lambda: "second" in refusal(broker), 1)
        assert "first" not in refusal(broker)
        broker.max_subscriptions = 2
        await until(lambda: not refusal(broker), 35)
    assert broker.connections == 1


@pytest.mark.parametrize("spare", [1, 3, 20])
@in_virtual_time
async def test_temporary_topics_take_turns_under_a_limit_on_subscriptions(spare):
    topics, heard = [f"chunk/{number}" for number in range(12)], []
    retained = dict.fromkeys(topics[2:], b"x")
    broker = UnrulyBroker(max_subscriptions=2 + spare, retained=retained)
    async with broker, device(broker, ["a", "b"]) as link:
        for _ in range(2):
            heard.clear()
            async with link.listening(topics, lambda topic, *_: heard.append(topic)):
                await link.catch_up()
                assert not link.subscriptions.refused
            assert sorted(heard) == sorted(topics[2:])


@in_virtual_time
async def test_a_temporary_topic_with_no_room_at_all_is_a_problem():
    async with UnrulyBroker(max_subscriptions=1) as broker, device(broker, ["a"]) as link:
        async with link.listening(["chunk"], print):
            await link.catch_up()
            assert "chunk" in refusal(broker)
        await until(lambda: not refusal(broker), 1)


@pytest.mark.parametrize(
    ("habit", "version"),
    [
        *(({"early_hangups": count}, 5) for count in range(1, 5)),
        ({"on_mqtt_5": "hang up"}, 3),
        ({"on_mqtt_5": "refuse"}, 3),
    ],
)
@in_virtual_time
async def test_only_a_broker_without_mqtt_5_gets_3_and_logins_are_a_second_apart(habit, version):
    async with UnrulyBroker(**habit) as broker, device(broker) as link:
        assert broker.logins[-1][1] == version
        link.new_boot()
        await until(lambda: link.boot.encode() in broker.on("status")[-1].payload, 10)
    assert all(later - earlier > 1 for (earlier, _), (later, _) in pairwise(broker.logins))


@in_virtual_time
async def test_new_settings_take_effect_at_the_next_connection():
    async with UnrulyBroker() as old, UnrulyBroker() as new, device(old) as link:
        link.settings = Mqtt(url=new.url)
        link.renew_will()
        await until(lambda: new.on("status"), 3)


@in_virtual_time
async def test_what_one_broker_refused_is_not_held_against_the_next():
    old = UnrulyBroker(packet_bytes=5000, too_large="answer", refused=("/counts",))
    async with old, UnrulyBroker() as new, device(old) as link:
        link.retain("edge/d1/counts", bytes(3000))
        link.retain("edge/d1/large", bytes(6000))
        await until(lambda: link.refusal() and link.sender.oversize, 10)
        await link.switch(Mqtt(url=new.url))
        await until(lambda: new.on("counts") and new.on("large"), 3)
        assert not any(link.warnings().values())


@in_virtual_time
async def test_a_reply_too_large_for_the_broker_fails_with_a_code():
    async with UnrulyBroker(packet_bytes=5000) as broker, device(broker) as link:
        link.reply("a1", {"ok": True, "tag": 7, "snapshot": "x" * 6000})
        await until(lambda: broker.on("reply/a1"), 5)
    reply = json.loads(broker.on("reply/a1")[-1].payload)
    assert (reply["ok"], reply["code"], reply["tag"]) == (False, "failed", 7)
    assert "the broker takes" in reply["error"]
