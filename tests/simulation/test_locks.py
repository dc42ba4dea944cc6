"""A lock can be added from afar and never removed, and it keeps privacy masks where they are."""

import json
from functools import partial

import pytest

from agent.config.overlay import merged
from agent.signing import secrets
from tests.simulation.device import camera, simulated
from tests.simulation.test_keys_orders import THIEF, rotate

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


@pytest.mark.parametrize("action", ["set_settings", "revert_settings"])
@simulated
async def test_the_picture_under_a_mask_is_not_moved_by_removing_a_key_of_the_file(device, action):
    device.configure(sources={"door": camera("door", privacy=MASK, rotate=180)})
    await device.start()
    await send(device, door(rotate=None), action)
    assert running(device).rotate == 180


@simulated
async def test_a_url_that_does_not_open_gives_no_way_to_another_picture_of_its_server(device):
    await device.start()
    assert await send(device, door(url="rtsp://door/1", privacy=MASK)) == "active"
    await send(device, door(url="rtsp://door/sealed:" + "A" * 100), "revert_settings")
    assert await send(device, door(url="rtsp://door/2")) == "rejected"
    assert running(device).url == "rtsp://door/1"


@pytest.mark.parametrize("action", ["set_settings", "revert_settings"])
@pytest.mark.parametrize(
    ("kept", "change"),
    [
        (door(privacy=MASK), door(tls_verify=False)),
        ({"updates": {"locked": ["password"]}}, door(url="rtsps://me@other/")),
        ({"updates": {"locked": ["password"]}}, door(url="rtsps://me@other/", password="mine")),
    ],
)
@simulated
async def test_a_password_that_a_lock_keeps_goes_to_no_other_address(device, kept, change, action):
    await device.start()
    overlay = merged(kept, door(url="rtsps://me@door/", password="secret"))
    assert await send(device, overlay) == "active"
    assert await send(device, overlay | {"detect": {"conf": 0.4}}) == "active"
    await send(device, change, action)
    assert "other" not in running(device).url and running(device).tls_verify is not False


@simulated
async def test_a_spare_board_has_the_locks_and_masks_that_outlived_a_reset(device):
    await device.start()
    assert await send(device, door(privacy=MASK)) == "active"
    for conf in (0.3, 0.4):
        overlay = {"detect": {"conf": conf}, "updates": {"locked": ["zones"]}}
        assert await send(device, overlay) == "active"
    assert await send(device, {}, "reset_settings") == "active"
    assert len(device.settings_record.orders) == 2
    await rotate(device)
    for _ in range(2):
        await device.replace_board()
        await device.run(30)
        assert set(running(device).privacy) == {"window"}
        assert device.state("settings")["locked"] == ["snapshots", "zones"]


@simulated
async def test_a_spare_board_takes_no_lock_that_a_stranger_has_signed(device):
    await device.start()
    stranger = device.set({"updates": {"locked": ["zones"]}}, key=THIEF, post=False)
    assert await send(device, {}, "reset_settings") == "active"
    await device.switch_off()
    in_force = json.loads(device.broker.retained["edge/d/settings/in_force"])
    in_force["previous"] = [json.loads(stranger.payload), 1, {}]
    device.broker.retained["edge/d/settings/in_force"] = json.dumps(in_force).encode()
    await device.replace_board()
    await device.run(30)
    assert device.state("settings")["locked"] == ["snapshots"]


def gives_pictures(device):
    return running(device).snapshots != "never" or running(device).audit


