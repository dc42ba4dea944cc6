"""A device moves only to a broker that works, and otherwise finds its way back."""

import gc

import pytest

from tests.simulation.device import HOME, simulated

NEW = "mqtt://new:1883"


def broker_of(device):
    return device.state("connection")["broker"]


@pytest.mark.parametrize("url", [NEW, "mqtt://wrong:1883"])
@pytest.mark.parametrize("cut_after", [0.1, 0.2, 0.3, 0.5, 0.7, 1, 10, 60])
@simulated
async def test_a_move_ends_on_a_broker_that_works_whenever_the_power_is_cut(device, url, cut_after):
    device.broker.logins[NEW] = "secret"
    await device.start()
    device.connect(url, "secret")
    await device.run(cut_after)
    await device.cut_power()
    expected = ("active", NEW) if url == NEW else ("rolled_back", HOME)
    assert (await device.verdict("connection"), broker_of(device)) == expected
    device.set({}, "reset_settings")
    assert await device.verdict("settings") == "active"
    assert device.broker.client.settings.name() == expected[1]


@simulated
async def test_a_stored_password_is_not_offered_to_a_new_address(device):
    device.broker.logins |= {HOME: "own", NEW: "own"}
    device.configure(mqtt={"username": "d", "password": "own"})
    await device.start()
    device.connect(NEW)
    assert await device.verdict("connection") == "rolled_back"
    assert "--secret" in device.state("connection")["reason"]


@simulated
async def test_a_password_that_came_too_early_is_used_once_the_broker_has_it(device):
    await device.start()
    device.connect(password="next")
    assert await device.verdict("connection") == "rolled_back"
    await device.cut_power()
    await device.run(3600)
    device.broker.logins[HOME] = "next"
    device.broker.changed.fire()
    await device.run(30)
    assert device.state("connection")["state"] == "active" and device.broker.client


@simulated
async def test_a_spare_board_keeps_its_login_and_an_edit_of_the_file_counts(device):
    device.broker.logins |= {NEW: "secret", "mqtt://third:1883": None}
    await device.start()
    device.connect(NEW, "secret")
    await device.verdict("connection")
    device.configure(mqtt={"url": "mqtt://third:1883"})
    await device.reload()
    await device.run(5)
    assert broker_of(device) == "mqtt://third:1883"
    await device.replace_board()
    await device.run(10)
    assert device.state("connection")["unopened"] == ["mqtt.password"] and device.broker.client


@simulated
async def test_a_reload_ends_the_trial_of_a_move_and_begins_it_again(device):
    await device.start()
    device.connect("mqtt://wrong:1883", "secret")
    await device.run(3)
    device.configure(outbox={"rate": 9})
    await device.reload()
    assert (await device.verdict("connection"), broker_of(device)) == ("rolled_back", HOME)
    gc.collect()  # A task that had failed unseen would now be reported.
