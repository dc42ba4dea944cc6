"""Each way in which two features once met badly has its right outcome, for orders of models."""

import time

import pytest

from agent.supervisor.serving import blame
from agent.supervisor.serving.failures import History
from agent.supervisor.serving.shown import Shown
from tests.simulation.device import PROBATION, camera, counting, simulated


async def install(device, kind="cpu", **options):
    title = device.deploy(kind, **options)
    assert await device.verdict() == "active", device.state()
    await device.run(5)
    return title


async def crash(device, times, name="default"):
    for _ in range(times):
        await device.run(3)
        await device.crash(name)
        await device.until(lambda: device.serving(name)[0])


@pytest.mark.parametrize("kind", ["wrong on the chip", "wrong engine"])
@simulated
async def test_a_file_that_fails_its_known_answers_never_serves(device, kind):
    await device.start()
    title = await install(device, kind)
    for _ in range(2):
        await device.run(100)
        assert device.serving() == (title, "onnxruntime")
        assert "fallback" in device.problems
        await device.cut_power()


@simulated
async def test_a_blind_file_for_the_chip_is_not_hidden_by_the_one_beside_it(device):
    await device.start()
    device.deploy("blind on the chip")
    assert (await device.verdict(), device.serving()[0]) == ("rejected", device.local)


@simulated
async def test_a_record_that_cannot_be_read_is_waited_for(device):
    await device.start()
    title, before = await install(device), device.record()
    device.disk.fault = "read"
    await device.cut_power()
    await device.run(60)
    assert "state_unreadable" in device.problems and device.serving()[0] == device.local
    assert "cannot read" in device.state()["refused"]["reason"]
    device.disk.fault = None
    await device.run(30)
    assert (device.serving()[0], device.record(), device.problems) == (title, before, {})
    assert "refused" not in device.state()


@simulated
async def test_a_record_that_stays_unreadable_for_an_hour_is_set_aside(device):
    await device.start()
    title = await install(device)
    device.disk.fault = "read"
    await device.cut_power()
    await device.run(3500)
    assert device.record().bundle
    device.lose_record(device.state_dir / "models.json")
    await device.until(lambda: "state_damaged" in device.problems)
    await device.until(lambda: device.serving()[0] == title)


@pytest.mark.parametrize("is_copy_lost", [False, True])
@simulated
async def test_a_damaged_record_costs_no_model(device, is_copy_lost):
    await device.start(local=None)
    titles = {await install(device), newest := await install(device)}
    await device.switch_off()
    (device.lose_record if is_copy_lost else device.damage)(device.state_dir / "models.json")
    device.broker.reach(False)
    for _ in range(2):
        device.switch_on()
        await device.run(10)
        await device.switch_off()
    assert set(device.stored().values()) == titles
    device.broker.retained = {t: p for t, p in device.broker.retained.items() if "-models" not in t}
    device.broker.reach(True)
    device.switch_on()
    await device.run(10)
    assert device.serving()[0] == newest


@simulated
async def test_the_previous_model_is_the_one_that_worked(device):
    await device.start()
    first, _ = await install(device), await install(device)
    device.damage(device.state_dir / "models" / device.record().bundle / "model.onnx")
    await device.cut_power()
    await device.run(5)
    third = await install(device)
    assert set(device.stored().values()) == {first, third}
    device.order("revert", third)
    assert (await device.verdict(), device.serving()[0]) == ("active", first)


@simulated
async def test_each_candidate_has_its_own_strikes(device):
    await device.start()
    await install(device, "chip")
    await crash(device, 2)
    title = await install(device, "chip")
    await crash(device, 2)
    assert device.serving() == (title, "hailo")
    await crash(device, 1)
    assert device.serving() == (title, "onnxruntime")


@simulated
async def test_a_cpu_model_that_crashes_after_its_probation_makes_way_for_the_previous(device):
    await device.start(local=None)
    first = await install(device)
    await crash(device, 4)
    assert not device.problems, "with nothing else to run, it is simply loaded again"
    await install(device)
    await crash(device, 3)
    assert device.serving()[0] == first and "keeps failing" in device.problems["fallback"]


@pytest.mark.parametrize("has_begun", [False, True])
@simulated
async def test_a_hang_of_the_old_model_is_not_held_against_the_new_one(device, has_begun):
    await device.start()
    await install(device, "chip")
    loads, worker = len(device.loads), device.worker
    device.deploy("chip")
    await device.until(
        lambda: len(device.loads) > loads if has_begun else device.record().job.attempts
    )
    await device.hang()
    assert (await device.verdict(), device.worker is worker) == ("active", False)


