"""A site keeps the door of a dead board that the broker has forgotten."""

import json

import pytest

SITE = {"name": "Shop", "timezone": "UTC", "empty_at": "00:00"}


@pytest.mark.slow
def test_it_is_reported_as_not_observed_until_it_is_forgotten(broker, edge_agent, tmp_path):
    def run(*words):
        return edge_agent(*words, "--broker", broker.url, env={"STATE_DIRECTORY": str(tmp_path)})

    def leave_status(*names):
        for name in names:
            status = {"state": "offline", "site": SITE | {"entrances": {"door": {"front": "in"}}}}
            broker.listen().publish(f"edge/{name}/status", json.dumps(status), retain=True)

    leave_status("left", "right")
    assert "right" in run("occupancy").stderr
    broker.restart()
    leave_status("left")
    assert "right" in run("occupancy").stderr
    assert run("fleet", "--forget", "right").returncode == 0
    done = run("occupancy")
    assert "left" in done.stderr and "right" not in done.stdout + done.stderr
