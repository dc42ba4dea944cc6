"""`config` changes running devices, and takes back what breaks them."""

import json
import signal

import pytest

from tests.support.waiting import free_port

MOVE = "sources.door.lines.exit.points=[[0.6,0],[0.6,1]]"
MOVED = {"sources.door.lines.exit.points": [[0.6, 0], [0.6, 1]]}


def test_a_line_is_moved_in_stages_and_outlives_a_power_cut_and_the_broker(shops):
    daemons = [shops.add(name).start() for name in "ab"]
    before = [daemon.status() for daemon in daemons]
    track = daemons[0].next_result()["detections"][0]["track_id"]

    assert shops.config("set", MOVE, "--stages", "1,100%") == (0, {"a": "active", "b": "active"})
    assert [shops.remote(daemon) for daemon in daemons] == [MOVED, MOVED]
    assert daemons[0].next_result()["detections"][0]["track_id"] == track
    for daemon, status in zip(daemons, before, strict=True):
        since = daemon.messages("status")[daemon.messages("status").index(status) :]
        assert {(each["state"], each["boot"]) for each in since} == {("online", status["boot"])}

    daemons[0].stop(signal.SIGKILL)
    shops.broker.restart()
    daemons[0].heard = shops.broker.listen("edge/a/#")
    daemons[0].start().status()
    (got,) = json.loads(shops.run("config", "get", "--device", "a", "--json").stdout)
    assert got["remote"] == list(MOVED)
    assert got["settings"]["sources"]["door"]["lines"]["exit"]["points"] == [[0.6, 0], [0.6, 1]]


@pytest.mark.faults
def test_a_wrong_url_rolls_back_and_takes_the_earlier_stage_with_it(shops):
    a, b = shops.add("a"), shops.add("b")
    a.start("--source", a.picture).status()  # the flag wins, so this one comes to no harm
    b.start().status()
    url = f"sources.door.url=rtsp://127.0.0.1:{free_port()}/stream"

    states = shops.config("set", url, "sources.door.timeout=0.5", "--stages", "1,100%")
    assert states == (1, {"a": "reverted", "b": "rolled_back"})
    assert "the source door never came up: " in shops.reasons["b"]
    assert b.status() and b.next_result()
    assert shops.remote(a) == shops.remote(b) == {}

    assert shops.config("set", "detect.classes=redd", "--device", "b") == (1, {"b": "rejected"})
    assert "did you mean `red`?" in shops.reasons["b"]
    assert shops.config("set", "sources.door.snapshots=request")[0] == 1
    assert "updates.locked" in shops.reasons["b"]


@pytest.mark.faults
def test_an_offline_device_takes_a_change_on_its_return_and_colleagues_take_turns(shops):
    shops.new_key("colleague")
    daemon = shops.add("a").start()
    daemon.status()
    assert shops.config("set", MOVE) == (0, {"a": "active"})
    daemon.stop()

    def colleague(*words):
        return shops.config("set", "detect.conf=0.5", "--timeout", "0", *words, key="colleague")

    assert shops.config("set", "detect.iou=0.6", "--timeout", "0") == (1, {"a": "offline"})
    assert colleague() == (1, {"a": "skipped"}) and "--trust-key" in shops.reasons["a"]
    trust = "--trust-key", shops.folder / "fleet.pub"
    assert colleague(*trust) == (1, {"a": "skipped"}) and "--replace" in shops.reasons["a"]
    assert colleague(*trust, "--replace") == (1, {"a": "offline"})

    first = daemon.now("settings/state")["serial"]
    daemon.start().now("settings/state", lambda s: s["state"] == "active" and s["serial"] > first)
    assert shops.remote(daemon) == MOVED | {"detect.conf": 0.5}
    assert shops.config("unset", "sources.door", key="colleague") == (0, {"a": "active"})
    assert shops.remote(daemon) == {"detect.conf": 0.5}
    assert shops.config("reset") == (0, {"a": "active"})
    assert shops.remote(daemon) == {}


@pytest.mark.faults
def test_a_dry_run_shows_each_difference_and_no_answer_holds_a_secret(shops):
    yard = f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/hunter2?key=hunter2"
    slips = {"b": "cam/video?user=a&password=hunter2", "c": "rtsp:/cam/user=a_pwd=hunter2_ch=1"}
    daemon = shops.add("a", yard=yard, **slips)
    daemon.configure(mqtt={"url": shops.broker.url, "username": "a", "password": "hunter2"})
    daemon.start().now("status", lambda s: sum("source" in p for p in s["problems"]) == 3)
    assert "cannot read" in shops.run("logs", "--device", "a").stdout

    words = MOVE, "detect.iou=0.70", "sources.yard=null", "--device", "a", "--dry-run"
    plan = shops.run("config", "set", *words).stdout
    assert "points: [[0.9, 0.0], [0.9, 1.0]] -> [[0.6, 0], [0.6, 1]]" in plan
    assert "sources.yard: {" in plan and "iou" not in plan
    assert (
        "sources.yard.url: rtsp://127.0.0.1:" in shops.run("config", "get", "--device", "a").stdout
    )
    assert not [heard for heard in daemon.heard.heard if b"hunter2" in heard.payload]
    assert not [heard for heard in daemon.heard.heard if heard.topic.endswith("desired")]


@pytest.mark.faults
def test_a_forged_or_stale_base_is_never_built_on(shops):
    daemon = shops.add("a").start()
    daemon.status()

    def retained():
        last = {heard.topic: heard.payload for heard in daemon.heard.heard}
        return {t: last[t] for t in map(daemon.topic, ("settings/in_force", "settings/state"))}

    def plant(messages):
        for topic, payload in messages.items():
            daemon.heard.publish(topic, payload, retain=True)

    shops.config("set", "detect.conf=0.9")
    stale = retained()
    shops.config("unset", "detect.conf")
    plant(stale)
    assert shops.config("set", MOVE, "--replace") == (1, {"a": "refused"})
    assert "built on other settings" in shops.reasons["a"] and shops.remote(daemon) == {}

    plant({topic: payload.replace(b"0.9", b"0.8") for topic, payload in stale.items()})
    assert shops.config("set", MOVE) == (0, {"a": "active"})  # it asked the device again
    assert shops.remote(daemon) == MOVED


def test_devices_that_would_never_answer_are_named_at_once(shops, boards):
    boards.add("off", group="shops")
    assert shops.config("set", MOVE) == (1, {"off": "skipped"})
    assert "updates.settings" in shops.reasons["off"]
