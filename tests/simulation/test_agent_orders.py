"""Upgrades of the agent, beside the other kinds of order and through power cuts."""

import pytest

from agent.signing.minisign import SecretKey
from tests.simulation.device import PROBATION, RECOVERY, camera, counting, simulated


def running(device):
    return device.launcher.launch.key


@pytest.mark.parametrize(
    ("behaviour", "verdict", "reason"),
    [
        ("cannot be imported", "rejected", "it cannot be imported"),
        ("crashes", "rolled_back", "it crashed"),
        ("cannot reach the broker", "rolled_back", "it cannot reach the broker"),
        ("loses a camera", "rolled_back", "the source door stayed down"),
    ],
)
@simulated
async def test_a_bad_release_gives_way_to_the_one_before(device, behaviour, verdict, reason):
    await device.start()
    good = device.upgrade()
    assert await device.verdict("agent") == "active"
    device.upgrade(behaviour)
    assert await device.verdict("agent") == verdict
    assert device.state("agent")["reason"].startswith(reason)
    await device.run(5)
    assert running(device) == good.sha256 and not device.problems
    assert [path.name for path in device.state_dir.glob("releases/*")] == [good.sha256]


@simulated
async def test_a_camera_that_was_down_before_is_not_held_against_a_release(device):
    device.plug("yard", False)
    await device.start(sources={"door": camera("door"), "yard": camera("yard")})
    device.upgrade()
    assert await device.verdict("agent") == "active"


@pytest.mark.parametrize("step", [45, pytest.param(3, marks=pytest.mark.faults)])
@simulated
async def test_a_power_cut_at_any_moment_only_delays_an_upgrade(device, step):
    await device.start()
    for tenths in range(1, 10 * PROBATION + 80, step):
        release = device.upgrade()
        await device.run(tenths / 10)
        await device.cut_power()
        assert await device.verdict("agent") == "active", device.history[-3:]
        assert running(device) == release.sha256


@simulated
async def test_a_spare_board_takes_the_release_among_its_other_orders(device):
    await device.start()
    title = device.deploy(labels=["person", "coach"])
    release = device.upgrade()
    device.set(counting("coach"))
    for _ in range(2):
        for topic in ("model", "agent", "settings"):
            assert await device.verdict(topic) == "active"
        await device.run(60)
        assert (running(device), device.serving()[0]) == (release.sha256, title)
        assert device.overlay == counting("coach")
        await device.replace_board()


@simulated
async def test_a_full_disk_rejects_it_and_changes_nothing(device, monkeypatch):
    await device.start()
    monkeypatch.setattr("agent.system.disk.SPARE_BYTES", 2**60)
    device.upgrade()
    assert await device.verdict("agent") == "rejected"
    assert "not enough disk space" in device.state("agent")["reason"]
    await device.run(1)
    assert running(device) is None and not list(device.state_dir.glob("releases/*"))


@simulated
async def test_a_recovery_key_adds_the_first_upgrade_key_and_ends_a_thiefs_release(device):
    await device.start(updates=device.own["updates"] | {"upgrade_keys": []})
    stolen, new = device.upgrade_key, SecretKey.generate()
    device.upgrade()
    await device.until(lambda: "refused" in device.state("agent"))
    assert not await device.change_keys("add_key", stolen, RECOVERY, "upgrade")
    await device.run(1)
    device.upgrade()
    await device.until(lambda: device.launcher.launch.trial)
    assert not await device.change_keys("add_key", new, RECOVERY, "upgrade", only=True)
    assert await device.verdict("agent", seconds=PROBATION) == "rolled_back"
    await device.run(5)
    assert running(device) is None
    device.upgrade_key = new
    device.upgrade()
    assert await device.verdict("agent") == "active"


@simulated
async def test_an_earlier_order_that_comes_late_waits_for_the_verdict_on_a_release(device):
    await device.start(updates=device.own["updates"] | {"probation": 600})
    late = device.set({"detect": {"conf": 0.4}}, post=False)
    device.upgrade()
    await device.until(lambda: device.launcher.launch.trial)
    device.post(late)
    await device.run(2)
    await device.cut_power()
    assert await device.verdict("agent", seconds=1500) == "active"
    assert await device.verdict("settings", seconds=700) == "active"
