"""The one test of health for every order: what worked before the change still works."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from agent.config.sources import Source
from agent.protocol.ipc import SourceState
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.models import ServedModels
from agent.supervisor.serving.shown import Shown
from agent.supervisor.worker.watchdog import WorkerWatchdog

SPARE_SECONDS = 2
MAX_CONNECT_SECONDS = 120  # A source's own `timeout` cannot make a probation wait longer.


class Fault(NamedTuple):
    reason: str
    patience: float  # seconds for which it may last


@dataclass(frozen=True)
class Health:
    """A source works if its camera is not down and its models serve."""

    sources: Mapping[str, Source]
    cameras: Mapping[str, SourceState]
    models: Mapping[str, Shown]
    load_seconds: float = 120
    crashes: int = 0  # of the worker
    last_crash: str = ""

    @property
    def working(self) -> set[str]:
        return {name for name in self.sources if not self.fault(name, "is down")}

    @property
    def is_starting(self) -> bool:
        """Whether a model is being loaded, or a camera opened."""
        loading = (m.wanted and not (m.model or m.why_stopped) for m in self.models.values())
        return any(loading) or SourceState("down") in self.cameras.values()

    def fault(self, name: str, camera_fault: str | None) -> Fault | None:
        """`camera_fault` describes a camera that is down. If it is None, that is excused."""
        source, camera = self.sources[name], self.cameras[name]
        for model in (self.models[each] for each in source.models()):
            if model.why_stopped:
                return Fault(f"the model stopped: {model.why_stopped}", 0)
            # A model with a problem may be building its engine.
            if not (model.model or model.problem):
                return Fault(f"the model of the source {name} did not load", self.load_seconds)
        if camera.state != "down" or camera_fault is None:
            return None
        reason = f"the source {name} {camera_fault}" + (camera.message and f": {camera.message}")
        return Fault(reason, min(2 * source.timeout, MAX_CONNECT_SECONDS) + SPARE_SECONDS)


class DeviceHealth:
    def __init__(self, watchdog: WorkerWatchdog, serving: ServedModels, status: Status) -> None:
        self.probation_seconds = watchdog.settings.updates.probation
        self.start_seconds = watchdog.settings.worker.load_timeout
        self._watchdog, self._serving, self._status = watchdog, serving, status

    def now(self) -> Health:
        sources, serving = self._watchdog.settings.sources, self._serving
        crashes = serving.crashes, serving.last_crash
        cameras = dict(self._status.sources)
        return Health(sources, cameras, serving.shown, self.start_seconds, *crashes)


class Probation:
    """A source that worked must go on working. A new one must come up, unless another new one has.

    Going back would lose that other one, and a device that had no source has nothing to go back to.
    """

    def __init__(
        self,
        before: Health,
        seconds: float,
        now: float,
        is_strict: bool = True,
        all_cameras: bool = False,  # Otherwise they count only if the change reopened one.
    ) -> None:
        self.is_passed = False
        self.failure: str | None = None
        self.may_be_chance = False  # If so, something other than the change may have caused it.
        self.note: str | None = None  # It names faults that are not held against the change.
        self.wake_at = self._ends = now + seconds
        self._before, self._worked = before, before.working
        self._seconds, self._is_strict, self._all_cameras = seconds, is_strict, all_cameras
        self._can_go_back_to_compare = True
        self._faulty_since: dict[str, float] = {}

    def span_restart(self, worked: Collection[str]) -> None:
        """The change began in an earlier process, so it has reopened every camera."""
        self._before, self._worked = replace(self._before, crashes=0), set(worked)
        self._all_cameras, self._can_go_back_to_compare = True, False

    def observe(self, health: Health, now: float) -> bool:
        """Judge the device's health now, and tell whether the probation goes on."""
        faults = self._faults(health) if self._is_strict else {}
        gained = health.working - self._worked
        if gained or not self._before.sources:
            excused = [faults.pop(name).reason for name in sorted(faults.keys() - self._worked)]
            self.note = "; ".join(excused) or None
        since = self._faulty_since = {name: self._faulty_since.get(name, now) for name in faults}
        deadlines = {name: self._deadline(since[name], faults[name].patience) for name in faults}
        if self._is_strict and health.crashes > self._before.crashes:
            self.failure = f"the model stopped: {health.last_crash}"
        elif late := next((name for name in faults if deadlines[name] <= now), None):
            self.failure = faults[late].reason
            is_doubtful = bool(gained) or health.sources == self._before.sources
            self.may_be_chance = is_doubtful and self._can_go_back_to_compare
        self.is_passed = now >= self._ends and not (faults or self.failure)
        self.wake_at = min(deadlines.values(), default=self._ends if now < self._ends else math.inf)
        return not (self.is_passed or self.failure)

    def progress(self, now: float, steps: int) -> tuple[float, float]:
        """Return the share that has passed, in whole steps, and when the next step comes."""
        if now >= self._ends:
            return (steps - 1) / steps if self._seconds else 0, math.inf
        left = math.ceil(steps * (self._ends - now) / self._seconds)
        return max(1 - left / steps, 0), self._ends - (left - 1) * self._seconds / steps

    def _faults(self, health: Health) -> dict[str, Fault]:
        before, faults = self._before.sources, {}
        reopened = self._all_cameras or any(
            name not in before or not source.captures_like(before[name])
            for name, source in health.sources.items()
            if source is not before.get(name)
        )
        for name, source in health.sources.items():
            is_new = name not in before or source.url != before[name].url
            if is_new or name in self._worked or source.models() != before[name].models():
                how = "never came up" if is_new else "stayed down"
                is_judged = reopened and (is_new or name in self._worked)
                if fault := health.fault(name, how if is_judged else None):
                    faults[name] = fault
        return faults

    def _deadline(self, since: float, patience: float) -> float:
        return max(self._ends, min(since, self._ends) + patience) if patience else since
