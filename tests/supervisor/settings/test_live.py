"""A reload applies only the difference, and the rest of the device carries on."""

import json
import signal

import pytest

from tests.support.waiting import wait_for

EVERYWHERE = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
MOST = {"polygon": [[0, 0], [0.9, 0], [0.9, 1], [0, 1]]}


def reload(daemon, **settings):
    boot = daemon.now("status")["boot"]
    daemon.configure(**settings)
    daemon.process.send_signal(signal.SIGHUP)
    return daemon.now("status", lambda s: s["boot"] != boot and s["state"] == "online")


def told(daemon, source):
    events = {event["id"]: event for event in daemon.messages(f"events/{source}")}.values()
    return [(event["type"], event["name"], event.get("reason")) for event in events]


def retained(broker, topic):
    listener = broker.listen("#")
    listener.wait("edge/d1/status")
    listener.publish("mark", {"last": True})
    listener.wait("mark")
    return [json.loads(heard.payload) for heard in listener.heard if heard.topic == topic]


@pytest.mark.slow
def test_only_what_changed_starts_afresh(daemon, broker):
    zones = {"same": EVERYWHERE, "moved": EVERYWHERE}
    sources = {name: daemon.source(zones=zones) for name in ("kept", "reopened", "gone")}
    daemon.configure(sources=sources, home_assistant={"enabled": True})
    home = broker.listen("homeassistant/#")
    daemon.start().status()
    wait_for(lambda: all(len(told(daemon, name)) == 2 for name in sources))
    worker, before = daemon.worker().pid, daemon.next_result(source="kept")

    status = reload(
        daemon,
        group="gates",
        sources={
            "kept": daemon.source(zones=zones | {"moved": MOST}, motion=True),
            "reopened": daemon.source(zones=zones, max_fps=15),
            "new": daemon.source(),
        },
    )
    assert (status["group"], list(status["sources"])) == ("gates", ["kept", "new", "reopened"])
    after = daemon.next_result(source="kept")
    assert after["detections"][0]["track_id"] == before["detections"][0]["track_id"]
    assert daemon.next_result(source="new") and daemon.worker().pid == worker
    wait_for(lambda: (len(told(daemon, "kept")), len(told(daemon, "reopened"))) == (4, 6))
    assert told(daemon, "kept")[2:] == [
        ("zone_exit", "moved", "settings"),
        ("zone_enter", "moved", None),
    ]
    assert {reason for _, _, reason in told(daemon, "gone")[2:]} == {"settings"}
    assert "offline" not in [status["state"] for status in daemon.messages("status")]

    def names(config):
        return {entity.get("name", "").split(" ")[0] for entity in config["components"].values()}

    assert "gone" not in names(home.wait("homeassistant/#", lambda config: "new" in names(config)))
    assert retained(broker, "edge/d1/counts/kept")
    assert (
        retained(broker, "edge/d1/counts/gone") == retained(broker, "edge/d1/presence/gone") == []
    )

    daemon.stop(signal.SIGKILL)
    will = daemon.status("offline")
    assert (will["boot"], will["group"]) == (status["boot"], "gates")
    daemon.configure(sources={"kept": daemon.source()})
    daemon.start().status()
    wait_for(lambda: not retained(broker, "edge/d1/counts/new"))


@pytest.mark.parametrize("more", [{}, pytest.param({"outbox": {"rate": 9}}, id="with a restart")])
def test_a_mistyped_label_is_refused_and_the_old_settings_stay(daemon, more):
    daemon.start().status()
    worker = daemon.worker().pid
    daemon.configure(detect={"classes": ["redd"]}, **more)
    daemon.process.send_signal(signal.SIGHUP)
    assert "did you mean `red`?" in daemon.problem("bad_settings")
    assert daemon.next_result()["detections"]

    reload(daemon, detect={"classes": ["red"]})
    assert (daemon.worker().pid != worker) == bool(more) == ('"keys": ["outbox"]' in daemon.log)
