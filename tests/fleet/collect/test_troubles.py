"""A person hears of each trouble once when it begins, and once when it ends."""

import json

from agent.fleet.collect.troubles import Troubles
from agent.fleet.devices import Device
from tests.fleet.boards import status

DOWN = {"code": "source_down", "source": "door", "message": "no route"}


def device(state="online", *problems):
    found = Device("a")
    found.take("status", json.dumps(status(state, problems=problems)).encode())
    return found


def told(steps, troubles=None):
    """Each step is a status, and the seconds for which it lasts."""
    troubles, now, news = troubles or Troubles({}, 60), 0, []
    for seen, seconds in steps:
        troubles.see_status(seen, now)
        news += troubles.news(now := now + seconds)
    return news


def test_a_short_fault_is_not_told():
    assert not told([(device("offline"), 59), (device("degraded", DOWN), 59), (device(), 99)])


def test_a_problem_outlasts_a_new_wording_an_absence_and_a_start():
    steps = [device("degraded", DOWN), device("degraded", DOWN | {"message": "refused"})]
    steps += [device("offline"), device("degraded", {"code": "starting", "message": "loading"})]
    steps += [device("degraded", DOWN), device()]
    assert told((step, 60) for step in steps) == [
        "a: door: no route",
        "a is offline",
        "Over: a is offline",
        "Over: a: door: no route",
    ]


def test_an_alert_is_told_at_once_and_not_again_after_a_restart():
    counts, troubles = b'{"alerts": {"till": ["zone_crowded"]}}', Troubles({}, 60)
    troubles.see_counts(device(), "door", counts, 0)
    assert troubles.news(0) == ["a: door: too many are in till"]
    troubles = Troubles(troubles.standing, 60)
    troubles.see_counts(device(), "door", counts, 0)
    assert not troubles.news(99)
    troubles.see_counts(device(), "door", b"{}", 99)
    assert troubles.news(99) == ["Over: a: door: too many are in till"]


def test_a_broker_outage_is_one_trouble():
    troubles = Troubles({}, 60)
    troubles.see_broker("refused", 0)
    assert told([(device("offline"), 600)], troubles) == ["no connection to the broker: refused"]
    troubles.see_broker(None, 600)
    assert troubles.news(610) == ["Over: no connection to the broker: refused"]
