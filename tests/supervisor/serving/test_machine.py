"""Each way in which two features once met badly has its right outcome."""

import pytest

from agent.protocol import ipc
from agent.supervisor.serving.failures import History
from tests.supervisor.serving.device import PROBATION, Device


@pytest.fixture
def device():
    device = Device()
    device.run()
    return device


def install(device, kind="cpu"):
    key = device.deploy(kind)
    device.run(PROBATION)
    assert verdict(device) == "active"
    return key


def verdict(device):
    return device.shown.state["state"]


@pytest.mark.parametrize("kind", ["wrong on the chip", "wrong engine"])
def test_a_file_that_fails_its_known_answers_never_serves(device, kind):
    key = install(device, kind)
    for _ in range(2):
        device.run(600)
        assert device.serving == (key, "onnxruntime")
        assert "fallback" in device.problems
        device.cut_power()


def test_a_blind_file_for_the_chip_is_not_hidden_by_the_one_beside_it(device):
    device.deploy("blind on the chip")
    device.run(600)
    assert (verdict(device), device.serving[0]) == ("rejected", device.local)


def test_a_record_that_cannot_be_read_is_waited_for(device):
    key, before = install(device), device.record
    device.disk_fault = "read"
    device.cut_power()
    device.run(60)
    assert "state_unreadable" in device.problems
    assert "cannot read" in device.shown.state["refused"]["reason"]
    device.disk_fault = None
    device.run(20)
    assert (device.serving[0], device.record, device.problems) == (key, before, {})
    assert "refused" not in device.shown.state


def test_the_previous_model_is_the_one_that_worked(device):
    first, second = install(device), install(device)
    device.damaged.add(second)
    device.cut_power()
    device.run()
    third = install(device)
    assert device.stored == {first, third}
    device.send("revert", third)
    device.run()
    assert (verdict(device), device.serving[0]) == ("active", first)


def test_each_candidate_has_its_own_strikes(device):
    def crash(times):
        for _ in range(times):
            device.crash()
            device.run(1)

    install(device, "chip")
    crash(2)
    key = install(device, "chip")
    crash(2)
    assert device.serving == (key, "hailo")
    crash(1)
    assert device.serving == (key, "onnxruntime")


@pytest.mark.parametrize("loss", ["hang", "crash"])
def test_a_loss_of_the_old_model_is_not_held_against_one_that_waits_to_be_loaded(device, loss):
    device.deploy("cpu")
    while not device.worker.requests:
        device.step()
    getattr(device, loss)()
    device.run(PROBATION)
    assert verdict(device) == "active"


def test_a_hang_of_the_old_model_is_not_held_against_the_one_being_loaded(device):
    device.deploy("cpu")
    while not device.worker.requests:
        device.step()
    device.tell(ipc.Loading(device.worker.requests[0].id))
    device.hang()
    device.run(PROBATION)
    assert verdict(device) == "active"


def test_a_model_too_large_for_the_chip_costs_one_restart_at_most(device):
    install(device, "too large")
    worker = device.worker
    device.run(86_400)
    assert device.worker is worker
    assert "fallback" in device.problems


@pytest.mark.parametrize(("stop", "outcome"), [("reload", "active"), ("cut_power", "rejected")])
def test_only_unclean_stops_count_against_a_model(device, stop, outcome):
    device.deploy("cpu")
    for _ in range(3):
        device.run(1)
        assert verdict(device) == "probation"
        getattr(device, stop)()
    device.run(PROBATION)
    assert verdict(device) == outcome


def test_probation_does_not_pass_while_the_worker_is_dead(device):
    device.deploy("cpu")
    device.run(PROBATION - 1)
    for _ in range(30):
        device.frame()
    device.crash()
    device.now += 2
    device.run()
    assert (verdict(device), device.serving[0]) == ("rolled_back", device.local)


def test_a_verdict_waits_until_it_is_saved(device):
    key = device.deploy("cpu")
    device.run(1)
    device.disk_fault = "write"
    device.run(100)
    assert (verdict(device), device.shown.state["bundle"]) == ("probation", None)
    assert "cannot write" in device.shown.state["reason"]
    device.disk_fault = None
    device.run(10)
    assert (verdict(device), device.record.bundle) == ("active", key)


def test_a_new_path_serves_first_but_on_probation(device):
    old, new = device.local, device.replace_local_files("cpu")
    device.path = "/models/b"
    device.reload()
    device.run(1)
    assert (device.serving[0], device.held, device.seconds_served[old]) == (new, [old], 0)
    device.crash()
    device.run(1)
    assert (device.serving[0], device.held) == (old, [old])
    assert "crashed" in device.problems["model_rejected"]


def test_only_new_models_are_compared(device):
    def first_load():
        while not device.worker.requests:
            assert device.step()
        load = device.worker.requests[0]
        device.run(PROBATION)
        return load.compare

    device.replace_local_files("cpu")
    assert first_load()
    install(device)
    key = device.deploy("cpu")
    assert first_load()
    device.send("revert", key)
    assert not first_load()
    device.send("reset")
    assert not first_load()


def test_loading_between_crashes_does_not_reset_the_wait():
    history, waits = History(), []
    for _ in range(8):
        waits.append(history.fail("crashed", "it hung", now=0).retry_at(blind=False))
        history.failure = None
    assert waits == [30, 60, 120, 240, 480, 960, 1800, 1800]


def test_looking_for_an_absent_chip_does_not_lengthen_the_wait_after_a_crash(device):
    key = install(device, "no chip")
    device.run(86_400)
    device.now = device.wake_at
    device.step()
    look = device.worker.requests[0]
    assert look.candidate.backend == "rknn"
    device.tell(ipc.Loading(look.id))
    device.crash()
    device.run(29)
    assert (device.serving, list(device.problems)) == ((key, "onnxruntime"), ["fallback"])
    device.run(1)
    assert device.problems == {}


def test_a_long_probation_shows_how_far_it_has_got():
    device = Device()
    device.run(1)
    device.deploy("cpu")
    seen = []
    for _ in range(PROBATION + 2):
        device.run(1)
        seen.append((device.shown.state["state"], device.shown.state.get("progress")))
    steps = [("probation", share) for share in (None, 0.25, 0.5, 0.75)]
    assert list(dict.fromkeys(seen)) == [*steps, ("active", None)]
