"""Which orders for settings are taken, and what becomes of them among other orders."""

import json
import time
from datetime import datetime, timezone

import pytest

from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.simulation.device import PROBATION, camera, counting, simulated

FIRST, SECOND, THIRD = ({"detect": {"conf": conf}} for conf in (0.1, 0.2, 0.3))
COACH = ["person", "coach"]


async def start(device, **settings):
    await device.start(**settings)
    device.first = device.set(FIRST)
    await device.verdict("settings")
    device.set(SECOND)
    assert await device.verdict("settings") == "active"


def post(device, payload):
    device.broker.retain("edge/d/settings/desired", payload)


def digest(sent):
    return orders.digest(sent.payload)


def applied(device):
    return device.worker.sources["door"].detect.conf


WRONG = {
    "signed": lambda d: d.set(THIRD, key=SecretKey.generate()),
    "signature": lambda d: post(d, d.set(THIRD, post=False).payload.replace(b"0.3", b"0.4")),
    "replayed": lambda d: d.post(d.first),
    "another device": lambda d: d.set(THIRD, device="d2"),
    "another device, other/d": lambda d: d.set(THIRD, prefix="other"),
    "expired": lambda d: d.set(THIRD, expires=datetime(2020, 1, 1, tzinfo=timezone.utc)),
    "built on other settings": lambda d: d.set(THIRD, base=digest(d.first)),
    "other settings than those in force": lambda d: d.set(THIRD, base=None),
    "run it again": lambda d: d.set(FIRST, base=digest(d.first), replaces=d.serial),
    "action": lambda d: post(d, d.order("reset", post=False).payload),
}


@simulated
async def test_a_wrong_order_changes_nothing(device):
    await start(device)
    before = device.state("settings")
    for reason, send in WRONG.items():
        send(device)
        await device.run(1)
        state = dict(device.state("settings"))
        assert reason in state.pop("refused")["reason"]
        assert (state, device.overlay) == (before, SECOND)


@pytest.mark.parametrize(
    ("overlay", "verdict", "reason"),
    [
        ({"sources": {"door": {"max_fsp": 1}}}, "rejected", "unknown key"),
        (counting("coach"), "rejected", "lacks a label"),
        ({"sources": {"door": camera("wrong")}}, "rolled_back", "door never came up: no route"),
        ({"sources": {"yard": camera("wrong")}}, "rolled_back", "yard never came up: no route"),
        ({"sources": {"door": camera("poison")}}, "rolled_back", "stopped: the worker crashed"),
        ({"sources": {"door": {"model": "second"}}}, "rolled_back", "stopped: no model is set"),
        ({"sources": {"door": camera("wrong"), "yard": camera("yard")}}, "rolled_back", "door"),
    ],
)
@simulated
async def test_settings_that_fail_give_way_to_the_old(device, overlay, verdict, reason):
    await start(device, models={"second": None})
    device.set(overlay)
    assert await device.verdict("settings") == verdict
    state = device.state("settings")
    assert reason in state["reason"] and device.overlay == SECOND
    await device.cut_power()
    await device.run(30)
    assert (device.state("settings"), applied(device), device.problems) == (state, 0.2, {})


@simulated
async def test_of_two_operators_at_once_the_second_is_told_and_never_taken_later(device):
    await start(device)
    device.set({"sources": {"door": camera("wrong")}})
    await device.run(1)
    device.set(THIRD)
    for _ in range(2):
        await device.run(30)
        assert "another change is under way" in device.state("settings")["refused"]["reason"]
        await device.cut_power()
    assert device.overlay == SECOND


@pytest.mark.parametrize("seconds", [None, 0.17, 1, 30], ids=["lost", "begun", "applied", "kept"])
@simulated
async def test_a_rollout_takes_back_its_order_however_far_that_got(device, seconds):
    await start(device)
    base, sent = device.state("settings")["in_force"], device.set(THIRD, post=bool(seconds))
    await device.run(seconds or 0)
    device.set(SECOND, "revert_settings", base=base, replaces=sent.order.serial)
    assert await device.verdict("settings", seconds=2) == "active"
    assert (device.overlay, applied(device)) == (SECOND, 0.2)


@simulated
async def test_only_power_cuts_count_against_settings_on_probation(device):
    await start(device)
    device.set(THIRD)
    for stop in [device.restart] * 4 + [device.cut_power] * 3:
        await device.run(3)
        assert device.state("settings")["state"] == "probation"
        await stop()
    assert await device.verdict("settings") == "rejected"
    assert "went down 3 times" in device.state("settings")["reason"] and device.overlay == SECOND


