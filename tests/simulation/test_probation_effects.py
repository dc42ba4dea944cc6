"""Settings on probation do nothing that a rollback could not undo."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.simulation.device import PROBATION, camera, simulated

WRONG = {"sources": {"yard": camera("wrong", timeout=70)}}  # it takes minutes to fail


def stored(device):
    with closing(sqlite3.connect(device.state_dir / "summaries.db")) as database:
        return [start for (start,) in database.execute("SELECT start FROM summaries ORDER BY 1")]


@pytest.mark.parametrize("summaries", [{"keep_days": 0.0001}, False])
@simulated
async def test_a_change_that_is_rolled_back_leaves_the_history_whole(device, summaries):
    await device.start(seconds=130, summaries={"every": 10})
    first = stored(device)[0]
    device.set(WRONG | {"summaries": summaries})
    assert await device.verdict("settings") == "rolled_back"
    await device.run(70)
    starts = sorted(set(stored(device)))
    assert starts == list(range(first, starts[-1] + 1, 10)) and len(starts) > 25


@simulated
async def test_a_change_that_is_kept_takes_effect(device):
    await device.start(seconds=130, summaries={"every": 10})
    first = stored(device)[0]
    device.set({"summaries": {"keep_days": 0.0001}})
    assert await device.verdict("settings") == "active"
    await device.run(70)
    assert stored(device)[0] > first + 100
    device.set({"summaries": False})
    assert await device.verdict("settings") == "active"
    await device.run(80)
    last = stored(device)
    await device.run(80)
    assert stored(device) == last


@simulated
async def test_entities_and_retained_topics_go_only_once_the_change_is_kept(device):
    def left_of_yard():
        components = json.loads(retained["homeassistant/device/edge-d/config"])["components"]
        entities = [key for key, each in components.items() if "yard" in key and len(each) > 1]
        return list(map(bool, [entities, retained["edge/d/counts/yard"]]))

    sources, retained = {name: camera(name) for name in ("door", "yard")}, device.broker.retained
    await device.start(seconds=30, sources=sources, home_assistant={"enabled": True})
    device.set({"sources": {"yard": None}})
    await device.run(PROBATION / 2)
    assert "yard" not in device.worker.sources and left_of_yard() == [True, True]
    assert await device.verdict("settings") == "active"
    await device.run(2)
    assert left_of_yard() == [False, False]
