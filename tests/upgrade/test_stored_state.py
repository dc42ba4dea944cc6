"""What an earlier release stored on a device is whole after an upgrade.

The upgraded device is judged by its topics and commands, so its state may take any form.
"""

import contextlib
import hashlib
import re
from urllib.request import urlopen

import pytest

from tests.support.outbox import saved_events
from tests.support.releases import PROJECT, RELEASES, Release
from tests.support.waiting import free_port, wait_for
from tests.support.walks import ONE_WALK, walking
from tests.upgrade.site import Site

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(600)]

FIRST_RELEASE = RELEASES[0]  # which had no named models, settings from afar, summaries or metrics


@pytest.fixture(autouse=True)
def out_of_the_working_tree(monkeypatch, tmp_path):
    """Or a release might import our modules in place of its own."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("commit", RELEASES)
def test_all_that_was_stored_outlives_an_upgrade(commit, broker, make_daemon, tmp_path):
    release = Release.install(commit, tmp_path / "release")
    site, has_more = Site(tmp_path, broker, release), commit != FIRST_RELEASE
    daemon = site.device(make_daemon)
    models = {"model": ("cam", [])}  # by topic: a source that uses it, and the flags that name it
    if has_more:
        models["models/second"] = ("yard", ["--as", "second"])
        daemon.configure(
            models={"second": daemon.settings["model"]},
            sources={"cam": daemon.source(), "yard": daemon.source(model="second")},
            summaries={"every": 2},
            metrics={"port": free_port()},
            updates=daemon.settings["updates"] | {"settings": True},
        )
    kinds = [*models, *(["settings"] if has_more else [])]
    everything = site.listen("edge/d1/#", session="keeps")

    def start(walks=0):
        door = {"door": walking(tmp_path, walks)} if walks else {}
        daemon.configure(sources=daemon.settings["sources"] | door)
        return daemon.start(command=[release.command])

    # The old release takes two orders of each kind, and then counts while the broker is away.
    start().status()
    for version in "12":
        for source, flags in models.values():
            site.order("deploy", *site.model(f"{source}-{version}"), *flags)
        if has_more:
            site.order("config", "set", f"detect.conf=0.{version}7")
    before = {kind: daemon.now(f"{kind}/state", is_active) for kind in kinds}
    spent = {kind: first_payload(daemon, f"{kind}/desired") for kind in kinds}
    daemon.stop()
    broker.stop()
    start(walks=3)
    if has_more:
        wait_for(lambda: crossings_in_metrics(daemon) == 3)
    else:
        wait_for(lambda: saved_events(daemon, tmp_path) == 9)  # it shows this nowhere else
    daemon.stop()

    release.upgrade()
    (package,) = release.venv.glob("lib/*/site-packages/agent")
    assert modules_of(package) == modules_of(PROJECT / "agent")
    site.start_broker(PROJECT)
    daemon.heard = site.listen("edge/d1/#")
    for kind in kinds:  # so that the device has only its own state to go by
        daemon.heard.publish(daemon.topic(kind, "desired"), b"", retain=True)
    daemon.heard.publish(daemon.topic("settings", "in_force"), b"", retain=True)
    boot = start(walks=1).status()["boot"]

    for kind in kinds:
        after = daemon.now(f"{kind}/state", lambda s: s["boot"] == boot and is_active(s))
        for field in {"serial", "active", "bundle"} & before[kind].keys():
            assert after[field] == before[kind][field]
        assert_refused_as_spent(daemon, kind, spent[kind])

    daemon.now("counts/door", lambda counts: crossings(counts) == 4)
    daemon.now("telemetry", lambda report: report["outbox"]["events"] == 0)
    events = wait_for(lambda: len(heard := everything.messages("edge/d1/events/+")) >= 12 and heard)
    assert [event["type"] for event in events] == ONE_WALK * 4
    assert [event["seq"] for event in events] == [*range(1, 10), 1, 2, 3]
    assert len({event["id"] for event in events}) == 12
    assert {event["model"]["version"] for event in events} == {"cam-2"}

    if has_more:
        assert "0.27" in site.run("config", "get", "detect.conf", "--device", "d1")
        wait_for(lambda: sum(map(crossings, everything.messages("edge/d1/summaries/door"))) == 4)
        rows = site.ask("report", "--since", "1h", "--every", "1d")
        assert sum(row["out"] or 0 for row in rows) == 4

    for source, flags in models.values():
        assert serving(daemon, source) == f"{source}-2"
        site.order("deploy", "--revert", *flags)
        assert serving(daemon, source) == f"{source}-1"
    assert not site.denied()


def assert_refused_as_spent(daemon, kind, order):
    daemon.heard.publish(daemon.topic(kind, "desired"), order, retain=True)
    refused = daemon.wait(f"{kind}/state", lambda state: "refused" in state)["refused"]
    assert refused["digest"] == hashlib.sha256(order).hexdigest()
    assert "serial" in refused["reason"]


def serving(daemon, source):
    return daemon.next_result(lambda r: r["detections"], source=source)["model"]["version"]


def is_active(state):
    return state["state"] == "active"


def first_payload(daemon, topic):
    return next(heard.payload for heard in daemon.heard.heard if heard.topic == daemon.topic(topic))


def crossings(message):
    return sum(message["lines"]["gate"]["out"].values())


def crossings_in_metrics(daemon):
    address = f"http://127.0.0.1:{daemon.settings['metrics']['port']}/metrics"
    with contextlib.suppress(OSError), urlopen(address) as page:
        return sum(map(float, re.findall(r'line="gate".*} (\S+)', page.read().decode())))
    return 0


def modules_of(package):
    return {file.relative_to(package): file.read_bytes() for file in package.rglob("*.py")}
