"""The BusyBox init script leaves nothing running once it has stopped."""

import os
import subprocess
import sys

import psutil
import pytest

from agent.installer.system import shipped
from tests.support.waiting import is_gone, wait_for

pytestmark = pytest.mark.faults


def test_a_logger_that_is_stuck_is_stopped_too(tmp_path):
    text = shipped("S99edge-agent")
    for real, ours in {
        "/var/run/edge-agent": tmp_path / "run",
        "/etc/default/edge-agent": tmp_path / "defaults",
        "/opt/edge-agent/bin/edge-agent": sys.executable,
    }.items():
        text = text.replace(real, str(ours))
    stuck = "#!/bin/sh\nexec sleep 100\n"
    for name, content in {"S99edge-agent": text, "logger": stuck, "chroot": stuck}.items():
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o755)

    def service(action):
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        subprocess.run([tmp_path / "S99edge-agent", action], env=env, check=True)

    service("start")
    wait_for((tmp_path / "run/daemon.pid").exists)
    keeper = psutil.Process(int((tmp_path / "run/keeper.pid").read_text()))
    family = [keeper, *keeper.children()]
    assert len(family) == 3
    service("stop")
    wait_for(lambda: all(map(is_gone, family)), timeout=5)
