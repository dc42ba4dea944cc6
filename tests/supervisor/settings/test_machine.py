"""Which orders for settings are taken, and what becomes of them."""

import json
from dataclasses import replace
from datetime import datetime, timezone

import pytest

from agent.protocol.ipc import SourceState
from agent.signing import orders, settings_orders
from agent.signing.minisign import SecretKey
from agent.supervisor.settings.probation import Health, Probation
from tests.supervisor.settings.device import CAMERAS, DOWN, KEY, SERIALS, UP, Device, digest


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path)
    device.first = device.sign({"n": 1})
    device.send(device.first)
    assert device.send(device.sign({"n": 2}))["state"] == "active"
    return device


def tampered(device):
    return device.sign({"n": 3}).replace(b'\\"n\\":3', b'\\"n\\":4')


def for_a_model(device):
    order = orders.Order(prefix="edge", device="d1", serial=next(SERIALS), action="reset")
    return orders.sign(order, KEY)


WRONG = {
    "signed": lambda d: d.sign({"n": 3}, key=SecretKey.generate()),
    "signature": tampered,
    "replayed": lambda d: d.first,
    "another device": lambda d: d.sign({"n": 3}, device="d2"),
    "another device, other/d1": lambda d: d.sign({"n": 3}, prefix="other"),
    "expired": lambda d: d.sign({"n": 3}, expires=datetime(2020, 1, 1, tzinfo=timezone.utc)),
    "built on other settings": lambda d: d.sign({"n": 3}, base=digest(d.first)),
    "other settings than those in force": lambda d: d.sign({"n": 3}, base=None),
    "run it again": lambda d: d.sign({"n": 1}, base=digest(d.first), replaces=d.state["serial"]),
    "action": for_a_model,
}


@pytest.mark.parametrize(("reason", "write"), WRONG.items(), ids=WRONG)
def test_a_wrong_order_changes_nothing(device, reason, write):
    before = device.state
    state = device.send(write(device))
    assert reason in state.pop("refused")["reason"]
    assert (state, device.overlay) == (before, {"n": 2})


@pytest.mark.parametrize(
    ("overlay", "verdict", "reason"),
    [
        ({"bad": 1}, "rejected", "unknown label"),
        ({"url": "wrong"}, "rolled_back", "the source door never came up: no route to host"),
        ({"crash": 1}, "rolled_back", "the model stopped: it crashed"),
    ],
)
def test_settings_that_fail_give_way_to_the_old(device, overlay, verdict, reason):
    state = device.send(payload := device.sign(overlay))
    assert (state["state"], state["reason"], device.overlay) == (verdict, reason, {"n": 2})
    device.boot()
    assert device.send(payload) == state  # as the broker has kept it


def test_of_two_operators_at_once_the_second_is_told_and_never_taken_later(device):
    first, second = device.sign({"url": "wrong"}), device.sign({"n": 4})
    device.send(first, seconds=1)
    assert "another change is under way" in device.send(second)["refused"]["reason"]
    device.boot()
    assert "another change is under way" in device.send(second)["refused"]["reason"]
    assert device.overlay == {"n": 2}


@pytest.mark.parametrize("seconds", [None, 1, 100], ids=["never came", "on probation", "kept"])
def test_a_rollout_takes_back_its_order_however_far_that_got(device, seconds):
    base, sent = device.state["in_force"], device.sign({"n": 3})
    if seconds:
        device.send(sent, seconds)
    serial = settings_orders.claimed(sent).serial
    state = device.send(device.sign({"n": 2}, "revert_settings", base=base, replaces=serial), 0)
    assert (state["state"], device.overlay) == ("active", {"n": 2})


def test_only_power_cuts_count_against_settings_on_probation(device):
    device.send(device.sign({"n": 3}), seconds=1)
    for _ in range(5):
        device.restart()
        assert device.run(1)["state"] == "probation"
    for _ in range(3):
        device.boot()
        state = device.run(1)
    assert "went down 3 times" in state["reason"] and device.overlay == {"n": 2}


def test_a_board_that_was_replaced_takes_its_predecessors_settings(device):
    retained = device.disk.in_force.encode()
    device.replace_board()
    assert (device.send(retained)["state"], device.overlay) == ("active", {"n": 2})


def test_the_same_order_in_other_json_is_no_replay(device):
    respelt = json.dumps(json.loads(device.disk.in_force), indent=2).encode()
    assert "refused" not in device.send(respelt)


BEFORE = Health({"a": CAMERAS["own"], "b": CAMERAS["own"]}, {"a": UP, "b": DOWN}, serving=True)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({0: {}}, "passed at 30"),  # b was down before
        ({5: {"a": DOWN}}, "the source a stayed down: no route to host at 30"),
        ({25: {"a": DOWN}, 35: {"a": UP}}, "passed at 35"),
        ({29: {"a": DOWN}}, "the source a stayed down: no route to host at 41"),
        ({5: {"a": SourceState("ended")}}, "passed at 30"),
    ],
)
def test_only_a_camera_that_was_up_and_stays_down_fails_probation(changes, verdict):
    probation, health = Probation(BEFORE, 30, 0), BEFORE
    for now in range(100):
        health = replace(health, sources=health.sources | changes.get(now, {}))
        probation.observe(health, now)
        if probation.passed or probation.failure:
            break
    assert f"{probation.failure or 'passed'} at {now}" == verdict
