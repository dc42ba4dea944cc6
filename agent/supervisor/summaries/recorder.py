"""Dividing what the worker reports into intervals. It does no I/O, and is told the time."""

import math
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent.config.hours import Hours
from agent.config.sources import Route, Source
from agent.protocol import ipc
from agent.supervisor.summaries.figures import Figures

JUMP_SECONDS = 2  # between the wall clock and the monotonic one
SMALL_STEP_BACK = 60  # If the clock steps back by no more, the open interval just runs longer.
ANY_PAUSE = 2  # seconds between frames that always count as observed
LONGEST_WAIT = 7200  # seconds for which a summary waits on a suspected fault that never settles
NO_RESULTS = "no_results"  # the cause, when the camera has no fault


class Now(NamedTuple):
    wall: float
    monotonic: float
    is_set: bool

    @property
    def offset(self) -> float:
        return self.wall - self.monotonic


@dataclass
class Interval:
    id: str
    start: int
    end: int
    sources: dict[str, Figures] = field(default_factory=dict)
    # If the clock was not set: its offset, and which start of the board that holds for.
    offset: float | None = None
    boot: str = ""


class _Rule(NamedTuple):
    hours: Hours | None
    classifiers: frozenset[str]
    needs_clock: bool  # It has hours, or an ignored area of its source has.


class _Waiting(NamedTuple):
    """One source's part of an interval that ended while a fault was suspected."""

    interval: Interval
    began: float  # by the monotonic clock
    ended: float


@dataclass
class _View:
    """What is known of a source at present."""

    accounted: float  # The time up to this is in `unbooked` or in the figures.
    rules: dict[str, _Rule] = field(default_factory=dict)
    entrances: Mapping[str, str] = field(default_factory=dict)
    routes: Mapping[str, Route] = field(default_factory=dict)
    zones: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    fault: str | None = None
    fault_ended: float = -math.inf
    is_suspect: bool = False
    waiting: list[_Waiting] = field(default_factory=list)
    last_frame: float = -math.inf
    usual_pause: float = 0
    unbooked: float = 0  # observed seconds, gathered here as frames come too often to book each

    def is_watched(self, monotonic: float) -> bool:
        """Return whether frames still come at their usual pace, however slow that is."""
        return monotonic - self.last_frame <= max(ANY_PAUSE, 2 * self.usual_pause)


