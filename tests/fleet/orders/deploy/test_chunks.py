"""What a device runs, would go back to or has yet to fetch stays on the broker, and no more."""

import pytest

from agent.config.broker import Mqtt
from agent.fleet import retained
from agent.fleet.forget import forget
from agent.fleet.orders.bundles import chunks
from agent.protocol import mqtt
from agent.protocol.topics import chunk_topic
from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.support.waiting import wait_for


def install(digit):
    bundle = orders.BundleRef(name="m", version=digit, size=1, sha256=digit * 64)
    order = orders.Order(prefix="edge", device="a", serial=5, action="install", bundle=bundle)
    return orders.sign(order, SecretKey.generate())


async def held(settings, *filters):
    async with mqtt.connect(settings) as client:
        return list(await retained.read(client, filters))


@pytest.mark.parametrize(("topic", "named"), [("model", False), ("models/faces", True)])
async def test_a_sweep_keeps_what_is_needed(boards, broker, topic, named):
    for digit in "1234567":
        boards.listener.publish(chunk_topic("edge", digit * 64, 0, named), b"chunk", True)
    for name, end, payload in [
        ("runs", "state", {"state": "active", "bundle": "1" * 64, "previous": "2" * 64}),
        ("replaced", "in_force", install("3")),
        ("away", "desired", install("4")),
        ("may-reopen", "desired", install("5")),
        ("may-reopen", "state", {"serial": 5, "state": "rejected", "code": "unsuited"}),
        ("rejected", "desired", install("6")),
        ("rejected", "state", {"serial": 5, "state": "rejected"}),
    ]:
        boards.say(name, f"{topic}/{end}", payload, retain=True)
    await chunks.sweep(settings := Mqtt(url=broker.url), named)
    left = await held(settings, chunk_topic("edge", "+", 0, named))
    assert sorted(topic.split("/")[-2][0] for topic in left) == list("12345")


@pytest.mark.slow
def test_a_lost_bundle_is_put_back_though_all_run_it(site):
    site.simulate({"a": {}})
    assert site.deploy("new")[0] == 0
    stocked = site.broker.listen("edge-models/#")
    wait_for(lambda: stocked.heard)
    stocked.publish(first := stocked.heard[0].topic, b"", True)
    assert site.finish(site.command(site.folder / "new.tar.gz", "--stages", "1,50%"))[0] == 0
    assert site.reasons == {"a": "it runs this bundle already"}
    later = site.broker.listen(first)
    wait_for(lambda: later.heard)


async def test_a_forgotten_device_leaves_no_order(boards, broker):
    boards.add("a", state="offline")
    for topic in ("model", "models/faces", "settings"):
        boards.say("a", f"{topic}/state", {"state": "active"}, retain=True)
        boards.say("a", f"{topic}/in_force", install("1"), retain=True)
    await forget(settings := Mqtt(url=broker.url), ["a"])
    assert await held(settings, "edge/a/+", "edge/a/+/+", "edge/a/+/+/+") == []
