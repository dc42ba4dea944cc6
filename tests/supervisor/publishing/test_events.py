"""Events reach the broker at least once and in order, whatever goes down in between."""

import base64
import signal
import subprocess
from pathlib import Path

from tests.support.needs import need_program
from tests.support.orders import Operator
from tests.support.outbox import saved_events
from tests.support.waiting import wait_for
from tests.support.walks import ONE_WALK, standing, walking

ACL = Path(__file__).parents[3] / "systemd" / "mosquitto.acl"


def unique(events):
    return list({event["id"]: event for event in events}.values())


def test_events_and_totals_outlive_an_outage_and_a_kill(daemon, broker, tmp_path):
    lasting = ["persistence true", f"persistence_location {tmp_path}/"]
    broker.restart(*lasting)
    subscriber = broker.listen("edge/d1/events/+", session="keeps")
    broker.stop()
    daemon.configure(sources={"cam": walking(tmp_path, walks=3, snapshots="events")})
    daemon.start()
    wait_for(lambda: saved_events(daemon, tmp_path) == 9)
    daemon.stop(signal.SIGKILL)

    broker.start(*lasting)
    daemon.heard = broker.listen("edge/d1/#")
    daemon.start()  # which plays the video again
    wait_for(lambda: len(unique(subscriber.messages("#"))) == 18)
    events = unique(subscriber.messages("#"))
    assert [event["type"] for event in events] == ONE_WALK * 6
    assert [event["seq"] for event in events] == [*range(1, 10)] * 2
    assert {event.get("direction") for event in events} == {None, "out"}
    assert (events[1]["dwell"], events[1]["model"]["name"]) == (0.5, "colours")
    assert base64.b64decode(events[0]["snapshot"]).startswith(b"\xff\xd8")
    daemon.now("counts/cam", lambda c: c["lines"] == {"gate": {"in": {}, "out": {"red": 6}}})
    daemon.now("telemetry", lambda report: report["outbox"]["events"] == 0)


def test_a_track_outlives_a_swap_and_its_visit_closes_when_the_worker_dies(daemon, tmp_path):
    operator = Operator(daemon)
    daemon.configure(sources={"cam": standing(tmp_path)})
    track = daemon.start().wait("events/cam")["track_id"]
    daemon.now("counts/cam", lambda counts: counts["zones"] == {"hall": {"red": 1}})
    operator.install(operator.pack("new"))
    before = daemon.next_result()
    assert before["detections"][0]["track_id"] == track

    daemon.worker().kill()
    wait_for(lambda: len(daemon.messages("events/cam")) == 3)
    _, left, entered = daemon.messages("events/cam")
    assert (left["type"], left["track_id"]) == ("zone_exit", track)
    assert entered["type"] == "zone_enter" and entered["track_id"] > track
    assert daemon.next_result()["frame"]["index"] > before["frame"]["index"], "it began again"


def test_the_acl_suffices_and_an_event_that_it_refuses_is_kept(daemon, broker, tmp_path):
    passwords, acl = tmp_path / "passwords", tmp_path / "acl"
    passwords.write_text("d1:secret\noperator:secret\n")
    subprocess.run([need_program("mosquitto_passwd"), "-U", passwords], check=True)
    acl.write_text(ACL.read_text().replace("pattern write edge/%u/events/+", ""))
    broker.restart("allow_anonymous false", f"password_file {passwords}", f"acl_file {acl}")
    daemon.heard = broker.listen(prepare=lambda c: c.username_pw_set("operator", "secret"))
    intruder = broker.listen(prepare=lambda c: c.username_pw_set("d1", "secret"))
    intruder.publish("edge/d2/status", {"state": "forged"})
    intruder.publish("edge/d1/model/desired", {"state": "forged"})
    operator = Operator(daemon)
    login = {"url": broker.url, "username": "d1", "password": "secret"}
    daemon.configure(mqtt=login, sources={"cam": walking(tmp_path)})
    assert "edge/d1/events/cam" in daemon.start().problem("events_refused")
    assert operator.install(operator.pack("new"))["state"] == "active"

    acl.write_text(ACL.read_text())
    broker.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(unique(daemon.messages("events/cam"))) == 3)
    assert [event["type"] for event in unique(daemon.messages("events/cam"))] == ONE_WALK
    assert daemon.status() and daemon.ask("ping")["ok"]
    assert not any(b"forged" in heard.payload for heard in daemon.heard.heard)