class Recorder:
    """Call `advance` before all else, so that each report falls in the right interval."""

    def __init__(self, every: int, now: Now, boot: str, on_end: Callable[[Interval], None]) -> None:
        self._every, self._now, self._boot, self._on_end = every, now, boot, on_end
        self._views: dict[str, _View] = {}
        self.serving: set[str] = set()  # the models' names
        self.idle: Collection[tuple[str, str]] = ()  # each rule's source and key
        self._sent_start: int | None = None  # of the interval that the last run left open
        self.interval: Interval
        self._begin()

    def configure(self, every: int, sources: Mapping[str, Source]) -> None:
        self.book()
        self._every = every
        for name in self._views.keys() - sources.keys():
            self._release(self._views[name])
        self._views = {name: self._views.get(name, _View(self._now.monotonic)) for name in sources}
        for name, source in sources.items():
            self._views[name].entrances = source.entrances()
            self._views[name].routes = source.routes
            ignores_by_hours = any(area.active for area in source.ignore.values())
            self._views[name].rules = {
                key: _Rule(
                    Hours(rule.active, source.timezone) if rule.active else None,
                    frozenset(source.classifiers_of(rule)),
                    bool(rule.active) or ignores_by_hours,
                )
                for key, rule in source.counters().items()
            }
        self._end_in_time()

    def resume(self, earlier: Interval) -> None:
        """Go on with the interval that the last run left open, or end it if it is over.

        A board may wake with the time at which it went off, and that says nothing of the pause.
        """
        is_timed = self._now.is_set or earlier.boot == self._boot
        if is_timed and self._holds(earlier, self._now.wall):
            ours, self.interval = self.interval, earlier
            for name, figures in ours.sources.items():
                self._figures(name).merge(figures)
            self._end_in_time()
            return
        if self.interval.start < earlier.end <= self._now.wall:  # `every` was shorter
            self.interval.start = earlier.end
        self._sent_start = earlier.start
        self._start_apart()
        self._on_end(earlier)

    def advance(self, now: Now) -> None:
        jumped = abs(now.offset - self._now.offset) > JUMP_SECONDS
        offset = self._now.offset if jumped else now.offset
        while now.monotonic + offset >= (end := self.interval.end):
            self._now = Now(end, end - offset, self._now.is_set)
            self._end()
            self._begin(end)
        if jumped and not self._holds(self.interval, now.wall):
            self._now = Now(now.monotonic + offset, now.monotonic, self._now.is_set)
            self._end()
            self._now = now
            self._begin()
        self._now = now

    def frame(self, source: str) -> None:
        if (view := self._views.get(source)) is None or view.fault:
            return
        now, before = self._now.monotonic, view.last_frame
        if view.is_watched(now):
            view.unbooked += now - view.accounted
        else:
            self._figures(source).miss(NO_RESULTS, now - view.accounted)
        if before > -math.inf:
            view.usual_pause = max(now - before, 0.8 * view.usual_pause)
        view.last_frame = view.accounted = now

    def see(self, observed: ipc.Observed) -> None:
        if view := self._views.get(observed.source):
            for event in observed.events:
                self._figures(observed.source).count(event, view.entrances.get(event["name"]))
            self._book(observed.source, view)
            view.zones = observed.zones
            self._book(observed.source, view)

    def change(self, source: str, state: ipc.SourceState) -> None:
        if (view := self._views.get(source)) is None:
            return
        self._book(source, view)
        if view.fault:
            view.fault_ended = self._now.monotonic
        elif state.fault and state.onset is not None:
            onset = max(state.onset, view.fault_ended)
            for interval, began, ended in [*view.waiting, (self.interval, self._began, math.inf)]:
                seconds = min(ended, view.accounted) - max(began, onset)
                interval.sources[source].discount(state.fault, max(seconds, 0))
        view.fault = state.fault
        view.is_suspect = state.onset is not None and not state.fault
        if view.fault or state.state != "up":
            view.last_frame = -math.inf
        if not view.is_suspect:
            self._release(view)

    def lose_sight(self) -> None:
        self.book()
        for name, view in self._views.items():
            self._release(view)
            self._views[name] = _View(view.accounted, view.rules, view.entrances, view.routes)

    @property
    def waiting(self) -> list[Interval]:
        """The intervals that have ended, but may yet turn out not to have been observed."""
        return [each.interval for view in self._views.values() for each in view.waiting]

    def book(self) -> Interval:
        """Bring the open interval up to date."""
        for name, view in self._views.items():
            self._book(name, view)
        self.interval.offset = None if self._now.is_set else self._now.offset
        self.interval.boot = self._boot
        return self.interval

    def _book(self, source: str, view: _View) -> None:
        figures, seconds, view.unbooked = self._figures(source), view.unbooked, 0
        figures.observed += seconds
        if not view.is_watched(self._now.monotonic):
            figures.miss(view.fault or NO_RESULTS, self._now.monotonic - view.accounted)
            view.accounted = self._now.monotonic
        middle = self._now.wall - seconds / 2
        counting = {}
        for key, (hours, classifiers, needs_clock) in view.rules.items():
            is_active = not (hours and self._now.is_set) or middle in hours
            can_count = classifiers <= self.serving and (source, key) not in self.idle
            counting[key] = is_active and can_count
            figures.add(key, seconds * counting[key])
            if seconds and needs_clock and not self._now.is_set:
                figures.hours_ignored.add(key)
        for name, route in view.routes.items():
            ends = f"lines.{route.from_}", f"lines.{route.to}"
            figures.add(f"routes.{name}", seconds * all(counting[end] for end in ends))
            figures.reach(f"from/{name}/{route.from_}", 1)  # This records its first line.
            if figures.hours_ignored.intersection(ends):
                figures.hours_ignored.add(f"routes.{name}")
        for zone, labels in view.zones.items():
            for label, count in labels.items():
                figures.add(f"count/{zone}/{label}", seconds * count)
                figures.reach(f"count/{zone}/{label}", count)

    def _figures(self, source: str) -> Figures:
        return self.interval.sources.setdefault(source, Figures())

    def _begin(self, start: int | None = None) -> None:
        aligned = int(self._now.wall // self._every * self._every)
        self.interval = Interval(secrets.token_hex(6), start or aligned, aligned + self._every)
        self._began = self._now.monotonic
        for view in self._views.values():
            view.accounted = self._began
        self._start_apart()

    def _start_apart(self) -> None:
        """Give the interval a start of its own, as InfluxDB keeps one summary for each start."""
        if (interval := self.interval).start == self._sent_start:
            interval.start = min(max(int(self._now.wall), interval.start + 1), interval.end - 1)

    def _end(self) -> None:
        for view in self._views.values():
            if view.is_watched(self._now.monotonic) and view.last_frame >= self._began:
                view.unbooked += self._now.monotonic - view.accounted
        interval = self.book()
        for name, view in self._views.items():
            if view.is_suspect:  # A summary that was sent never changes, so this one waits.
                part = replace(interval, sources={name: interval.sources.pop(name)})
                view.waiting.append(_Waiting(part, self._began, self._now.monotonic))
                if self._now.monotonic - view.waiting[0].ended >= LONGEST_WAIT:
                    self._release(view)
        self._on_end(interval)

    def _release(self, view: _View) -> None:
        while view.waiting:
            self._on_end(view.waiting.pop(0).interval)

    def _end_in_time(self) -> None:
        """An interval that began under a longer `every` ends at the next multiple of this one."""
        since = int(max(self._now.wall, self.interval.start))
        self.interval.end = min(self.interval.end, (since // self._every + 1) * self._every)

    @staticmethod
    def _holds(interval: Interval, wall: float) -> bool:
        return interval.start - SMALL_STEP_BACK <= wall < interval.end
