"""Keeping the lineup's best candidate loaded in the worker, and blaming the right one."""

import asyncio
import time
from collections import deque
from typing import cast

from agent import ipc, messages
from agent.config.settings import Settings
from agent.logs import log
from agent.supervisor.broker.status import Status
from agent.supervisor.serving import engine_build
from agent.supervisor.serving.lineup import Lineup, Release
from agent.supervisor.worker.process import WorkerLostError
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.tasks import first_of
from backends.table import BACKENDS

STRIKES, STRIKE_SECONDS = 3, 600  # a candidate that loses so many workers is set aside

Choice = tuple[Release, ipc.Candidate]


class Serving:
    def __init__(
        self, settings: Settings, watchdog: WorkerWatchdog, lineup: Lineup, status: Status
    ) -> None:
        self.current: Choice | None = None
        self.labels: list[str] = []
        self.buffer_bytes = 0
        self.made_room = False  # the last load had to close the model before it
        self._settings = settings
        self._watchdog = watchdog
        self._lineup = lineup
        self._status = status
        self._loading: Choice | None = None
        self._untried = False  # a CPU model that has handled a frame is not blamed for crashes
        self._to_build: deque[Choice] = deque()
        self._strikes: deque[float] = deque(maxlen=STRIKES)

    @property
    def candidate(self) -> ipc.Candidate | None:
        return self.current[1] if self.current else None

    async def run(self) -> None:
        await first_of(self._follow_lineup(), self._run_builds())

    def report(self, report: ipc.Report) -> None:
        match report:
            case ipc.Alive() if self._loading is None:  # a new worker, or a retry that is now due
                self._lineup.changed.fire()
            case ipc.Processed():
                self._untried = False
            case ipc.Health(backends):
                self._status.set_backends(backends)
            case ipc.Unloaded():
                self.made_room = True
                self._set_current(None)
            case ipc.Loaded() if self._loading:
                self._on_loaded(self._loading, report)
            case ipc.Refused() if self._loading:
                self._on_refused(self._loading, report)

    def worker_lost(self, reason: str) -> None:
        trial = self._lineup.trial
        if self._loading:
            self._lineup.mark(*self._loading, "crashed", _while_loading(self._loading, reason))
        elif self.current and trial and self.current[1] in trial.release.candidates:
            self._lineup.mark(*self.current, "crashed", reason)
        elif self.current and (BACKENDS[self.current[1].backend].accelerator or self._untried):
            self._strikes.append(now := time.monotonic())
            if len(self._strikes) == STRIKES and now - self._strikes[0] < STRIKE_SECONDS:
                cause = f"{self.current[1].backend} keeps failing: {reason}"
                self._lineup.mark(*self.current, "crashed", cause)
        self._status.report("worker", "worker_restarted", reason)
        self._set_loading(None)
        self._set_current(None)

    async def _follow_lineup(self) -> None:
        while await self._lineup.changed.until(self._next):
            choice = cast(Choice, self._next())
            self.made_room &= self.current is None
            self._set_loading(choice)
            self._watchdog.send(self._request(choice))

    def _next(self) -> Choice | None:
        self._explain()
        if self._watchdog.worker is None or self._loading:
            return None
        best = self._lineup.best(blind=self.current is None)
        return best if best and best[1] != self.candidate else None

    def _request(self, choice: Choice) -> ipc.Load:
        release, candidate = choice
        on_trial = self._lineup.trial and self._lineup.trial.release is release
        return ipc.Load(
            candidate,
            self._watchdog.room(),
            pinned=self._settings.backend != "auto",
            settings=self._settings.backend_options.get(candidate.backend) or {},
            cache_dir=self._settings.cache_dir,
            known_answers=release.known_answers if on_trial else None,
            update=bool(on_trial),
            compare=bool(on_trial),
        )

    def _on_loaded(self, choice: Choice, loaded: ipc.Loaded) -> None:
        release, candidate = choice
        model: messages.Model = {
            "name": release.name or loaded.model.name,
            "version": release.version or loaded.model.version,
            "task": loaded.model.task,
            "backend": loaded.model.backend,
        }
        log.info("serving", **model)
        self._untried = True
        self.labels, self.buffer_bytes = list(loaded.labels), loaded.buffer_bytes
        self._set_loading(None)
        self._lineup.absolve(candidate)
        self._set_current(choice, model)
        self._status.clear("worker")

    def _on_refused(self, choice: Choice, refused: ipc.Refused) -> None:
        self._set_loading(None)
        if refused.kind == "needs_restart":
            self._set_current(None)  # so that nothing is blamed
            self.made_room = True
            raise WorkerLostError(refused.reason)
        if refused.kind == "not_built":
            self._to_build.append(choice)
            self._lineup.mark(*choice, "building", refused.reason)
        else:
            self._lineup.mark(*choice, refused.kind, refused.reason)

    async def _run_builds(self) -> None:
        while await self._lineup.changed.until(lambda: self._to_build):
            choice = self._to_build.popleft()
            if failure := await engine_build.build(self._request(choice)):
                self._lineup.mark(*choice, "failed", f"{choice[1].backend}: {failure}")
            else:
                self._lineup.absolve(choice[1])
            await asyncio.sleep(1)  # or a build that leaves nothing behind would spin

    def _set_loading(self, choice: Choice | None) -> None:
        self._loading, self._watchdog.loading = choice, choice is not None

    def _set_current(self, choice: Choice | None, model: messages.Model | None = None) -> None:
        self.current = choice
        self._explain()
        self._status.set_model(model)
        self._lineup.changed.fire()

    def _explain(self) -> None:
        if failure := self._lineup.shortfall(self.candidate):
            code = "fallback" if self.current else "no_model"
            code = "building" if failure.kind == "building" else code
            self._status.report("model", code, failure.reason)
            if not self._lineup.has_hope():
                self._status.clear("worker")
        elif self._lineup.releases == [] and not self.current and not self._lineup.trial:
            self._status.report("model", "no_model", "no model is set; set `model`, or deploy one")
        else:
            self._status.clear("model")


def _while_loading(choice: Choice, reason: str) -> str:
    candidate = choice[1]
    if str(candidate.file) in reason:
        return reason
    return f"{reason} while loading {candidate.file} on {candidate.backend}"
