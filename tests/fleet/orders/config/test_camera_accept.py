"""`camera accept` takes a moved camera's view, and can move its rules with it."""

import cv2
import numpy as np
import pytest

from agent.errors import AgentError
from agent.fleet.orders.settings.accept import moved_rules
from tests.support import tampering
from tests.support.waiting import wait_for

LINE = {"points": [[0.5, 0], [0.5, 1]]}


def moved(group, key, points, dx, dy):
    settings = [
        {"key": ["sources", source, group, "a", key], "value": points} for source in ("x", "door")
    ]
    return moved_rules(settings, "door", {"transform": [[1, 0, dx], [0, 1, dy]]})[group]["a"][key]


def test_rules_are_cut_off_at_the_frames_edge_and_not_bent():
    assert moved("lines", "points", [[0, 0], [0.5, 1]], 0.1, 0.2) == [[0.1, 0.2], [0.5, 1]]
    triangle = [[0.5, 0], [1, 0.5], [0.5, 1]]
    assert moved("zones", "polygon", triangle, 0.25, 0) == [
        [0.75, 0],
        [1, 0.25],
        [1, 0.75],
        [0.75, 1],
    ]
    with pytest.raises(AgentError, match="`a` is now out of view"):
        moved("zones", "polygon", triangle, 0.6, 0)
    with pytest.raises(AgentError, match="redraw them"):
        moved_rules([], "door", {"code": "source_moved"})


@pytest.mark.faults
def test_a_camera_that_was_moved_while_the_board_was_off(shops):
    daemon, room = shops.add("a"), tampering.room()
    door = daemon.source(lines={"exit": LINE}, health={"after": 6}, max_fps=5)
    daemon.configure(sources={"door": door}, summaries={"every": 2})
    accept = ["camera", "accept", "--device", "a", "--source", "door", "--move-rules"]
    cv2.imwrite(str(daemon.picture), room)
    daemon.start().status()
    assert "nothing to accept" in shops.run(*accept, "--dry-run").stderr
    wait_for((daemon.state_dir / "views/door.json").exists, timeout=40)
    daemon.stop()

    cv2.imwrite(str(daemon.picture), tampering.warp(room, tampering.move(room.shape, (0.1, 0))))
    daemon.heard.forget()
    daemon.start().problem("source_moved")
    (problem,) = daemon.status("degraded")["problems"]
    assert np.allclose(problem["shift"], (0.1, 0), atol=0.01)
    daemon.wait("summaries/door", lambda summary: "source_moved" in summary["unobserved"])
    boot = daemon.status("degraded")["boot"]
    since = [each for each in daemon.messages("summaries/door") if each["boot"] == boot]
    assert all(summary["observed"] < 0.5 for summary in since[1:])
    assert (
        "source_moved"
        in shops.run("report", "--device", "a", "--since", "1m", "--every", "1m").stdout
    )

    assert "lines.exit.points: " in shops.run(*accept, "--dry-run").stdout
    done = shops.run(*accept, "--key", shops.folder / "fleet.key")
    assert done.returncode == 0 and "lines.exit.points: " in done.stdout, done.stderr
    daemon.status()
    points = shops.remote(daemon)["sources.door.lines.exit.points"]
    assert np.allclose(points, [[0.6, 0], [0.6, 1]], atol=0.01)

    assert shops.config("reset") == (0, {"a": "active"})
    daemon.status("degraded")
    assert shops.config("set", "sources.door.health=false") == (0, {"a": "active"})
    daemon.status()
    assert shops.config("set", "sources.door.health.after=1") == (0, {"a": "active"})
    daemon.status("degraded")
