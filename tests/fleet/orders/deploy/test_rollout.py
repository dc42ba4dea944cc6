"""A release reaches a stage only after the one before has passed, and is taken back if it fails."""

import json
import signal

import pytest

from agent.config.broker import Mqtt
from agent.fleet import watcher
from agent.fleet.orders.kinds.model import ModelRequest
from agent.fleet.orders.recorder import Recorder
from agent.fleet.orders.rollout import Rollout, make_plan, parse_stages
from agent.fleet.orders.sender import OrderSender
from agent.signing import orders
from agent.signing.minisign import SecretKey
from tests.fleet.boards import install_order, status
from tests.fleet.retained_relay import no_retained_for_wildcards
from tests.support.models import colour_detector
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_three_real_daemons_take_a_good_release_and_give_back_a_bad_one(
    site, make_daemon, edge_agent
):
    daemons = [make_daemon(name, group="gates", updates=site.updates) for name in "abc"]
    daemons[1].configure(detect={"classes": ["red", "blue"]})
    for daemon in daemons:
        daemon.configure(sources={"cam": daemon.source(max_fps=2)})
        daemon.start()
    for daemon in daemons:
        daemon.status()

    def all_see_red_with(version):
        for daemon in daemons:
            result = daemon.next_result(lambda result: result["model"]["version"] == version)
            assert [found["label"] for found in result["detections"]] == ["red"]

    assert site.deploy("good", "--stages", "1,50%,100%") == (0, dict.fromkeys("abc", "active"))
    assert site.stages() == ["a", "b", "c"]
    all_see_red_with("good")

    site.listener.forget()  # only the second device needs the label that this release lacks
    done = site.deploy("bad", "--stages", "1,50%,100%", labels=("red", "green", "cyan"))
    assert done == (1, {"a": "reverted", "b": "rejected", "c": "skipped"})
    assert "blue" in site.reasons["b"]
    assert site.stages() == ["a", "b"]
    all_see_red_with("good")

    rows = json.loads(edge_agent("fleet", "--json", "--broker", site.broker.url).stdout)
    assert [row["device"] for row in rows] == ["b", "a", "c"]
    assert rows[0]["update"]["state"] == "rejected" and not rows[1]["failed_rollouts"]
    assert all(row["memory_bytes"] > 10e6 and row["fps"] is not None for row in rows)


@pytest.mark.slow
def test_failures_count_against_the_limit(site):
    devices = {name: {"crashes_on": ["worst"]} for name in "abcdef"}
    devices["a"]["crashes_on"] += ["flaky", "worse"]
    devices["f"]["crashes_on"] += ["worse"]
    site.simulate(devices, probation=0.5)

    code, verdicts = site.deploy("worst", "--stages", "1,50%,100%")
    assert (code, verdicts) == (1, {"a": "rolled_back"} | dict.fromkeys("bcdef", "skipped"))
    assert [sent.device for sent in site.orders()] == ["a"]

    site.listener.forget()  # within the limit, the next in line takes the failed one's turn
    code, verdicts = site.deploy("flaky", "--stages", "1,50%,100%", "--max-failures", "1")
    assert (code, verdicts) == (1, {"a": "rolled_back"} | dict.fromkeys("bcdef", "active"))
    assert site.stages() == ["a", "b", "c d", "e f"]

    code, verdicts = site.deploy("worse", "--stages", "1,50%,100%", "--max-failures", "20%")
    assert code == 1
    assert verdicts == dict.fromkeys("af", "rolled_back") | dict.fromkeys("bcde", "reverted")
    site.wait_until_serving({"a": "0"} | dict.fromkeys("bcdef", "flaky"))


@pytest.mark.slow
def test_an_offline_device_blocks_nothing_and_takes_the_release_on_its_return(site):
    site.simulate({"a": {}}).kill()
    site.simulate({"b": {}, "c": {}})
    site.listener.wait("edge/a/status", lambda said: said["state"] == "offline")
    done = site.deploy("new", "--stages", "1,100%")
    assert done == (0, {"a": "offline", "b": "active", "c": "active"})
    assert site.stages() == ["b", "c", "a"]
    site.simulate({"a": {}}, serving="new")


