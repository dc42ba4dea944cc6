"""Wherever the power goes in an upgrade, the device finishes it and takes the next order."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.upgrades import PATIENCE, Upgrader
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.releases, pytest.mark.timeout(3000)]

CUTTER = Path(__file__).parents[1] / "support" / "power_cut.py"


def leaves_a_state_of_its_own(action, path, *_):
    """A kill does not undo what was not synced, and a draft counts only once it is renamed."""
    return action != "sync" and not (action == "write" and path.endswith(".draft"))


def test_a_kill_before_each_write(daemon):
    daemon.configure(sources={"cam": daemon.source(max_fps=2)})
    upgrader = Upgrader(daemon)
    model = upgrader.models.pack("next")
    daemon.start().status()
    daemon.stop()
    before = shutil.copytree(daemon.state_dir, daemon.folder / "before")
    upgrader.stock(content := upgrader.good())

    def start(fatal_step):
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(before, daemon.state_dir)
        for topic in ("agent/in_force", "model/in_force", "model/desired"):
            daemon.heard.publish(daemon.topic(topic), b"", retain=True)
        order, log = upgrader.send(content), daemon.folder / f"steps-{fatal_step}"
        daemon.start(command=[sys.executable, CUTTER, daemon.state_dir, log, str(fatal_step)])
        return order, log

    def finish(order):
        assert upgrader.verdict(order)["state"] == "active"
        upgrader.await_release("0.9.0")
        wait_for(lambda: len(list(daemon.state_dir.glob("releases/*"))) == 1)

    order, log = start(0)
    finish(order)
    steps = [line.split("\t") for line in log.read_text().splitlines()]
    daemon.stop()
    assert sum(step[-1].endswith("agent.json") for step in steps) >= 5
    for number, step in enumerate(steps, 1):
        if leaves_a_state_of_its_own(*step):
            print(number, "of", len(steps), *step)
            order, _ = start(number)
            assert wait_for(daemon.process.poll, PATIENCE) == -signal.SIGKILL
            daemon.status("offline")
            daemon.heard.forget()
            daemon.start()
            finish(order)
            assert upgrader.models.install(model)["state"] == "active"
            daemon.stop()
