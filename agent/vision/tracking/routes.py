"""Routes: pairing an object's crossings of two lines."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import cast

from agent.config.sources import Route
from agent.protocol.messages import Event, RouteFinished, RouteUnpaired, TimedCross
from agent.vision.tracking.tracker import PERSON, Track

KMH = 3.6  # in one metre a second
MAX_CROSSINGS = 64  # that are remembered of one object
VANISHED_AFTER = 0.39  # seconds unseen
BY_TIME = itemgetter("passed_at")


@dataclass
class Journey:
    crossings: list[TimedCross] = field(default_factory=list)  # oldest first
    last_line: str | None = None  # of its route, once it has finished one
    vanished: bool = False  # since it finished


class RouteCounter:
    """An object counts once: on the first route that it finishes, or else as unpaired."""

    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = {(route.from_, route.to): (name, route) for name, route in routes.items()}
        self._lines = {line for ends in self._routes for line in ends}
        self._starts = {route.from_ for route in routes.values()}
        self._journeys: dict[int, Journey] = {}  # by track

    def take_over(self, earlier: "RouteCounter", unchanged_lines: Collection[str]) -> None:
        """Carry on from other settings. The crossing of a line that has moved is forgotten."""
        self._journeys = earlier._journeys
        for journey in self._journeys.values():
            journey.crossings = [c for c in journey.crossings if c["name"] in unchanged_lines]

    def update(
        self, events: Iterable[Event], tracks: Iterable[Track], lost: Iterable[int]
    ) -> list[Event]:
        """Take one frame's other events, the living tracks, and the ids of those that ended."""
        crossings = [
            cast(TimedCross, event)
            for event in events
            if event["type"] == "line_cross" and event["name"] in self._lines
        ]
        raised = [*map(self._add, sorted(crossings, key=BY_TIME)), *map(self._lose, lost)]
        for track in tracks:
            if (journey := self._journeys.get(track.id)) and journey.last_line:
                # People do turn round while they are hidden, so each of them keeps one journey.
                journey.vanished |= track.unseen >= VANISHED_AFTER and track.label.lower() != PERSON
        return [event for event in raised if event]

    def _add(self, crossing: TimedCross) -> Event | None:
        journey = self._journeys.setdefault(crossing["track_id"], Journey())
        if journey.vanished and crossing["name"] == journey.last_line:
            # A vehicle that leaves in the distance often passes its track to one that arrives.
            journey = self._journeys[crossing["track_id"]] = Journey()
        if journey.last_line:
            return None
        # A line takes up to a second to be sure of a crossing, so they may come in any order.
        journey.crossings = sorted([*journey.crossings, crossing], key=BY_TIME)[-MAX_CROSSINGS:]
        latest: dict[str, float] = {}  # when it last crossed each line
        for end in journey.crossings:
            for line, time in latest.items():
                name, route = self._routes.get((line, end["name"]), ("", None))
                if route and 0 < (seconds := end["passed_at"] - time) <= route.within:
                    journey.last_line = end["name"]
                    return _finished(name, route, seconds, crossing)
            latest[end["name"]] = end["passed_at"]
        return None

    def _lose(self, track_id: int) -> Event | None:
        journey = self._journeys.pop(track_id, Journey())
        starts = [each for each in journey.crossings if each["name"] in self._starts]
        if journey.last_line or not starts:
            return None
        name, label = starts[0]["name"], starts[0]["label"]
        return RouteUnpaired(type="route_unpaired", name=name, label=label, track_id=track_id)


def _finished(name: str, route: Route, seconds: float, last: TimedCross) -> RouteFinished:
    event = RouteFinished(
        type="route",
        name=name,
        label=last["label"],
        track_id=last["track_id"],
        seconds=round(seconds, 3),
    )
    if route.metres:
        event["speed"] = round(KMH * route.metres / seconds, 2)
    if "box" in last:
        event["box"], event["score"] = last["box"], last["score"]
    return event
