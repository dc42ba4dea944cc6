"""A device that was once seen stays listed until it is forgotten."""

import os
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from agent.fleet import seen
from agent.fleet.dashboard.server import own_address
from agent.protocol.messages import timestamp
from tests.fleet.dashboard.pages import all_show, in_row, visit


@pytest.mark.operator
def test_dead_devices_outlast_restarts(pages, serve, boards, broker, edge_agent, tmp_path):
    black = [{"code": "source_black", "message": "the picture is black"}]
    boards.add("alive", "dies-unseen", "old", "stopped")
    boards.add("dead", state="degraded", problems=black)
    server, url = serve()
    visit(pages, url)
    all_show(pages, in_row("dead", ".notes"), "black")
    boards.add("dead", "old", state="offline")
    boards.add("stopped", state="offline", ts=timestamp(time.time()))
    all_show(pages, "#states .offline", "3")

    server.terminate()
    assert server.wait() == 0
    broker.restart()
    boards.running.clear()
    boards.add("alive")

    def forget(name, state_dir):
        flags = "--forget", name, "--broker", broker.url
        return edge_agent("fleet", *flags, env={"STATE_DIRECTORY": os.fspath(state_dir)})

    assert forget("old", tmp_path / "desk").returncode == 0
    visit(pages, serve()[1])
    all_show(pages, "#matches", "4 devices")
    all_show(pages, in_row("dead", ".notes"), "before that, the picture is black")
    all_show(pages, in_row("stopped", ".notes"), "It was stopped")
    all_show(pages, in_row("dies-unseen", ".state"), "unknown")

    assert "has now dropped it" in forget("stopped", tmp_path / "another-machine").stderr
    all_show(pages, in_row("dies-unseen", ".state"), "offline")  # once it has had time to return
    for page in pages:
        expect(page.locator("a.row .name")).to_have_text(["dead", "dies-unseen", "alive"])


def test_the_first_format_still_opens():
    (entry,) = seen.read(Path(__file__).parents[2] / "fixtures" / "seen-1.json").values()
    assert (entry.status["state"], entry.last_status["state"]) == ("offline", "degraded")


def test_the_printed_address_is_one_that_a_phone_can_reach(monkeypatch):
    addresses = {"lo": "127.0.0.1", "unplugged": "10.0.0.1", "usb": "169.254.1.1"}
    addresses["wlan0"] = "192.168.1.20"
    found = {n: [SimpleNamespace(family=socket.AF_INET, address=a)] for n, a in addresses.items()}
    stats = {name: SimpleNamespace(isup=name != "unplugged") for name in addresses}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: found)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: stats)
    assert own_address(socket.AF_INET) == "192.168.1.20"