@pytest.mark.parametrize("loss", ["board", "record", "board, with a forged order in force"])
@simulated
async def test_no_picture_leaves_a_board_that_has_yet_to_learn_its_masks(device, loss):
    await device.start(sources={"door": camera("door", snapshots="events", audit=True)})
    assert await send(device, door(privacy=MASK)) == "active"
    await device.switch_off()
    device.broker.reach(False)
    if loss == "record":
        device.lose_record(device.state_dir / "settings.json")
        device.switch_on()
    else:
        await device.replace_board()
    if "forged" in loss:
        forged = device.set({}, key=THIEF)
        device.broker.retained["edge/d/settings/in_force"] = forged.payload
    await device.run(5)
    await device.reload()
    await device.run(5)
    assert not gives_pictures(device)

    device.broker.reach(True)
    if "forged" in loss:
        await device.run(60)
        assert "pictures are off" in str(device.broker.retained["edge/d/status"]["warnings"])
        device.set(door(privacy=MASK))
    await device.until(lambda: gives_pictures(device))
    assert set(running(device).privacy) == {"window"}
    await device.run(1)
    assert "pictures are off" not in str(device.broker.retained["edge/d/status"])


@simulated
async def test_a_spare_board_keeps_pictures_off_for_a_source_that_uses_a_named_model(device):
    device.configure(updates=device.own["updates"] | {"locked": []})
    await device.start(sources={"door": camera("door", snapshots="events")})
    device.deploy()
    device.deploy(name="second")
    assert await device.verdict("models/second") == "active"
    locked = door(model="second", snapshots="never") | {"updates": {"locked": ["snapshots"]}}
    assert await send(device, locked) == "active"
    await device.switch_off()
    retained = device.broker.retained
    for topic in [topic for topic in retained if topic.startswith("edge-models/")]:
        del retained[topic]  # The spare board now waits long for its models.
    await device.replace_board()
    for _ in range(20):
        await device.run(1)
        assert not gives_pictures(device)


@simulated
async def test_a_board_that_replaces_none_needs_the_broker_only_once_to_give_pictures(device):
    await device.start(sources={"door": camera("door", snapshots="events")})
    assert gives_pictures(device)
    device.broker.reach(False)
    await device.cut_power()
    await device.run(5)
    assert gives_pictures(device)


@simulated
async def test_a_source_whose_settings_are_left_out_gives_no_picture_that_they_forbid(device):
    await device.start(sources={"door": camera("door", snapshots="events")})
    turned = door(lines={"exit": {"classes": ["bus"]}}, rotate=90, privacy=MASK)
    assert await send(device, turned) == "active"
    device.configure(sources={"door": camera("door", snapshots="events", lines={})})
    await device.replace_board()
    await device.run(30)
    assert running(device).rotate != 90 and not gives_pictures(device)


@pytest.mark.parametrize("lock", ["yard", "sources"])
@simulated
async def test_a_camera_from_afar_stays_when_its_name_is_locked(device, lock):
    await device.start()
    overlay = {"sources": {"yard": camera("yard")}, "updates": {"locked": [lock]}}
    assert await send(device, overlay) == "active"
    await device.run(5)
    assert running(device, "yard").url == "rtsp://yard/"


@pytest.mark.parametrize("lock", ["door", "password"])
@simulated
async def test_a_spare_board_can_be_sent_a_locked_password_again(device, lock):
    def sealed(password):
        key = bytes.fromhex(device.broker.retained["edge/d/status"]["device_key"])
        overlay = door(url="rtsp://me@door/", password=password) | {"updates": {"locked": [lock]}}
        return secrets.sealed(overlay, partial(secrets.seal, key, None))

    await device.start()
    assert await send(device, sealed("secret")) == "active"
    await device.replace_board()
    await device.run(30)
    assert await send(device, sealed("secret")) == "active"
    assert running(device).address().password == "secret"
    assert await send(device, sealed("other")) == "rejected"


MANY = [{"updates": {"locked": [f"{letter}{n}" for n in range(40)]}} for letter in "ab"]


@pytest.mark.parametrize(
    "overlays",
    [
        [{"sources": None, "updates": {"locked": ["sources"]}}],
        [door(url="rtsp://[", privacy=MASK), door(tls_verify=False)],
        MANY,
    ],
)
@simulated
async def test_nothing_that_a_lock_keeps_stops_the_device(device, overlays):
    await device.start()
    for overlay in overlays:
        await send(device, overlay, "revert_settings")
    await device.cut_power()
    await device.run(5)
    assert await send(device, {}, "reset_settings") == "active"
