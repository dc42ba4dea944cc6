"""Lines: turning tracks into crossings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.config.sources import Line
from agent.ipc import Event
from agent.messages import ExitReason
from agent.vision.tracking.anchors import anchor, applies, margin
from agent.vision.tracking.tracker import Track

CROSS_SECONDS = 0.19


@dataclass
class Passage:
    """A track, in a line's own terms: along it from 0 to 1, and to its right in the imaginary."""

    track: Track
    place: complex
    home: bool  # whether it belongs on the right
    came_from_afar: bool = False  # it has been clear of the line, on that side
    through: bool = False  # it last changed sides between the line's ends, not around them
    over_since: float | None = None


class LineCounter:
    def __init__(self, name: str, line: Line) -> None:
        self.name = name
        self.rule = line
        self._start, end = (complex(*point) for point in line.points)
        self._way = end - self._start
        self._passages: dict[int, Passage] = {}

    @property
    def undecided(self) -> bool:
        return any(passage.over_since is not None for passage in self._passages.values())

    def update(self, seen: Sequence[Track], now: float) -> list[Event]:
        return [event for track in seen if (event := self._follow(track, now))]

    def finish(self, reason: ExitReason) -> list[Event]:
        return [event for track_id in list(self._passages) if (event := self.lose(track_id))]

    def _follow(self, track: Track, time: float) -> Event | None:
        place = (anchor(self.rule, track.box) - self._start) / self._way
        right = place.imag > 0
        passage = self._passages.get(track.id)
        if passage is None:
            passage = self._passages[track.id] = Passage(track, place, right)
        before, passage.place, passage.track = passage.place, place, track
        if right != (before.imag > 0):
            share = before.imag / (before.imag - place.imag)
            passage.through = 0 <= (before + share * (place - before)).real <= 1
        clear = abs(place.imag * self._way) > margin(track.box)
        if right == passage.home or not clear:
            passage.came_from_afar |= clear
            passage.over_since = None
        elif passage.over_since is None:
            passage.over_since = time
        elif track.confirmed and time - passage.over_since >= CROSS_SECONDS:
            passage.home, passage.came_from_afar, passage.over_since = right, True, None
            event = self._crossing(passage)
            return event and replace(event, box=track.box, score=track.score)
        return None

    def lose(self, track_id: int) -> Event | None:
        """Someone who vanishes just past the line, as through a door, has crossed it."""
        passage = self._passages.pop(track_id, None)
        if passage is None or passage.home == (passage.place.imag > 0):
            return None
        decisive = passage.came_from_afar or passage.over_since is not None
        return self._crossing(passage) if decisive else None

    def _crossing(self, passage: Passage) -> Event | None:
        track = passage.track
        if not (passage.through and track.confirmed and applies(self.rule, track.label)):
            return None
        inward = passage.place.imag > 0
        return Event("line_cross", self.name, track.label, track.id, "in" if inward else "out")
