"""Keys change from afar, no mistake locks a device out, and a removed key never returns."""

import json

import pytest

from agent.signing import orders
from agent.signing.keys_orders import KeysOrder
from agent.signing.minisign import SecretKey
from tests.simulation.device import KEY, RECOVERY, simulated

NEW, THIEF, RELEASE = (SecretKey.generate() for _ in range(3))
OVERLAY = {"detect": {"conf": 0.4}}


def trusted(device, name="trusted"):
    return set(device.state("keys")["keys"][name])


def texts(*keys):
    return {key.public.text for key in keys}


async def change(device, *arguments, **options):
    assert await device.change_keys(*arguments, **options) is None
    assert await device.verdict("keys", seconds=2) == "active"


async def rotate(device, is_online=True):
    for arguments in (("add_key", NEW, KEY), ("remove_key", KEY, NEW)):
        assert await device.change_keys(*arguments) is None
        await device.run(1)
    device.key = NEW
    assert not is_online or trusted(device) == texts(NEW)


async def is_obeyed(device, key):
    genuine, device.key = device.key, key
    sent, device.key = device.set({}, "reset_settings"), genuine
    await device.run(3)
    return device.state("settings")["serial"] == sent.order.serial


def forge(device, signer, earlier, after, action="add_key", key=THIEF, key_list="trusted"):
    """An order that the desk would not send."""
    fields = {"action": action, "key": key.public.text, "key_list": key_list, "after": after}
    order = KeysOrder(**fields, **device._address())
    device.broker.retain("edge/d/keys/desired", orders.sign(order, signer, earlier=earlier))


def chain(device):
    """The links in force, and the digest that the first was built on."""
    last = json.loads(device.broker.retained["edge/d/keys/in_force"])
    links = [*last.pop("earlier"), last]
    return links, json.loads(links[0]["order"])["after"]


def digest(link):
    return orders.digest(json.dumps(link).encode())


@simulated
async def test_a_device_that_was_off_catches_up_and_takes_what_the_old_key_had_sent(device):
    await device.start()
    device.broker.reach(False)
    title, _ = device.deploy(), device.set(OVERLAY)
    await rotate(device, is_online=False)
    device.broker.reach(True)
    assert (await device.verdict(), await device.verdict("settings")) == ("active", "active")
    assert (device.serving()[0], trusted(device)) == (title, texts(NEW))
    assert not await is_obeyed(device, KEY) and await is_obeyed(device, NEW)


@pytest.mark.parametrize("has_new_file", [False, True])
@pytest.mark.parametrize("is_dead_meanwhile", [False, True])
@simulated
async def test_a_spare_board_gets_what_a_removed_key_signed(
    device, has_new_file, is_dead_meanwhile
):
    await device.start()
    title, _ = device.deploy(), device.set(OVERLAY)
    await device.verdict(), await device.verdict("settings")
    device.deploy("broken")  # so that the order in force is not the last one
    await device.verdict()
    device.broker.reach(not is_dead_meanwhile)
    await rotate(device, is_online=not is_dead_meanwhile)
    if not is_dead_meanwhile:
        await device.cut_power()  # it publishes its orders in force again
        await device.run(5)
    if has_new_file:
        (device.folder / "k.pub").unlink()
        NEW.public.write(device.folder / "k.pub")
    await device.replace_board()
    device.broker.reach(True)
    await device.run(30)
    assert (device.serving()[0], device.overlay, trusted(device)) == (title, OVERLAY, texts(NEW))


@simulated
async def test_keys_never_wait_and_an_order_under_way_ends_with_a_stolen_key(device):
    await device.start()
    await change(device, "add_key", NEW)
    device.deploy()
    await device.run(2)
    await change(device, "remove_key", KEY, NEW, signs_again=False)
    assert await device.verdict(seconds=2) == "rejected"
    assert "unknown key" in device.state()["reason"] and device.serving()[0] == device.local


@pytest.mark.parametrize("mishap", ["damage", "loss", "deletion", "access off", "missing file"])
@simulated
async def test_a_removed_key_never_returns(device, mishap):
    await device.start()
    await rotate(device)
    (links, root), whole = chain(device), device.broker.retained["edge/d/keys/desired"]
    await device.switch_off()
    record = device.state_dir / "keys.json"
    for file in {"damage": [record], "loss": device.state_dir.glob("keys*")}.get(mishap, ()):
        device.damage(file)
    for file in device.state_dir.glob("keys.*") if mishap == "deletion" else ():
        file.unlink()
    device.configure(updates=device.own["updates"] | {"access": mishap != "access off"})
    if mishap == "missing file":
        (device.folder / "safe.pub").unlink()
    device.broker.retained["edge/d/keys/in_force"] = json.dumps(links[0]).encode()
    forge(device, KEY, [], root)
    device.switch_on()
    await device.run(5)
    forge(device, KEY, links[:1], digest(links[0]))
    assert not await is_obeyed(device, KEY) and not await is_obeyed(device, THIEF)

    device.broker.retain("edge/d/keys/desired", whole)
    assert await is_obeyed(device, NEW) and trusted(device) == texts(NEW)


