"""Under the BusyBox script, a release that exits as for wrong settings does not stay down."""

import subprocess

import pytest

from agent import __version__
from agent.installer.system import shipped
from tests.support.daemon import COMMAND
from tests.support.needs import need_program
from tests.support.upgrades import Upgrader

pytestmark = [pytest.mark.releases, pytest.mark.timeout(600)]


def test_it_rolls_back_and_upgrades_in_the_process_that_the_script_watches(daemon, tmp_path):
    text = shipped("S99edge-agent").replace("/bin/sh", f"{need_program('busybox')} sh", 1)
    for real, ours in {
        "/var/run/edge-agent": tmp_path / "run",
        "/etc/default/edge-agent": tmp_path / "defaults",
        "/etc/edge-agent/settings.yaml": daemon.config,
        "/opt/edge-agent/bin/edge-agent": COMMAND,
        'chroot "$ROOT/" ': "",
        "logger -t edge-agent": tmp_path / "logger",
    }.items():
        text = text.replace(real, str(ours))
    logger = f"#!/bin/sh\nexec cat >>{tmp_path}/log\n"
    for name, content in {"S99edge-agent": text, "logger": logger}.items():
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o755)

    def service(action):
        subprocess.run([tmp_path / "S99edge-agent", action], check=True)

    upgrader = Upgrader(daemon)
    service("start")
    try:
        daemon.status()
        pid = (tmp_path / "run/daemon.pid").read_text()
        verdict = upgrader.install(upgrader.bad("exits as for wrong settings"))
        assert (verdict["state"], verdict["active"]["version"]) == ("rolled_back", __version__)
        assert upgrader.install(upgrader.good())["active"]["version"] == "0.9.0"
        service("status")
        assert (tmp_path / "run/daemon.pid").read_text() == pid
    finally:
        service("stop")
    daemon.status("offline")