@pytest.mark.slow
def test_an_interrupted_rollout_carries_on_with_the_same_orders(site):
    devices = site.simulate({name: {} for name in "abcd"}, probation=2)
    first = site.start("new", "--stages", "1,2,100%")
    site.listener.wait("edge/b/model/state", lambda state: state["state"] == "probation")
    devices.send_signal(signal.SIGSTOP)  # so that it is still on probation for the second run
    first.send_signal(signal.SIGINT)
    assert "Run again" in first.communicate()[1]
    second = site.start("new", "--stages", "1,2,100%")
    wait_for(lambda: len(site.orders()) > 2)
    devices.send_signal(signal.SIGCONT)
    assert site.finish(second) == (0, dict.fromkeys("abcd", "active"))
    assert len({(sent.device, sent.serial) for sent in site.orders()}) == 4
    site.wait_until_serving(dict.fromkeys("abcd", "new"))


@pytest.mark.slow
def test_a_broker_that_restarts_and_forgets_only_delays_a_rollout(site):
    site.simulate({name: {} for name in "abc"}, probation=1)
    rollout = site.start("new", "--stages", "1,100%")
    site.listener.wait("edge/a/model/desired")
    site.broker.restart()
    assert site.finish(rollout) == (0, dict.fromkeys("abc", "active"))


async def test_devices_that_drop_out_together_are_not_all_sent_an_unproven_release(
    boards, broker, monkeypatch
):
    monkeypatch.setattr(watcher, "RETURN_SECONDS", 0)
    boards.add(*"abcdef")
    release = ModelRequest("install", orders.claimed(install_order("a", 1)).bundle)

    def pass_and_lose_the_others(client, _, message):
        for name in "bcdef":
            client.publish(f"edge/{name}/status", json.dumps(status("offline")))
        verdict = {"serial": orders.claimed(message.payload).serial, "state": "active"}
        client.publish("edge/a/model/state", json.dumps(verdict))

    first = broker.listen("edge/a/model/desired")
    first.client.on_message = pass_and_lose_the_others
    async with watcher.follow(Mqtt(url=broker.url)) as fleet:
        plan = make_plan(list(fleet.devices.values()), release, parse_stages("1,3,100%"))
        sender = OrderSender(fleet, SecretKey.generate(), 60)
        rollout = Rollout(sender, release, plan, Recorder(fleet, release, plan.queue))
        assert "to fill stage 2" in await rollout.run()
    assert [sender.outcomes[name].state for name in "abcdef"] == ["active", *["skipped"] * 5]


def test_a_list_of_devices_does_without_wildcards(site):
    site.simulate({name: {} for name in "abcdef"})
    (listed := site.folder / "devices").write_text("a\nb\nc\nd\ne\n")
    with no_retained_for_wildcards(site.broker) as url:
        done = site.deploy("new", "--stages", "1,100%", "--devices", listed, url=url)
    assert done == (0, dict.fromkeys("abcde", "active"))
    assert site.stages() == ["a", "b c d e"]


def test_a_dry_run_shows_the_plan_and_sends_nothing(boards, broker, edge_agent, tmp_path):
    boards.add(*(f"d{number}" for number in range(1, 5)), backends=["hailo", "onnxruntime"])
    boards.add("d0", state="degraded")
    boards.add("away", state="offline")
    boards.add("camera", backends=["nnie"])
    boards.add("other", group="yards")
    everything = broker.listen("#")
    model = colour_detector(tmp_path / "colours.onnx")
    flags = ["--group", "gates", "--stages", "1,30%,100%", "--max-failures", "20%", "--no-check"]
    done = edge_agent("deploy", model, *flags, "--version", 2, "--dry-run", "--broker", broker.url)
    assert done.stdout.splitlines() == [
        "Would install colours 2 (0.0 MB).",
        "Stage 1 (1): d1",
        "Stage 2 (1): d2",
        "Stage 3 (3): d3 d4 d0",
        "Offline, to take it on return (1): away",
        "No file suits their backends, so skipped (1): camera",
        "Now on yolov8n 7 (7): away camera d0 d1 d2 d3 d4",
        "Past 1 failed, it stops and rolls back.",
    ]
    assert all(heard.retained for heard in everything.heard)


@pytest.mark.parametrize("text", ["", "0", "10,5", "50%,10%", "101%", "1,,2", "half", "-1"])
def test_stages_that_make_no_sense_are_refused(text):
    with pytest.raises(ValueError, match=r"must rise|no number"):
        parse_stages(text)