@simulated
async def test_a_model_too_large_for_the_chip_costs_one_restart_at_most(device):
    await device.start()
    await install(device, "too large")
    worker = device.worker
    await device.run(1000)
    assert device.worker is worker and "fallback" in device.problems


@pytest.mark.parametrize(
    ("stop", "outcome"), [("restart", "active"), ("reload", "active"), ("cut_power", "rejected")]
)
@simulated
async def test_only_unclean_stops_count_against_a_model(device, stop, outcome):
    await device.start()
    device.deploy()
    for _ in range(3):
        await device.run(3)
        assert device.state()["state"] == "probation"
        await getattr(device, stop)()
    assert await device.verdict() == outcome


@simulated
async def test_probation_does_not_pass_while_the_worker_is_dead(device):
    await device.start()
    device.deploy()
    await device.run(PROBATION - 1)
    device.worker.die()
    await device.run(5)
    assert device.state()["state"] == "probation"
    device.worker.crash()
    assert (await device.verdict(), device.serving()[0]) == ("rolled_back", device.local)


@simulated
async def test_a_verdict_waits_until_it_is_saved(device):
    await device.start()
    title = device.deploy()
    await device.run(3)
    device.disk.fault = "write"
    await device.run(100)
    assert (device.state()["state"], device.state()["bundle"]) == ("probation", None)
    assert "cannot write" in device.state()["reason"]
    device.disk.fault = None
    assert (await device.verdict(), device.held()[0]) == ("active", title)


@simulated
async def test_an_order_that_cannot_be_written_down_is_rejected_at_once(device):
    await device.start()
    device.disk.fault = "write"
    device.deploy()
    assert await device.verdict(seconds=2) == "rejected"


@simulated
async def test_a_new_path_serves_first_but_on_probation(device):
    await device.start()
    old = device.local
    device.configure(model=device.write_local("cpu", "other"))
    await device.restart()
    device.loads.clear()
    await device.run(3)
    assert (device.serving()[0], device.held()) == (device.local, [old])
    assert {load.candidate.name for load in device.loads} == {"other"}
    await crash(device, 1)
    for _ in range(2):  # files that crashed are not tried again
        await device.run(30)
        assert (device.serving()[0], device.held()) == (old, [old])
        assert "crashed" in device.problems["model_rejected"]
        await device.restart()


@simulated
async def test_only_new_models_are_compared(device):
    async def is_compared():
        device.loads.clear()
        await device.run(PROBATION + 8)
        return device.loads[0].compare

    await device.start()
    device.write_local("cpu")
    assert await is_compared()
    await install(device)
    title = device.deploy()
    assert await is_compared()
    device.order("revert", title)
    assert not await is_compared()
    device.order("reset")
    assert not await is_compared()


@pytest.mark.parametrize("kinds", [["cpu"], ["blind"], ["blind", "blind"], ["blind", "cpu"]])
@simulated
async def test_a_model_sent_at_night_is_compared_on_the_first_good_frames(device, kinds):
    device.scene_is_empty = True
    await device.start()
    titles = [await install(device, kind) for kind in kinds]
    await device.cut_power()
    await device.run(100)
    assert device.state()["comparing"] and device.serving()[0] == titles[-1]
    device.scene_is_empty = False
    await device.until(lambda: "comparing" not in device.state(), 10)
    verdict = ("rolled_back", device.local) if kinds[-1] == "blind" else ("active", titles[-1])
    assert (device.state()["state"], device.serving()[0]) == verdict
    await device.replace_board()
    await device.run(60)
    assert device.serving()[0] == verdict[1]


@simulated
async def test_labels_bind_late_for_a_fallback_and_a_revert_but_not_for_a_new_model(device):
    await device.start(local=None)
    first, second = await install(device), await install(device, labels=["coach"])
    device.set(counting("coach"))
    assert await device.verdict("settings") == "active"
    device.deploy()
    assert (await device.verdict(), device.state()["code"]) == ("rejected", "unsuited")

    await crash(device, 3)
    assert device.serving()[0] == first
    assert device.problems["rule_idle"].startswith("lines.exit cannot count")
    await device.until(lambda: device.serving()[0] == second and not device.problems)
    device.order("revert", second)
    assert (await device.verdict(), device.serving()[0]) == ("active", first)
    assert list(device.problems) == ["rule_idle"]

    await install(device)  # a rule that is idle already stands in the way of nothing
    device.set(counting("coach") | {"group": "depots"})
    assert await device.verdict("settings") == "active"


