"""How right the counts and speeds of routes are, at 5 frames a second.

python -m benchmarks.routes [generated] [labelled]

The error of the counts is the sum of |counted - true| over routes, as a share of the true journeys.
"""

import sys
from collections import Counter, defaultdict

import numpy as np

from agent.config.sources import Source
from benchmarks.labelled_scenes import recordings
from benchmarks.tracking import analyser_for
from decoders.results import Detections

RATE = 5
ARMS = {"west": 1, "south": 1j, "east": -1, "north": -1j}  # the heading on the way in, as x + yj
LANE, LINE, EDGE = 2, 12, 34  # metres from the middle of the junction
# For each change of heading: the radius of the bend, and the range of speeds in km/h.
TURNS = {1: (0, (25, 60)), 1j: (11, (15, 30)), -1j: (8, (12, 25))}
CAR = np.array([x + y * 1j for x in (-2.2, 2.2) for y in (-0.9, 0.9)])
ROOF = 1.5


def from_above(ground, height):
    return 0.5 + 0.5j + ground.conjugate() / 56


def from_a_pole(ground, height):
    """The camera is 12 m up, and 37 m from the middle. Vehicles hide each other at times."""
    offset = (ground - (-18 - 32j)) / (0.49 + 0.87j) * 1j
    tilt, drop = np.radians(20), 12 - height
    depth = offset.imag * np.cos(tilt) + drop * np.sin(tilt)
    down = drop * np.cos(tilt) - offset.imag * np.sin(tilt)
    return 0.5 + 0.5j + (0.7 * offset.real + 1.25j * down) / np.maximum(depth, 1)


def path(turn):
    """Return places 5 cm apart for a vehicle from the west, and its metres between the lines."""
    radius, _ = TURNS[turn]
    straight = EDGE - radius + LANE * turn.imag
    bend = np.linspace(0, np.angle(turn), round(radius * np.pi / 2 / 0.05))
    headings = np.concatenate([np.zeros(round(straight / 0.05)), bend])
    headings = np.append(headings, np.full(round(straight / 0.05), np.angle(turn)))
    places = -EDGE - LANE * 1j + np.cumsum(0.05 * np.exp(1j * headings))
    inside = (places.real > -LINE) & ((places / turn).real < LINE)
    return places, np.exp(1j * headings), 0.05 * inside.sum()


def traffic(seconds, chance):
    """Return each frame's vehicles as place and heading, and each route's true speeds."""
    frames, speeds = defaultdict(list), defaultdict(list)
    for leaves in chance.uniform(0, seconds, seconds):
        arm, turn = chance.choice(list(ARMS)), list(TURNS)[chance.integers(3)]
        (places, headings, _), speed = path(turn), chance.uniform(*TURNS[turn][1])
        numbers = np.arange(np.ceil(leaves * RATE), leaves * RATE + 150).astype(int)
        steps = ((numbers / RATE - leaves) * speed / 3.6 / 0.05).astype(int)
        trip = {
            number: (places[step] * ARMS[arm], headings[step] * ARMS[arm])
            for number, step in zip(numbers.tolist(), steps, strict=True)
            if step < len(places)
        }
        if not any(_collide(trip[n], other) for n in trip for other in frames[n]):
            speeds[_route(arm, turn)].append(speed)
            for number, vehicle in trip.items():
                frames[number].append(vehicle)
    return frames, speeds


def _collide(one, other):
    apart, are_parallel = (other[0] - one[0]) / one[1], abs((other[1] / one[1]).imag) < 0.1
    return abs(apart) < 7 and not (are_parallel and abs(apart.imag) > 3)


def _route(arm, turn):
    return f"{arm}-" + next(name for name, way in ARMS.items() if way == -ARMS[arm] * turn)


def detected(vehicles, view, chance):
    """Edges jitter by 3% of a box. One box in 20 is missed, as is one that is 70% hidden."""
    boxes = []
    for place, heading in vehicles:
        corners = np.concatenate([view(place + CAR * heading, height) for height in (0, ROOF)])
        box = np.array([min(corners.real), min(corners.imag), max(corners.real), max(corners.imag)])
        boxes.append(box + chance.normal(0, 0.03, 4) * np.tile(box[2:] - box[:2], 2))
    kept = []
    for box in sorted(boxes, key=lambda box: -box[3]):
        covers = [(0, 0, 1, 1), *kept]
        shares = [
            (np.minimum(box[2:], c[2:]) - np.maximum(box[:2], c[:2])).clip(0).prod()
            / (box[2:] - box[:2]).prod()
            for c in covers
        ]
        if shares[0] > 0.3 and max(shares[1:], default=0) < 0.7 and chance.random() > 0.05:
            kept.append(box)
    scores = np.sort(chance.uniform(0.5, 0.95, len(kept)))[::-1]
    return Detections(np.reshape(kept, (-1, 4)).clip(0, 1), scores, np.zeros(len(kept), int))


def junction(view, anchor):
    lines, routes = {}, {}
    for arm, way in ARMS.items():
        ends = view(np.array([-LINE - 7j, -LINE + 7j]) * way, 0)
        lines[arm] = {"points": [[end.real, end.imag] for end in ends], "anchor": anchor}
        for turn in TURNS:
            name = _route(arm, turn)
            routes[name] = {"from": arm, "to": name.partition("-")[2], "metres": path(turn)[2]}
    return Source(url="0", lines=lines, routes=routes)


def generated(seed=1, seconds=1200):
    for view, anchor in [(from_above, "center"), (from_a_pole, "center"), (from_a_pole, "foot")]:
        chance = np.random.default_rng(seed)
        frames, true = traffic(seconds, chance)
        analyser, events = analyser_for(junction(view, anchor), ["car"]), []
        for number in range(max(frames) + 4 * RATE):
            found = detected(frames[number], view, chance)
            events += analyser.observe(found, number / RATE, (1, 1)).events
        speeds = defaultdict(list)
        for event in events:
            if event["type"] == "route":
                speeds[event["name"]].append(event["speed"])
        total = sum(map(len, true.values()))
        wrong = sum(abs(len(speeds[name]) - len(true[name])) for name in true)
        unpaired = sum(event["type"] == "route_unpaired" for event in events)
        off = {name: abs(np.mean(speeds[name]) / np.mean(true[name]) - 1) for name in true}
        straight = max(off[_route(arm, 1)] for arm in ARMS)
        print(
            f"{view.__name__}, by {anchor}: {total} journeys, error {wrong / total:.1%}, "
            f"{unpaired} unpaired; a route's mean speed is off by {np.mean([*off.values()]):.1%}, "
            f"at most by {max(off.values()):.1%}, and at most by {straight:.1%} if it is straight"
        )


def labelled():
    """Each pair of upright lines is a source of its own, with a route in each direction."""
    true, wrong, net = Counter(), Counter(), Counter()
    for recording in recordings():
        for apart, expected, counted in recording.journeys(RATE):
            true[apart] += expected.total()
            net[apart] += counted.total() - expected.total()
            wrong[apart] += (counted - expected).total() + (expected - counted).total()
    for apart, count in sorted(true.items()):
        shares = f"error {wrong[apart] / count:.1%}, total {net[apart] / count:+.1%}"
        print(f"{count} journeys between lines {apart:.0%} of the width apart: {shares}")


if __name__ == "__main__":
    parts = {"generated": generated, "labelled": labelled}
    for name in sys.argv[1:] or parts:
        parts[name]()
