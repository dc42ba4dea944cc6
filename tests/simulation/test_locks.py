"""A lock can be added from afar and never removed, and it keeps privacy masks where they are."""

import pytest

from tests.simulation.device import camera, simulated

MASK = {"window": {"polygon": [[0, 0], [0.5, 0], [0, 0.5]]}}
LINE = {"points": [[0, 0], [1, 1]]}


def door(**keys):
    return {"sources": {"door": keys}}


async def send(device, overlay, action="set_settings", **fields):
    device.set(overlay, action, **fields)
    return await device.verdict("settings")


def running(device, name="door"):
    return device.worker.sources[name]


@simulated
async def test_a_lock_from_afar_keeps_its_keys_as_they_are_for_good(device):
    device.configure(updates=device.own["updates"] | {"locked": []})
    await device.start()
    assert await send(device, door(snapshots="request")) == "active"
    assert await send(device, {"updates": {"locked": "snapshot"}}) == "rejected"
    done = door(lines={"exit": LINE}) | {"updates": {"locked": ["snapshots", "lines"]}}
    assert await send(device, done) == "active"
    assert await send(device, done | {"detect": {"conf": 0.4}}) == "active"
    assert await send(device, {}, "reset_settings") == "active"
    await device.cut_power()
    await device.run(5)
    assert device.state("settings")["locked"] == ["snapshots", "lines"]
    for change in (door(snapshots="events"), door(snapshots_full=True), door(lines=None)):
        assert await send(device, change | {"updates": {"locked": []}}) == "rejected"
        assert "lock" in device.state("settings")["reason"]
    assert (list(running(device).lines), running(device).snapshots) == (["exit"], "never")


@pytest.mark.parametrize("place", ["file", "overlay", "overlay that is rolled back"])
@simulated
async def test_a_mask_outlives_everything_and_its_picture_stays(device, place):
    if place == "file":
        device.configure(sources={"door": camera("door") | {"privacy": MASK}})
    await device.start()
    if place == "overlay":
        assert await send(device, door(privacy=MASK)) == "active"
    elif place != "file":
        device.unplugged.add("yard")
        sources = {"door": {"privacy": MASK}, "yard": camera("yard")}
        assert await send(device, {"sources": sources}) == "rolled_back"
    smaller = {"window": {"polygon": [[0, 0], [0.1, 0], [0, 0.1]]}}
    changes = [{"privacy": each} for each in (None, {"window": None}, smaller)]
    changes += [{"health": False}]
    for change in [*changes, {"rotate": 180}, {"flip": "both"}, {"size": "9x9"}, camera("other")]:
        assert await send(device, door(**change)) == "rejected"
        assert "a lock keeps" in device.state("settings")["reason"]
    assert await send(device, door(privacy={"till": smaller["window"]})) == "active"
    assert await send(device, {"sources": {"door": None}}) == "active"
    assert await send(device, {}, "reset_settings") == "active"
    await device.cut_power()
    await device.run(5)
    assert set(running(device).privacy) == {"window", "till"}


@simulated
async def test_a_masked_camera_takes_a_new_login_and_a_revert_does_not_turn_it(device):
    await device.start()
    turned = door(url="rtsp://me:one@door/", rotate=90, privacy=MASK)
    assert await send(device, turned) == "active"
    turned["sources"]["door"]["url"] = "rtsp://me:two@door/"
    assert await send(device, turned) == "active"
    assert await send(device, door(rotate=180), "revert_settings") == "active"
    assert (running(device).rotate, running(device).address().password) == (90, "two")


@simulated
async def test_with_no_lock_a_mask_can_be_removed(device):
    device.configure(updates=device.own["updates"] | {"locked": []})
    await device.start()
    assert await send(device, door(privacy=MASK)) == "active" and running(device).privacy
    assert await send(device, door(rotate=90)) == "active" and not running(device).privacy
