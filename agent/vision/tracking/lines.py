"""Lines: turning tracks into crossings."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.config.sources import Line
from agent.protocol.messages import Event, ExitReason, TimedCross
from agent.vision.tracking.anchors import anchor, margin, may_count
from agent.vision.tracking.tracker import Track

HOLD_SECONDS = 0.99  # on the other side, so that a stumble or a bad box is no crossing
FAR = 5  # From this many margins past the line, it need hold only for FAR_SECONDS.
FAR_SECONDS = 0.19
UNSEEN_STRIDES = 0.5  # that an object goes, on average, between its last frame and vanishing


@dataclass
class Passage:
    """A track, in a line's own terms: along it from 0 to 1, and to its right in the imaginary."""

    track: Track
    place: complex
    home: bool  # whether it belongs on the right
    seen_at: float
    step: float = 0  # seconds between its last two frames
    passed_at: float | None = None  # when it last passed the line, away from its own side
    came_from_afar: bool = False  # it has been clear of the line, on that side
    through: bool = False  # it last changed sides between the line's ends, not around them
    crossed: bool = False
    over_since: float | None = None  # when it was first seen on the other side
    clear: bool = False  # of the line

    @property
    def is_over(self) -> bool:
        return self.home != (self.place.imag > 0)


class LineCounter:
    def __init__(self, name: str, line: Line) -> None:
        self.name = name
        self.rule = line
        self._start, end = (complex(*point) for point in line.points)
        self._way = end - self._start
        self._passages: dict[int, Passage] = {}

    @property
    def undecided(self) -> bool:
        return any(passage.is_over and passage.clear for passage in self._passages.values())

    def update(self, seen: Sequence[Track], now: float) -> list[Event]:
        return [event for track in seen if (event := self._follow(track, now))]

    def finish(self, reason: ExitReason) -> list[Event]:
        return [event for each in list(self._passages) if (event := self.lose(each, reason))]

    def lose(self, track_id: int, reason: ExitReason = "lost") -> Event | None:
        """Someone who vanishes just past the line, as through a door, has crossed it.

        On average they went on for half a frame's time before that, which at low rates is far.
        """
        if (passage := self._passages.pop(track_id, None)) is None:
            return None
        estimated = not passage.is_over and reason in ("lost", "source_down")
        if estimated:
            way = passage.track.stride * UNSEEN_STRIDES / self._way
            before = self._place(passage.track.box)
            self._time(passage, before, before + way, passage.step * UNSEEN_STRIDES)
            self._move(passage, passage.place + way)
        if not (passage.is_over and (passage.came_from_afar or passage.clear)):
            return None
        if (crossing := self._crossing(passage)) and estimated:
            crossing["estimated"] = True
        return crossing

    def _follow(self, track: Track, time: float) -> Event | None:
        place = self._place(track.steady)
        passage = self._passages.get(track.id)
        # A guess is good enough to go on with a visit, but not to have crossed while unseen.
        if passage is None or passage.track.guesses != track.guesses:
            before = self.lose(track.id)
            passage = self._passages[track.id] = Passage(track, place, place.imag > 0, time)
            self._move(passage, place)
            passage.came_from_afar = passage.clear
            return before
        # The steady box lags behind an object that grows as it nears, which would falsify speeds.
        last = self._place(passage.track.box)
        self._time(passage, last, self._place(track.box), time - passage.seen_at)
        passage.track = track
        margins = self._move(passage, place)
        if not passage.is_over:
            passage.came_from_afar |= passage.clear
            passage.over_since = None
            return None
        if passage.over_since is None:
            passage.over_since = time
        held = time - passage.over_since >= (FAR_SECONDS if margins > FAR else HOLD_SECONDS)
        if not (held and passage.clear and track.confirmed):
            return None
        passage.home, passage.over_since = not passage.home, None
        passage.came_from_afar = passage.crossed = True
        if crossing := self._crossing(passage):
            crossing["box"], crossing["score"] = track.corners, track.score
        return crossing

    def _place(self, box: Sequence[float]) -> complex:
        return (anchor(self.rule, box) - self._start) / self._way

    @staticmethod
    def _time(passage: Passage, before: complex, after: complex, seconds: float) -> None:
        """Note when the object was on the line, if it passed the line in these seconds."""
        if (before.imag > 0) == passage.home != (after.imag > 0):
            passage.passed_at = passage.seen_at + seconds * before.imag / (before - after).imag
        passage.seen_at, passage.step = passage.seen_at + seconds, seconds

    def _move(self, passage: Passage, place: complex) -> float:
        """Move it there, and return how many margins it is from the line."""
        before, passage.place = passage.place, place
        if (place.imag > 0) != (before.imag > 0):
            share = before.imag / (before.imag - place.imag)
            passage.through = 0 <= (before + share * (place - before)).real <= 1
        margins = abs(place.imag * self._way) / (margin(passage.track.steady) or 1e-9)
        # To turn back takes more, so that someone who sways on the line counts once.
        passage.clear = margins > (1 if passage.crossed else 0.5)
        return margins

    def _crossing(self, passage: Passage) -> TimedCross | None:
        track, time, passage.passed_at = passage.track, passage.passed_at, None
        if not (passage.through and track.confirmed and may_count(self.rule, track)):
            return None
        return TimedCross(
            type="line_cross",
            name=self.name,
            label=track.label,
            track_id=track.id,
            direction="in" if passage.place.imag > 0 else "out",
            passed_at=passage.seen_at if time is None else time,
        )
