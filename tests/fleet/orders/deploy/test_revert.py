"""Going back takes one release from the devices that have it, and downgrades no other."""

import json
import shlex
import shutil

import pytest

from agent.errors import AgentError
from agent.fleet.order_topics import OrderTopics
from agent.fleet.orders.bundles import revert
from agent.signing import orders
from agent.signing.minisign import SecretKey

KEY = SecretKey.generate()
FAR_AHEAD = 2**50


def digest(version):
    return version.encode().hex().zfill(64)


def choose(fleet, version=None):
    """Each device is "held-version last-action its-version serial state"."""
    devices, standing = {}, {}
    for name, text in fleet.items():
        held, action, ordered, serial, state = text.split()
        bundle = orders.BundleRef(name="m", version=ordered, size=1, sha256=digest(ordered))
        if action != "lost":
            fields = {"device": name, "serial": int(serial), "action": action, "bundle": bundle}
            standing[name] = orders.sign(orders.Order(prefix="edge", **fields), KEY)
        model = {"name": "m", "version": ordered if state == "probation" else held}
        report = {"serial": int(serial), "state": state, "bundle": digest(held), "active": model}
        devices[name] = OrderTopics(desired=standing.get(name, b""))
        devices[name].take("model", "state", json.dumps(report).encode())
    return {name: b.version for name, b in revert.choose(devices, version, orders.Order).items()}


OLD, NEW = "old install old 10 active", "new install new 20 active"


@pytest.mark.parametrize(
    ("fleet", "expected"),
    [
        ({"a": NEW, "b": OLD}, {"a": "new"}),
        ({"a": OLD, "b": OLD}, {"a": "old", "b": "old"}),
        ({"a": NEW, "b": OLD, "added": "old install old 30 active"}, {"a": "new"}),
        ({"a": NEW, "b": "old install new 20 rejected"}, {"a": "new"}),
        ({"a": "old install new 20 probation", "b": OLD}, {"a": "new"}),
        ({"a": "old revert new 30 active", "b": OLD}, {"a": "new"}),
        ({"a": "old install new 20 rolled_back"}, {"a": "old"}),
        ({"a": "10 lost 10 20 active", "b": "9 lost 9 30 active"}, {"a": "10"}),
        ({"a": "2 install 2 20 active", "b": f"1 install 1 {FAR_AHEAD} active"}, {"a": "2"}),
    ],
)
def test_only_the_newest_release_is_left(fleet, expected):
    assert choose(fleet) == expected


@pytest.mark.parametrize(
    "fleet",
    [
        {"pilot": "old install new 20 rolled_back", "b": OLD},
        {"a": "new install newer 30 rejected", "b": OLD},
    ],
)
def test_where_a_guess_could_downgrade_the_fleet_it_asks(fleet):
    with pytest.raises(AgentError, match="--from"):
        choose(fleet)


def test_from_names_the_release():
    fleet = {"a": NEW, "b": OLD, "c": "old revert new 30 active"}
    assert choose(fleet, "old") == {"b": "old", "c": "old"}
    with pytest.raises(AgentError, match="version odl; they have m new, m old"):
        choose(fleet, "odl")


@pytest.mark.slow
def test_a_group_goes_back_from_its_pilot_and_a_replaced_board_is_shown(site, edge_agent):
    pilot = site.simulate({"a": {}})
    site.simulate({"b": {}})
    assert site.deploy("10")[0] == site.deploy("11", "--device", "a")[0] == 0
    broker = "--broker", site.broker.url
    plan = edge_agent("deploy", "--revert", "--group", "gates", "--dry-run", *broker)
    assert plan.stdout.splitlines() == [
        "Would revert colours 11.",
        "At once (1): a",
        "Left alone (1): b",
        "Now on colours 11 (1): a",
        "Now on colours 10 (1): b",
    ]
    assert site.finish(site.command("--revert")) == (0, {"a": "active", "b": "skipped"})
    assert site.reasons["b"] == "left alone: it runs colours 10"
    site.wait_until_serving({"a": "10", "b": "10"})

    def replace_the_pilot(pilot):
        pilot.kill()
        pilot.wait()
        shutil.rmtree(site.folder / "a" / "a")
        site.listener.forget()
        return site.simulate({"a": {}})

    def problems():
        site.listener.wait("edge/a/model/state", lambda s: s.get("code") == "nothing_to_do")
        return [
            row["problems"] for row in json.loads(edge_agent("fleet", "--json", *broker).stdout)
        ]

    pilot = replace_the_pilot(pilot)
    assert problems() == [[], []]
    site.wait_until_serving({"a": "10"})

    site.listener.publish("edge/a/model/in_force", b"", retain=True)
    replace_the_pilot(pilot)
    (differs,), none = problems()
    assert (differs["code"], none) == ("release_differs", [])
    assert "which runs colours 10" in differs["message"]


@pytest.mark.slow
def test_a_failed_rollout_takes_back_only_what_it_ordered(site, edge_agent):
    site.simulate({"a": {}, "b": {}, "c": {"crashes_on": ["new"]}}, probation=0.3)
    assert site.deploy("new", "--device", "a")[0] == 0
    done = site.deploy("new", "--stages", "2,100%")
    assert done == (1, {"a": "active", "b": "reverted", "c": "rolled_back"})
    site.wait_until_serving({"a": "new", "b": "0", "c": "0"})

    (advice,) = (line for line in site.errors.splitlines() if "--revert --from new" in line)
    assert edge_agent(*shlex.split(advice)[1:]).returncode == 0
    site.wait_until_serving(dict.fromkeys("abc", "0"))