@simulated
async def test_a_spare_board_gets_the_model_that_its_predecessor_went_back_to(device):
    await device.start()
    first, second = await install(device), await install(device)
    device.sweep()
    device.order("revert", second)
    await device.verdict()
    device.sweep()
    await device.replace_board()
    await device.run(10)
    assert (device.serving()[0], device.state()["code"]) == (first, "nothing_to_do")


@simulated
async def test_a_camera_that_goes_down_is_not_held_against_a_model(device):
    await device.start()
    device.deploy()
    await device.run(3)
    device.plug("door", False)
    assert await device.verdict(seconds=PROBATION) == "active"


def test_loading_between_crashes_does_not_reset_the_wait():
    history, waits = History(), []
    for _ in range(8):
        waits.append(history.fail("crashed", "it hung", now=0).retry_at(blind=False))
        history.failure = None
    assert waits == [30, 60, 120, 240, 480, 960, 1800, 1800]


def test_looking_for_an_absent_chip_does_not_lengthen_the_wait_after_a_crash():
    history = History()
    for _ in range(8):
        history.fail("absent", "there is no chip", now=0)
    assert history.fail("crashed", "it hung", now=0).retry_at(blind=False) == 30


@simulated
async def test_a_long_probation_shows_how_far_it_has_got(device):
    await device.start()
    await install(device)
    seen = [(s["state"], s.get("progress")) for topic, s in device.history if topic == "model"]
    steps = [("probation", share) for share in (None, 0.25, 0.5, 0.75)]
    assert list(dict.fromkeys(seen))[-5:] == [*steps, ("active", None)]


async def start_two(device, second="chip", is_used=True):
    path = device.write_local(second, "second")
    yard = {"yard": camera("yard", model="second")} if is_used else {}
    await device.start("chip", models={"second": path}, sources=device.own["sources"] | yard)


@simulated
async def test_a_crash_is_traced_to_its_model_whichever_is_on_probation(device):
    await start_two(device)
    device.deploy("chip"), device.deploy("chip", "second")
    await crash(device, 2, "second")  # the first could have been anyone's
    assert await device.verdict() == "active"
    await device.until(lambda: device.state("models/second")["state"] == "probation")
    await crash(device, 1, "second")
    assert await device.verdict("models/second") == "rolled_back"


@simulated
async def test_a_model_that_never_loads_without_a_crash_costs_the_others_few_restarts(device):
    await start_two(device, "crashes")
    await device.run(1000)
    assert 2 <= sum(load.name == "default" for load in device.loads) <= 8


@simulated
async def test_settings_on_probation_do_not_hold_back_the_model_that_they_wait_for(device):
    await start_two(device, is_used=False)
    await crash(device, 1)
    device.set({"sources": {"yard": camera("yard", model="second")}})
    started = time.monotonic()
    while device.state("settings")["state"] != "active":
        assert "worker_restarted" not in device.problems or time.monotonic() < started + 1
        assert time.monotonic() < started + PROBATION + 5
        await device.run(0.1)
    assert device.serving("second")[0]


def test_memory_that_grows_is_put_down_to_the_model_on_trial():
    blames = blame.assign({"default": Shown(on_trial=True), "vehicles": Shown()}, None)
    assert blames == {"vehicles": "none", "default": "sole"}


@simulated
async def test_the_only_copy_of_a_model_is_fetched_again_when_it_is_damaged(device):
    await device.start(local=None)
    title = await install(device)
    device.sweep()
    device.damage(device.state_dir / "models" / device.record().bundle / "model.onnx")
    await device.cut_power()
    await device.until(lambda: "damaged" in device.problems.get("no_model", ""))
    await device.until(lambda: device.serving()[0] == title and not device.problems, 15)


@simulated
async def test_a_model_that_keeps_crashing_cannot_stall_the_probation_of_another(device):
    await device.start("crashes", models={"second": None})
    device.deploy("chip", "second")
    assert await device.verdict("models/second") == "active"


@simulated
async def test_a_spare_board_runs_on_the_cpu_what_its_predecessor_did(device):
    await device.start()
    title = await install(device, "wrong on the chip")
    device.write_local("chip")
    await device.replace_board()
    await device.run(30)
    assert device.serving() == (title, "onnxruntime")
