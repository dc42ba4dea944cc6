"""What an earlier release stored on a device is whole after an upgrade."""

import hashlib

import pytest

from tests.support.daemon import COMMAND
from tests.support.outbox import saved_events
from tests.support.releases import PROJECT, Release
from tests.support.waiting import wait_for
from tests.support.walks import ONE_WALK, walking

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(600)]


def serving(daemon):
    return daemon.next_result(lambda result: result["detections"], source="cam")["model"]["version"]


def test_models_serials_events_and_totals_outlive_an_upgrade(site, commit, tmp_path):
    installed, daemon = Release.install(commit, tmp_path), site.device("d1")
    subscriber = site.listen("edge/d1/events/+", session="keeps")
    orders = site.listen("edge/d1/model/desired")
    daemon.start(command=[installed.command]).status()
    for version in "12":
        assert site.deploy(installed.command, *site.model(version)) == {"d1": "active"}
    before = daemon.now("model/state", lambda state: state["state"] == "active")
    daemon.stop()

    site.broker.stop()
    daemon.configure(sources={"cam": daemon.source(), "door": walking(tmp_path, walks=3)})
    daemon.start(command=[installed.command])
    wait_for(lambda: saved_events(daemon, tmp_path) == 9)
    daemon.stop()

    installed.upgrade()
    (package,) = installed.venv.glob("lib/*/site-packages/agent")
    assert modules_of(package) == modules_of(PROJECT / "agent")
    site.broker.start(*site.broker_config)
    daemon.heard = site.listen("edge/d1/#")
    daemon.configure(sources={"cam": daemon.source(), "door": walking(tmp_path, walks=1)})
    boot = daemon.start(command=[installed.command]).status()["boot"]

    assert serving(daemon) == "2"
    after = daemon.now("model/state", lambda state: state["boot"] == boot and state["active"])
    for field in ("serial", "state", "active", "bundle"):
        assert after[field] == before[field]
    daemon.now("counts/door", lambda c: c["lines"] == {"gate": {"in": {}, "out": {"red": 4}}})

    spent = orders.heard[0].payload
    daemon.heard.publish(daemon.topic("model", "desired"), spent, retain=True)
    refused = daemon.wait("model/state", lambda state: "refused" in state)["refused"]
    assert refused["digest"] == hashlib.sha256(spent).hexdigest()
    assert "serial" in refused["reason"]
    assert serving(daemon) == "2"

    assert site.deploy(COMMAND, "--revert") == {"d1": "active"}
    assert serving(daemon) == "1"

    daemon.now("telemetry", lambda report: report["outbox"]["events"] == 0)
    events = subscriber.messages("#")
    assert [event["type"] for event in events] == ONE_WALK * 4
    assert [event["seq"] for event in events] == [*range(1, 10), 1, 2, 3]
    assert len({event["id"] for event in events}) == 12
    assert {event["model"]["version"] for event in events} == {"2"}


def modules_of(package):
    return {file.relative_to(package): file.read_bytes() for file in package.rglob("*.py")}