@simulated
async def test_the_same_order_in_other_json_is_no_replay(device):
    await start(device)
    post(device, json.dumps(json.loads(device.settings_record.in_force), indent=2).encode())
    await device.run(1)
    assert "refused" not in device.state("settings")


@pytest.mark.parametrize(
    ("down", "up", "verdict"),
    [(3, None, "rolled_back"), (PROBATION - 3, 8, "active"), (None, None, "active")],
)
@simulated
async def test_only_a_camera_that_was_up_and_stays_down_fails_probation(device, down, up, verdict):
    await start(device, sources={"door": camera("door"), "dead": camera("wrong")})
    device.set({"sources": {"door": {"max_fps": 5}, "dead": {"max_fps": 5}}})
    for seconds, is_in in ((down, False), (up, True)):
        if seconds:
            await device.run(seconds)
            device.plug("door", is_in)
    assert await device.verdict("settings") == verdict


@simulated
async def test_a_camera_that_works_is_not_given_up_for_one_that_does_not(device):
    await start(device)
    device.set({"sources": {"yard": camera("yard"), "shed": camera("wrong")}})
    assert await device.verdict("settings") == "active"
    assert "shed never came up" in device.state("settings")["reason"]

    device.set({"sources": {"yard": camera("yard"), "gate": camera("gate")}})
    await device.run(3)
    device.plug("door", False)  # by chance, so that going back does not bring it back
    assert await device.verdict("settings") == "active"
    assert "gate" in device.worker.sources


@pytest.mark.parametrize("last", ["kept", "failed", "expired"])
@simulated
async def test_a_spare_board_takes_the_settings_in_force_while_a_camera_is_down(device, last):
    await device.start()
    expires = datetime.fromtimestamp(time.time() + 30, timezone.utc) if last == "expired" else None
    sent = device.set(overlay := {"sources": {"yard": camera("yard")}}, expires=expires)
    assert await device.verdict("settings") == "active"
    if last == "failed":
        device.set({"sources": {"yard": camera("wrong")}})
        assert await device.verdict("settings") == "rolled_back"
    device.plug("yard", False)
    await device.run(60)
    await device.replace_board()
    await device.run(60)
    assert (device.overlay, list(device.worker.sources)) == (overlay, ["door", "yard"])
    assert device.broker.retained["edge/d/settings/in_force"] == sent.payload


@pytest.mark.parametrize("latency", [0.01, 3])
@pytest.mark.parametrize("old_label", ["person", "bus"])
@simulated
async def test_a_model_and_then_its_label_reach_an_offline_device(device, old_label, latency):
    """With `bus`, the settings that had stopped naming it were replaced on the broker."""
    await device.start()
    device.set(counting(old_label))
    await device.verdict("settings")
    device.broker.reach(False)
    device.deploy(labels=COACH), device.set(counting("coach"))
    await device.run(1)
    device.broker.latency = latency
    device.broker.reach(True)
    assert (await device.verdict(), await device.verdict("settings")) == ("active", "active")
    assert "rejected" not in [state["state"] for _, state in device.history]


@simulated
async def test_settings_that_overtook_their_model_are_tried_again_when_it_comes(device):
    await device.start()
    device.deploy(labels=COACH, post=False)
    model = device.sent[device.serial]
    device.set(counting("coach"))
    assert await device.verdict("settings") == "rejected"
    device.post(model)
    assert (await device.verdict(), await device.verdict("settings")) == ("active", "active")


@simulated
async def test_settings_wait_for_a_download_only_if_they_need_its_label(device):
    await device.start(updates=device.own["updates"] | {"stall_timeout": 600})
    device.deploy(labels=COACH, post=False)
    model = device.sent[device.serial]
    device.broker.retain("edge/d/model/desired", model.payload)  # with no chunk yet
    device.set(counting("person"))
    assert await device.verdict("settings", PROBATION + 2) == "active"
    device.set(counting("coach"))
    await device.run(100)
    assert (device.state()["state"], device.state("settings")["state"]) == (
        "downloading",
        "checking",
    )
    device.post(model)
    assert await device.verdict("settings") == "active"


@simulated
async def test_a_missing_key_file_costs_only_orders_and_only_while_it_is_missing(device):
    await start(device)
    (device.folder / "k.pub").rename(device.folder / "away")
    await device.cut_power()
    device.set(THIRD)
    await device.run(30)
    assert "k.pub" in device.problems["bad_settings"] and applied(device) == 0.2
    (device.folder / "away").rename(device.folder / "k.pub")
    assert (await device.verdict("settings"), device.problems) == ("active", {})
