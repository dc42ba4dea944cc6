"""Alerts, hours and `moving_only`, and what an event says about its track."""

from datetime import datetime

import numpy as np
import pytest

from agent.config.hours import Hours
from agent.config.settings import Settings
from agent.system import clock
from decoders.results import Detections
from tests.vision.tracking.test_counting import analyser_for

PIT = {"polygon": [[0.2, 0], [0.8, 0], [0.8, 1], [0.2, 1]]}
PERSON, CAR = 0, 1


class Yard:
    """Ten frames a second, of 1,000 by 500 pixels."""

    def __init__(self, **pit):
        self.analyser = analyser_for(("person", "car"), zones={"pit": PIT | pit}, timezone="UTC")
        self.frames = 0

    def show(self, seconds, *objects):
        """Each object is its class, and the x at which it starts and ends."""
        raised = []
        for share in np.linspace(0, 1, round(seconds * 10)):
            xs = [start + share * (end - start) for _, start, end in objects]
            boxes = np.array([[x - 40, 200, x + 40, 400] for x in xs], float).reshape(-1, 4)
            classes = np.array([kind for kind, _, _ in objects], int)
            found = Detections(boxes, np.full(len(xs), 0.9), classes)
            self.seen = self.analyser.observe(found, self.frames / 10, (1000, 500))
            self.frames += 1
            raised += self.seen.events
        return raised


def kinds(events):
    return [event.get("reason") or event["type"] for event in events]


def test_a_long_visit_alerts_once_and_the_alert_ends_with_it():
    yard = Yard(alert_after=3)
    assert kinds(yard.show(2.9, (PERSON, 700, 700))) == ["zone_enter"]
    (alert,) = yard.show(10, (PERSON, 700, 700))
    assert (alert["type"], alert["dwell"], alert["score"]) == ("zone_dwell", 3, 0.9)
    assert alert["box"] == (660, 200, 740, 400)
    assert yard.seen.alerts == {"pit": ["zone_dwell"]}
    (leaving,) = yard.show(3, (PERSON, 700, 950))
    assert leaving["reason"] == "left" and leaving["box"][0] > 800
    assert yard.seen.alerts == {}


def test_a_crowd_alerts_again_only_after_it_has_cleared():
    yard, people = Yard(alert_count=2), [(PERSON, x, x) for x in (300, 500, 700)]
    raised = yard.show(2, *people)
    assert kinds(raised) == ["zone_enter", "zone_enter", "zone_crowded", "zone_enter"]
    assert raised[2]["count"] == 2
    assert kinds(yard.show(4, *people[:2]) + yard.show(2, *people)) == ["lost", "zone_enter"]
    gone = yard.show(4, people[0])
    assert [(event.get("box"), event.get("score")) for event in gone] == [(None, None)] * 2
    assert yard.seen.alerts == {}
    assert kinds(yard.show(2, *people[:2])) == ["zone_enter", "zone_crowded"]


def test_moving_only_leaves_out_what_is_parked_but_not_who_stops():
    yard, car = Yard(moving_only=True, alert_after=5), (CAR, 700, 700)
    raised = yard.show(3, car, (PERSON, 100, 400)) + yard.show(9, car, (PERSON, 400, 400))
    assert [(e["type"], e["label"]) for e in raised] == [
        ("zone_enter", "person"),
        ("zone_dwell", "person"),
    ]
    (leaving,) = yard.show(1, (CAR, 700, 600), (PERSON, 400, 400))
    assert (leaving["type"], leaving["label"]) == ("zone_enter", "car")


def test_a_parked_car_keeps_its_visit_while_another_hides_it():
    yard = Yard()
    (parked,) = yard.show(20, (CAR, 700, 700))
    passing = yard.show(30) + yard.show(2, (CAR, 600, 300)) + yard.show(5, (CAR, 700, 700))
    assert len(passing) == 2 and parked["track_id"] not in {event["track_id"] for event in passing}
    assert yard.seen.detections.track_ids.tolist() == [parked["track_id"]]
    assert yard.show(59) == [] and kinds(yard.show(2)) == ["lost"]


@pytest.mark.parametrize("reason", ["source_down", "settings"])
def test_a_visit_that_is_cut_short_says_why(reason):
    yard = Yard()
    yard.show(2, (PERSON, 500, 500))
    assert kinds(yard.analyser.finish(reason)) == [reason]


def test_a_zone_keeps_its_hours_unless_the_clock_is_not_set(monkeypatch):
    def at(hour, is_set=True):
        monkeypatch.setattr(clock, "is_set", lambda: is_set)
        monkeypatch.setattr("time.time", lambda: hour * 3600)
        return kinds(yard.show(2, (PERSON, 500, 500)))

    yard = Yard(active="20:00-06:00", alert_after=1)
    assert at(19.9) == []
    assert at(20) == ["zone_enter", "zone_dwell"]
    assert at(29.9) == []
    assert at(30) == ["inactive"]
    assert at(12, is_set=False) == ["zone_enter", "zone_dwell"]


def test_an_ignored_area_with_hours_hides_nothing_while_the_clock_is_not_set(monkeypatch):
    def seen_at(hour, is_set, **hours):
        monkeypatch.setattr(clock, "is_set", lambda: is_set)
        monkeypatch.setattr("time.time", lambda: hour * 3600)
        analyser = analyser_for(ignore={"road": PIT | hours}, timezone="UTC")
        found = Detections(np.array([[0.4, 0.2, 0.6, 0.8]]), np.array([0.9]), np.array([PERSON]))
        return len(analyser.observe(found, 0, (1, 1)).detections)

    assert [seen_at(hour, True, active="20:00-06:00") for hour in (12, 22)] == [1, 0]
    assert [seen_at(hour, False, active="20:00-06:00") for hour in (12, 22)] == [1, 1]
    assert seen_at(12, False) == 0


@pytest.mark.parametrize(
    ("utc", "active"),
    [
        ("2026-03-28T04:59", True),
        ("2026-03-28T18:30", False),
        ("2026-03-29T03:59", True),  # the night on which the clocks go forward
        ("2026-03-29T04:00", False),
        ("2026-03-29T18:30", True),
    ],
)
def test_hours_follow_daylight_saving(utc, active):
    moment = datetime.fromisoformat(f"{utc}+00:00").timestamp()
    assert (moment in Hours("20:00-06:00", "Europe/Berlin")) == active


def test_a_source_takes_the_time_zone_of_its_device():
    settings = Settings(timezone="Asia/Tokyo", sources={"a": "0"})
    assert settings.effective_sources()["a"].timezone == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"timezone": "Europe/Berln"}, "did you mean `Europe/Berlin`"),
        ({"timezone": "../x"}, "unknown time zone"),
        ({"sources": {"a": {"url": 0, "zones": {"z": PIT | {"active": "8-25"}}}}}, "20:00-06:00"),
        ({"sources": {"a": {"url": 0, "ignore": {"z": PIT | {"alert_after": 1}}}}}, "unknown key"),
    ],
)
def test_bad_rules_are_refused(given, said):
    with pytest.raises(ValueError, match=said):
        Settings(**given)
