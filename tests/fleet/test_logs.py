"""`logs` reads a device's recent log from afar, through crashes and restarts."""

import json
import signal
import subprocess

import pytest

from tests.support.daemon import COMMAND
from tests.support.orders import files_under
from tests.support.waiting import wait_for


@pytest.mark.faults
def test_it_follows_through_a_crash_and_a_restart_with_each_line_once(daemon, broker, edge_agent):
    daemon.start().status()
    words = "logs", "--device", "d1", "--broker", broker.url
    assert "set updates.logs" in edge_agent(*words).stderr
    daemon.configure(updates={"logs": True})
    daemon.restart().status()

    out = daemon.folder / "followed"
    with (
        out.open("w") as file,
        subprocess.Popen([COMMAND, *words, "--follow", "--json"], stdout=file) as follower,
    ):
        try:
            wait_for(lambda: "serving" in out.read_text())
            written = files_under(daemon.state_dir).keys()
            daemon.worker().send_signal(signal.SIGSEGV)
            wait_for(lambda: "crashed with signal 11" in out.read_text())
            assert files_under(daemon.state_dir).keys() == written
            daemon.restart().status()
            wait_for(lambda: out.read_text().count('"starting"') == 2)
        finally:
            follower.terminate()
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    events = [line["event"] for line in lines]
    assert "Fatal Python error: Segmentation fault" in events and "stopped" in events
    assert len({(line["run"], line["line"]) for line in lines}) == len(lines)
    assert all(json.loads(line) for line in daemon.log.splitlines())

    text = edge_agent(*words, "--since", "1h").stdout
    assert "(earlier run) Fatal Python error" in text and "info    starting  device=d1" in text
