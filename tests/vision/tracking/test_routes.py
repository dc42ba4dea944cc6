"""An object counts on one route, once, and is timed between frames."""

import itertools

import numpy as np
import pytest

from agent.config.load import check_overlay
from agent.config.public import public
from agent.config.settings import Settings
from decoders.results import Detections
from tests.vision.tracking.test_counting import analyser_for

XS = {"a": 0.25, "b": 0.5, "c": 0.75}
LINES = {name: {"points": [[x, 0], [x, 1]]} for name, x in XS.items()}


def routes(*names, **more):
    return {name: {"from": name[0], "to": name[1], **more} for name in names}


def watch(analyser, xs, rate=5, start=0):
    events = []
    for frame, x in enumerate(xs, start):
        boxes = np.reshape([] if x is None else [x - 0.05, 0.5, x + 0.05, 0.7], (-1, 4))
        found = Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int))
        events += analyser.observe(found, frame / rate, (1, 1)).events
    return events


def journey(given, xs, rate=5, lines=LINES):
    analyser = analyser_for(lines=lines, routes=given)
    return of_routes(watch(analyser, xs, rate) + analyser.finish("source_down"))


def of_routes(events):
    return [event for event in events if event["type"].startswith("route")]


def names(events):
    return [f"{event['type']} {event['name']}" for event in events]


def way(*stops, step=0.03):
    legs = itertools.pairwise(stops)
    return np.concatenate([np.arange(a, b, np.copysign(step, b - a)) for a, b in legs])


@pytest.mark.parametrize(("rate", "speed"), [(2, 0.13), (5, 0.13), (5, 0.71), (25, 0.71)])
def test_times_are_interpolated_between_frames(rate, speed):
    (event,) = journey(routes("ac", metres=20), way(0.1, 0.95, step=speed / rate), rate)
    assert event["seconds"] == pytest.approx(0.5 / speed, abs=0.001)
    assert event["speed"] == pytest.approx(3.6 * 40 * speed, abs=0.01)


def test_an_object_that_grows_as_it_nears_is_timed_by_its_own_foot():
    level = {name: {"points": [[0, y], [1, y]]} for name, y in XS.items()}
    analyser, events = analyser_for(lines=level, routes=routes("ac")), []
    for frame in range(31):
        near = 1 / (7 - frame / 5)  # Its foot is at 0.25 after 1.5 s, and at 0.75 after 2.83 s.
        box = np.array([[0.5 - near / 4, near / 2, 0.5 + near / 4, near]])
        found = Detections(box, np.ones(1), np.zeros(1, int))
        events += analyser.observe(found, frame / 10, (1, 1)).events
    (event,) = of_routes(events + analyser.finish("source_down"))
    assert event["seconds"] == pytest.approx(4 / 3, rel=0.01) and "speed" not in event


@pytest.mark.parametrize(
    ("given", "stops", "expected"),
    [
        (routes("ac", "ca"), (0.9, 0.1), ["route ca"]),
        (routes("ac", "ab", "bc"), (0.1, 0.9), ["route ab"]),
        (routes("ac", "ca"), (0.1, 0.9, 0.1, 0.9), ["route ac"]),
        (routes("aa", "ac"), (0.1, 0.6, 0.1), ["route aa"]),
        (routes("ac", "bc"), (0.1, 0.6), ["route_unpaired a"]),
        (routes("ac"), (0.9, 0.1), ["route_unpaired a"]),
        (routes("ac", within=3), (0.1, 0.9), ["route_unpaired a"]),
        (routes("ac"), (0.4, 0.9), []),
    ],
)
def test_an_object_counts_once(given, stops, expected):
    assert names(journey(given, way(*stops))) == expected


@pytest.mark.parametrize(
    ("label", "unseen", "end", "expected"),
    [
        ("car", 4, 0.1, ["route ab", "route ba"]),
        ("car", 4, 0.95, ["route ab"]),
        ("car", 1, 0.1, ["route ab"]),
        ("person", 4, 0.1, ["route ab"]),
    ],
)
def test_a_vehicle_that_vanishes_and_comes_back_is_another(label, unseen, end, expected):
    analyser = analyser_for([label], lines=LINES, routes=routes("ab", "ba", "bc", "ca"))
    xs = [*way(0.1, 0.65), *[0.65] * 5, *[None] * unseen, *way(0.65, end)]
    events = watch(analyser, xs) + analyser.finish("source_down")
    assert {event["track_id"] for event in events} == {1}
    assert names(of_routes(events)) == expected


def test_lines_so_close_that_they_report_together_keep_their_order():
    close = {"b": {"points": [[0.27, 0], [0.27, 1]]}, "a": LINES["a"]}
    assert names(journey(routes("ab", "ba"), way(0.1, 0.9, step=0.1), lines=close)) == ["route ab"]


def test_a_route_counts_only_what_its_lines_count():
    for_dogs = {name: line | {"classes": "dog"} for name, line in LINES.items()}
    assert journey(routes("ac"), way(0.1, 0.9), lines=for_dogs) == []


@pytest.mark.parametrize(("moved", "expected"), [("b", ["route ac"]), ("a", [])])
def test_a_journey_goes_on_under_new_settings_unless_its_line_has_moved(moved, expected):
    before = analyser_for(lines=LINES, routes=routes("ac"))
    lines = LINES | {moved: {"points": [[0.2, 0], [0.2, 1]]}}
    after, xs = analyser_for(lines=lines, routes=routes("ac")), way(0.1, 0.9)
    watch(before, xs[:15])
    after.take_over(before)
    events = watch(after, xs[15:], start=15) + after.finish("source_down")
    assert names(of_routes(events)) == expected


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (routes("ax"), "the route `ax` has the unknown line `x`"),
        (routes("ab", metres=0), "greater than 0"),
        (routes("ab", meters=5), "did you mean `metres`"),
        ({"r": {"to": "a"}}, "routes.r.from\n"),
        (routes("ab") | {"again": {"from": "a", "to": "b"}}, "join the same lines"),
    ],
)
def test_bad_routes_are_refused(given, said):
    with pytest.raises(ValueError, match=said):
        Settings(sources={"cam": {"url": 0, "lines": LINES, "routes": given}})


def test_a_route_can_be_set_from_afar_and_is_shown_as_it_was_written():
    check_overlay({"sources": {"cam": {"routes": routes("ab")}}})
    settings = Settings(sources={"cam": {"url": 0, "lines": LINES, "routes": routes("ab")}})
    assert public(settings)["sources"]["cam"]["routes"] == routes("ab", within=30)