@simulated
async def test_no_mistake_locks_a_device_out_and_no_key_gains_a_right(device):
    await device.start()
    await change(device, "add_key", NEW)
    links, _ = chain(device)
    for reason, action, key, key_list in [
        ("would remove itself", "remove_key", KEY, "trusted"),
        ("take an upgrade or a recovery key", "add_key", KEY, "upgrade"),
        ("recovery key cannot be removed", "remove_key", RECOVERY, "trusted"),
    ]:
        assert reason in await device.change_keys(action, key, KEY, key_list)
        forge(device, KEY, links, digest(links[-1]), action, key, key_list)
        await device.run(1)
        assert reason in device.state("keys")["refused"]["reason"]
    await change(device, "add_key", RELEASE, RECOVERY, "upgrade")
    assert trusted(device) == texts(KEY, NEW)
    assert trusted(device, "upgrade") == texts(device.upgrade_key, RELEASE)
    assert not await is_obeyed(device, RELEASE) and not await is_obeyed(device, RECOVERY)


@pytest.mark.parametrize("hides_the_chain", [False, True])
@simulated
async def test_a_recovery_key_overrides_a_thief(device, hides_the_chain):
    await device.start()
    device.serial += 3_600_000  # the thief's serials are ahead
    await change(device, "add_key", THIEF, KEY)
    await change(device, "remove_key", KEY, THIEF)
    device.serial, stolen = 0, device.sent[device.serial]
    device.sent.clear()
    for end in ("desired", "in_force") if hides_the_chain else ():
        device.broker.retained[f"edge/d/keys/{end}"] = b"junk"
    if hides_the_chain:
        await device.change_keys("add_key", NEW, RECOVERY)
        await device.run(1)
        assert "would bring back" in device.state("keys")["refused"]["reason"]
    await change(device, "add_key", NEW, RECOVERY, only=True)
    device.post(stolen)
    assert not await is_obeyed(device, THIEF) and trusted(device) == texts(NEW)


@simulated
async def test_editing_the_keys_in_the_file_starts_a_new_chain(device):
    await device.start()
    await rotate(device)
    RELEASE.public.write(device.folder / "other.pub")
    device.configure(updates=device.own["updates"] | {"trusted_keys": ["other.pub"]})
    await device.reload()
    await device.run(5)
    assert trusted(device) == texts(RELEASE) and not device.problems
    await change(device, "add_key", THIEF, RELEASE)
    assert trusted(device) == texts(RELEASE, THIEF)


@simulated
async def test_a_spare_board_gets_the_model_that_was_reverted_to_after_two_changes_of_key(device):
    await device.start()
    titles = []
    for _ in range(2):
        titles.append(device.deploy())
        assert await device.verdict() == "active"
    await rotate(device)
    await change(device, "add_key", RELEASE)
    await change(device, "remove_key", NEW, RELEASE)
    device.key = RELEASE
    device.order("revert", titles[1])
    assert await device.verdict() == "active"
    await device.replace_board()
    await device.run(60)
    assert device.serving()[0] == titles[0]


@pytest.mark.parametrize("moment", ["before a revert", "on probation"])
@simulated
async def test_a_spare_board_gets_the_release_that_a_removed_key_signed(device, moment):
    await device.start()
    release = device.upgrade()
    if moment == "on probation":
        await device.until(lambda: device.launcher.launch.trial)
    else:
        assert await device.verdict("agent") == "active"
        later = device.upgrade()
        assert await device.verdict("agent") == "active"
    await change(device, "add_key", RELEASE, device.upgrade_key, "upgrade")
    await change(device, "remove_key", device.upgrade_key, RELEASE, "upgrade")
    device.upgrade_key = RELEASE
    if moment == "before a revert":
        device.order_release("revert", later.version)
    assert await device.verdict("agent") == "active"
    device.broker.retain("edge/d/agent/desired", b"")
    await device.replace_board()
    await device.run(90)
    assert device.launcher.launch.key == release.sha256


@simulated
async def test_a_key_file_that_returns_does_not_bring_back_a_removed_key(device):
    (device.folder / "safe.pub").rename(away := device.folder / "away")
    await device.start()
    await rotate(device)
    away.rename(device.folder / "safe.pub")
    await device.cut_power()
    await device.run(15)
    assert trusted(device) == texts(NEW) and not await is_obeyed(device, KEY)
