"""A stage with another after it waits for a pending comparison, and an empty shop is no failure."""

import json

import pytest

from agent.fleet.orders.outcomes import COMPARING
from agent.signing import orders
from tests.support.waiting import wait_for


class EmptyShops:
    """Boards that take any model at once, and have no frames to compare it on."""

    def __init__(self, site, boards):
        self._boards, self.states = boards, {}
        boards.add("a", "b", "c")
        site.broker.listen("edge/+/model/desired").client.on_message = self._take

    def _take(self, client, _, message):
        order = orders.claimed(message.payload)
        state = {"serial": order.serial, "state": "active"}
        if order.action == "install":
            model = {"name": order.bundle.name, "version": order.bundle.version}
            state |= {"bundle": order.bundle.sha256, "active": model, "comparing": True}
        self.states[order.device] = state
        client.publish(f"edge/{order.device}/model/state", json.dumps(state), retain=True)

    def compare(self, name, verdict):
        wait_for(lambda: name in self.states)
        state = {key: value for key, value in self.states[name].items() if key != "comparing"}
        self._boards.say(name, "model/state", state | {"state": verdict}, retain=True)


@pytest.fixture
def shops(site, boards):
    return EmptyShops(site, boards)


def until_it_waits(deploy):
    assert any("for frames to compare" in line for line in deploy.stderr)


@pytest.mark.parametrize("others", ["online", "offline"])
def test_a_blind_model_reaches_no_second_stage(site, shops, boards, others):
    boards.add("b", "c", state=others)
    deploy = site.start("new", "--stages", "1,100%")
    until_it_waits(deploy)
    shops.compare("a", "rolled_back")
    assert site.finish(deploy) == (1, {"a": "rolled_back", "b": "skipped", "c": "skipped"})


@pytest.mark.slow
def test_a_second_run_waits_too_and_the_last_stage_does_not(site, shops, edge_agent):
    assert site.deploy("new", "--device", "a") == (0, {"a": "active"})
    assert site.reasons == {"a": COMPARING}
    deploy = site.command(site.folder / "new.tar.gz", "--stages", "1,100%")
    until_it_waits(deploy)
    assert len({(order.device, order.serial) for order in site.orders()}) == 1
    shops.compare("a", "active")
    assert site.finish(deploy) == (0, dict.fromkeys("abc", "active"))
    assert site.reasons == {"a": "", "b": COMPARING, "c": COMPARING}
    table = edge_agent("fleet", "--broker", site.broker.url).stdout.splitlines()
    assert [line[0] for line in table if "update not compared yet" in line] == ["b", "c"]


def test_after_the_timeout_it_says_so_and_goes_on(site, shops):
    done = site.deploy("new", "--stages", "1,100%", "--timeout", "2")
    assert done == (0, dict.fromkeys("abc", "active"))
    assert "the model was not compared" in site.errors
