"""`edge-agent keys` replaces a real device's key, and what the old one signed stays in force."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from agent.signing import orders
from agent.signing.minisign import SecretKey
from agent.supervisor.orders.kinds.keys import KeysRecord
from agent.system import records
from tests.support.orders import Operator
from tests.support.waiting import wait_for

TESTS = Path(__file__).parents[2]


@pytest.fixture
def desk(daemon, broker, edge_agent):
    operator, new = Operator(daemon, settings=True, access=True), SecretKey.generate()
    new.write(daemon.folder / "new.key")
    new.public.write(daemon.folder / "new.pub")

    def run(*arguments):
        return edge_agent(*arguments, "--device", "d1", "--broker", broker.url, cwd=daemon.folder)

    run.operator, run.new = operator, new
    return run


def test_a_key_is_replaced(daemon, desk):
    daemon.start().status()
    assert desk("config", "set", "detect.conf=0.4", "--key", "k.key").returncode == 0
    assert desk("keys", "add", "new.pub", "--key", "k.key").returncode == 0
    itself = desk("keys", "remove", "k.pub", "--key", "k.key")
    assert itself.returncode == 1 and "sign with one that stays" in itself.stdout
    assert desk("keys", "remove", desk.operator.key.public.id, "--key", "new.key").returncode == 0
    assert json.loads(desk("keys", "list", "--json").stdout) == [
        {"device": "d1", "trusted": [desk.new.public.id], "upgrade": [], "recovery": []}
    ]
    old = orders.sign(desk.operator.write(action="reset"), desk.operator.key)
    assert "unknown key" in desk.operator.refusal(old)["refused"]["reason"]
    done = desk("config", "set", "detect.iou=0.5", "--key", "new.key")
    assert done.returncode == 0, done.stdout
    settings = {".".join(item["key"]): item["value"] for item in daemon.ask("config")["items"]}
    assert (settings["detect.conf"], settings["detect.iou"]) == (0.4, 0.5)


def test_the_stored_format_opens():
    record = records.read(TESTS / "fixtures" / "keys-1.json", KeysRecord)
    assert len(json.loads(record.in_force)["earlier"]) == len(record.own["trusted"]) == 1


@pytest.mark.faults
@pytest.mark.timeout(400)
def test_a_cut_before_every_write_leaves_a_device_that_takes_the_next_order(daemon, desk):
    daemon.start().status()
    daemon.stop()
    before = shutil.copytree(daemon.state_dir, daemon.folder / "before")
    desk("keys", "add", "new.pub", "--key", "k.key", "--timeout", "0")
    cutter = [sys.executable, TESTS / "support" / "power_cut.py", daemon.state_dir / ".keys"]
    for step in range(1, 16, 2):  # the order, its verdict and the mark: opened, synced and renamed
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(before, daemon.state_dir)
        daemon.start(command=[*cutter, daemon.folder / "steps", str(step)])
        assert wait_for(daemon.process.poll) == -signal.SIGKILL
        daemon.heard.forget()
        daemon.start()
        sent = desk.operator.send(action="reset", key=desk.new)
        assert desk.operator.verdict(sent)["state"] == "active"
        daemon.stop(signal.SIGKILL)
