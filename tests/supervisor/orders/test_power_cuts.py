"""Wherever the power goes during an update, the device starts with a whole model and finishes."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.waiting import wait_for

CUTTER = Path(__file__).parents[2] / "support" / "power_cut.py"


class Update:
    """From a device with two models, so that the update has one to prune."""

    def __init__(self, operator):
        self.operator, self.daemon = operator, operator.daemon
        self.daemon.start().status()
        operator.install(operator.pack("old"), version="old")
        operator.await_comparison()
        self.daemon.stop()
        self.before = shutil.copytree(self.daemon.state_dir, operator.folder / "before")
        operator.stock(content := operator.pack("new", {"labels.txt": b"red\ngreen\nblue"}))
        self.order = operator.send(content, version="new")

    def start(self, fatal_step):
        daemon, log = self.daemon, self.daemon.folder / f"steps-{fatal_step}"
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(self.before, daemon.state_dir)
        daemon.status("offline")
        daemon.heard.forget()
        daemon.start(command=[sys.executable, CUTTER, daemon.state_dir, log, str(fatal_step)])
        return log

    def finish(self):
        assert self.operator.verdict(self.order)["state"] == "active"
        assert self.daemon.next_result()["model"]["version"] == "new"
        assert self.daemon.status()
        self.daemon.stop()
        assert len(list((self.daemon.state_dir / "models").iterdir())) == 2
        assert not list(self.daemon.state_dir.glob("incoming/*"))

    def steps(self):
        log = self.start(0)
        self.finish()
        return [tuple(line.split("\t")) for line in log.read_text().splitlines()]

    def cut_before(self, step):
        self.start(step)
        assert wait_for(self.daemon.process.poll) == -signal.SIGKILL
        self.daemon.heard.forget()
        self.daemon.start()
        self.finish()


@pytest.mark.slow
def test_what_is_moved_into_place_was_synced_and_so_is_the_move(operator):
    steps = (update := Update(operator)).steps()
    moves = [(at, *step[1:]) for at, step in enumerate(steps) if step[0] == "rename"]
    record = ["models.json", "models.copy"]  # for the order, its try and its verdict
    stored = update.order.bundle.sha256
    assert [Path(target).name for *_, target in moves][:7] == [*record, stored, *record, *record]
    for at, source, target in moves:
        for written, (kind, file, *_) in enumerate(steps[:at]):
            if kind in ("write", "mkdir") and file.startswith(source):
                assert ("sync", file) in steps[written:at]
        assert steps[at + 1] == ("sync", str(Path(target).parent))
    update.cut_before(moves[-1][0] + 1)


@pytest.mark.faults
@pytest.mark.timeout(1500)
def test_a_cut_before_every_step(operator):
    update = Update(operator)
    for step, _ in enumerate(update.steps(), 1):
        update.cut_before(step)
