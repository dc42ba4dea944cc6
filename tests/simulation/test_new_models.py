"""A signed order adds a named model that the device's file does not list."""

from agent.signing.minisign import SecretKey
from tests.simulation.device import simulated

USING = {"sources": {"door": {"model": "second"}}}


@simulated
async def test_it_outlives_a_reload_a_power_cut_and_the_board(device):
    await device.start()
    title = device.deploy(name="second")
    assert await device.verdict("models/second") == "active"
    device.set(USING)
    assert await device.verdict("settings") == "active"
    worker = device.worker
    await device.reload()
    await device.run(5)
    assert device.worker is worker
    for mishap in (device.cut_power, device.replace_board):
        await mishap()
        await device.run(30)
        assert device.serving("second")[0] == title and not device.problems


@simulated
async def test_a_device_that_was_off_takes_a_new_key_its_model_and_the_settings(device):
    await device.start()
    device.broker.reach(False)
    await device.change_keys("add_key", key := SecretKey.generate())
    device.key = key
    title = device.deploy(name="second")
    device.set(USING)
    device.broker.reach(True)
    assert await device.verdict("settings") == "active"
    assert device.serving("second")[0] == title


@simulated
async def test_an_order_of_a_stranger_or_for_another_name_adds_nothing(device):
    await device.start()
    worker = device.worker
    title = device.deploy(name="second", post=False)
    moved = device.order("install", title, "second", post=False)
    device.broker.retain("edge/d/models/vans/desired", moved.payload)
    device.key = SecretKey.generate()
    device.deploy(name="second")
    await device.run(30)
    assert device.worker is worker and not (device.state_dir / "named").exists()
