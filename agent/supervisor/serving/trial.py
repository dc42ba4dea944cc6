"""Steps three to five of a model change: check, switch, and probation."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Literal, NamedTuple

from agent import ipc
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.driver import Serving
from agent.supervisor.serving.lineup import Lineup, Release, Trial
from agent.supervisor.worker.watchdog import WorkerWatchdog

MIN_INFERENCES = 20
MAX_ATTEMPTS = 3  # that were cut short, as by a model that takes the whole board down
GLANCE_SECONDS = 0.2


class FailedTrialError(Exception):
    def __init__(self, verdict: Literal["rejected", "rolled_back"], reason: str, crashed: bool):
        super().__init__(reason)
        self.verdict = verdict
        self.crashed = crashed


class Terms(NamedTuple):
    """Of probation."""

    seconds: float
    min_fps: float | None = None
    on_probation: Callable[[str | None], None] = lambda note: None


class Pace:
    """The rate that a model could sustain: a slow or absent camera is not held against it."""

    def __init__(self) -> None:
        self.inferences = 0
        self._busy = 0.0  # seconds in which at least one frame was being worked on
        self._last_finish = 0.0

    @property
    def fps(self) -> float:
        return self.inferences / max(self._busy, 1e-9)

    def report(self, report: ipc.Report) -> None:
        if isinstance(report, ipc.Exercised):
            self._add(report.started, report.finished)
        elif isinstance(report, ipc.Processed) and report.stages:
            self._add(report.started, report.started + sum(report.stages.values()))

    def worker_lost(self, reason: str) -> None:
        """The lineup fails the trial."""

    def _add(self, started: float, finished: float) -> None:
        self.inferences += 1
        self._busy += max(0, finished - max(started, self._last_finish))
        self._last_finish = max(finished, self._last_finish)


class Trials:
    def __init__(
        self, watchdog: WorkerWatchdog, lineup: Lineup, serving: Serving, status: Status
    ) -> None:
        self._watchdog = watchdog
        self._lineup = lineup
        self._serving = serving
        self._status = status

    @contextlib.asynccontextmanager
    async def passed(
        self,
        release: Release,
        terms: Terms,
    ) -> AsyncIterator[None]:
        """Enter once the release has passed, to record it. Leaving goes back to the lineup."""
        serving, lineup = self._serving, self._lineup
        await self.recovered()  # only then does it show which backend is in use
        with lineup.trying(
            release, serving.candidate.backend if serving.candidate else None
        ) as trial:
            await lineup.changed.until(lambda: trial.failure or self.is_serving(release))
            _raise_if_failed(trial, "rejected")
            note = "both models did not fit, so the old one was unloaded first"
            terms.on_probation(note if serving.made_room else None)
            pace = await self._sit_out_probation(trial, terms.seconds)
            if (min_fps := terms.min_fps) and pace.fps < min_fps:
                reason = f"it runs at {pace.fps:.1f} frames a second, below min_fps {min_fps:g}"
                raise FailedTrialError("rolled_back", reason, crashed=False)
            yield

    async def recovered(self) -> bool:
        """Wait until a model that is not on trial serves, or none can. True if one does."""
        lineup = self._lineup

        def is_back() -> bool:
            return any(map(self.is_serving, lineup.releases or ()))

        await lineup.changed.until(lambda: is_back() or not lineup.has_hope())
        return is_back()

    def is_serving(self, release: Release) -> bool:
        return self._serving.candidate in release.candidates

    async def _sit_out_probation(self, trial: Trial, seconds: float) -> Pace:
        pace, ends = Pace(), time.monotonic() + seconds
        self._watchdog.listeners.append(pace)
        try:
            while pace.inferences < MIN_INFERENCES or time.monotonic() < ends:
                no_camera = all(source.state != "up" for source in self._status.sources.values())
                # Once the time is up, a slow camera or a still scene is not waited for.
                if pace.inferences < MIN_INFERENCES and (no_camera or time.monotonic() >= ends):
                    answered = await self._watchdog.ask(ipc.Exercise(), ipc.Exercised, 600)
                else:
                    answered = None
                if not answered:
                    await self._lineup.changed.until(lambda: trial.failure, GLANCE_SECONDS)
                _raise_if_failed(trial, "rolled_back")
        finally:
            self._watchdog.listeners.remove(pace)
        return pace


def _raise_if_failed(trial: Trial, verdict: Literal["rejected", "rolled_back"]) -> None:
    if trial.failure:
        raise FailedTrialError(verdict, trial.failure.reason, trial.failure.kind == "crashed")
