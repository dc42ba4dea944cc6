"""`config set` moves a real device to another broker with all that it needs, or brings it back."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent.config.broker import Mqtt
from agent.errors import SettingsError
from agent.fleet.orders.settings.connection_edit import ConnectionEdit
from agent.fleet.orders.settings.edit import Edit
from agent.supervisor.orders.kinds.connection import ConnectionRecord
from agent.system import records
from tests.support.broker import Broker
from tests.support.certificates import Authority
from tests.support.models import colour_detector
from tests.support.needs import need_program
from tests.support.waiting import free_port, wait_for
from tests.support.walks import walking

TESTS = Path(__file__).parents[3]


@pytest.fixture
def other(tmp_path_factory):
    with contextlib.closing(Broker(tmp_path_factory.mktemp("other"))) as broker:
        yield broker


@pytest.fixture
def daemon(shops):
    daemon = shops.add("a")
    daemon.configure(updates=daemon.settings["updates"] | {"access": True})
    return daemon


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["mqtt.url=mqtt://new", "detect.conf=0.4"], "a command of its own"),
        (["mqtt.ca_file=/etc/ca.pem"], "only url, username"),
        (["mqtt.username=null"], "none can be removed"),
        (["mqtt.url=http://me:hunter2@new"], "unknown scheme"),
        (["mqtt.ca=hunter2"], "PEM"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(words, error):
    with pytest.raises(SettingsError, match=error) as refusal:
        ConnectionEdit.of(Edit.setting(words))
    assert "hunter2" not in str(refusal.value)


def test_a_login_in_the_url_is_taken_out_of_it():
    edit = ConnectionEdit.of(Edit.setting(["mqtt.url=wss://me:a/b@new/path"]))
    assert (edit.url, edit.username, edit.password) == ("wss://new/path", "me", "a/b")


def test_the_stored_format_opens():
    record = records.read(TESTS / "fixtures" / "connection-1.json", ConnectionRecord)
    address = record.applied_to(Mqtt(url=record.own["url"])).address()
    assert (address.scheme, address.password) == ("mqtts", "hunter2")


@pytest.mark.faults
def test_a_device_moves_to_a_broker_with_tls_and_its_spare_finds_everything(shops, daemon, other):
    authority, port = Authority(other.folder), free_port()
    other.start(*authority.listener(port)[:-1])
    carried = shops.broker.listen("#"), other.listen("#")
    daemon.start().status()
    colour_detector(shops.folder / "second" / "model.onnx")
    signing = "--device", "a", "--key", shops.folder / "fleet.key"
    assert shops.run("deploy", shops.folder / "second", *signing).returncode == 0
    assert shops.config("set", "detect.conf=0.4")[0] == 0

    url = f"mqtts://127.0.0.1:{port}"
    move = "set", f"mqtt.url={url}", "mqtt.username={device}", "mqtt.password=hunter2"
    unverified = shops.run("config", *move, *signing)
    assert unverified.returncode == 1 and "no device was moved" in unverified.stderr
    assert shops.config(*move, "--ca", authority.file) == (0, {"a": "active"})
    assert shops.config(*move, "--ca", authority.file)[0] == 0 and "already" in shops.reasons["a"]
    daemon.status("offline")
    daemon.heard, shops.broker = other.listen("edge/a/#"), other
    daemon.restart().status()
    (got,) = json.loads(shops.run("config", "get", "--device", "a", "--json").stdout)
    assert got["settings"]["mqtt"]["url"] == url

    daemon.stop()
    shutil.rmtree(daemon.state_dir)
    daemon.configure(mqtt={"url": other.url})
    daemon.heard.forget()
    daemon.start().now("status", lambda status: (status["model"] or {}).get("name") == "second")
    wait_for(lambda: shops.remote(daemon) == {"detect.conf": 0.4})
    assert not [each for one in carried for each in one.heard if b"hunter2" in each.payload]
    assert "hunter2" not in daemon.log


@pytest.mark.faults
@pytest.mark.parametrize(
    ("denied", "reason"), [("events/+", "refuses events"), ("+/desired", "gives it no orders")]
)
def test_a_broker_that_denies_a_topic_is_left_and_gets_no_event(
    shops, daemon, other, denied, reason
):
    rules = f"topic readwrite #\nuser a\ntopic readwrite #\ntopic deny edge/a/{denied}\n"
    (other.folder / "acl").write_text(rules)
    other.start(f"acl_file {other.folder / 'acl'}")
    there = other.listen("edge/a/#")
    daemon.configure(sources={"door": walking(daemon.folder, loop=True)})
    daemon.start().wait("events/door")
    move = f"mqtt.url={other.url}", "mqtt.username=a"
    assert shops.config("set", *move) == (1, {"a": "rolled_back"}) and reason in shops.reasons["a"]
    there.wait("edge/a/connection/state", lambda state: state["state"] == "rolled_back")
    assert there.messages("edge/a/status")[-1]["state"] == "offline"
    assert not there.messages("edge/a/events/door")
    daemon.heard.forget()
    daemon.wait("events/door")


@pytest.mark.faults
def test_a_new_password_is_kept_although_the_broker_lost_the_order_in_its_restart(shops, daemon):
    passwords = shops.broker.folder / "passwords"

    def require(password):
        subprocess.run(
            [need_program("mosquitto_passwd"), "-c", "-b", passwords, "a", password], check=True
        )
        shops.broker.restart(f"password_file {passwords}")

    require("old")
    daemon.configure(mqtt={"url": shops.broker.url, "username": "a", "password": "old"})
    daemon.heard = shops.broker.listen("edge/a/#")
    daemon.start().status()
    assert shops.config("set", "mqtt.password=new") == (1, {"a": "rolled_back"})
    require("new")
    heard = shops.broker.listen("edge/a/#")
    heard.wait("edge/a/connection/state", lambda state: state["state"] == "active")


@pytest.mark.faults
@pytest.mark.timeout(400)
def test_a_cut_before_every_write_leaves_a_device_that_ends_its_move(shops, daemon, other):
    other.start()
    daemon.start().status()
    daemon.stop()
    before = shutil.copytree(daemon.state_dir, daemon.folder / "before")
    shops.config("set", f"mqtt.url={other.url}", "--timeout", "0")
    daemon.heard = other.listen("edge/a/#")
    cutter = [sys.executable, TESTS / "support" / "power_cut.py", daemon.state_dir / ".connection"]
    for step in range(3, 19, 3):  # The order, the try and the verdict each rename two files.
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(before, daemon.state_dir)
        daemon.start(command=[*cutter, daemon.folder / "steps", str(step)])
        assert wait_for(daemon.process.poll) == -signal.SIGKILL
        daemon.heard.forget()
        state = daemon.start().wait("connection/state", lambda state: state["state"] == "active")
        assert state["broker"] == other.url
        daemon.stop(signal.SIGKILL)
