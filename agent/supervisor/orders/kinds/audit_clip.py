"""Taking one clip, together with what the device counted while it ran."""

import asyncio
import math
import time
from typing import Any

from agent.config.hours import Hours
from agent.config.sources import Source
from agent.errors import AgentError
from agent.protocol import ipc, messages
from agent.protocol.clips import MARGIN, Tally, counting_settings
from agent.supervisor.broker.status import Status
from agent.supervisor.worker.process import WorkerLostError
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system import clock
from agent.system.tasks import first_of

SPARE_SECONDS = 30
LAST_RESULT_SECONDS = 1  # for the model to finish the frames that were recorded last


class NoClipError(AgentError):
    """Why there can be no clip now."""


class ClipTaker:
    """A clip stands only if the source counted in the same way, and with no fault, throughout."""

    def __init__(self, name: str, watchdog: WorkerWatchdog, status: Status) -> None:
        self._name, self._watchdog, self._status = name, watchdog, status
        self._tally, self._frame_time = Tally(), -math.inf
        self._failure: str | None = None
        self._recorded: ipc.Clip | None = None

    def obstacle(self) -> str | None:
        source = self._watchdog.settings.sources.get(self._name)
        if not (source and source.audit):
            return "the source no longer has `audit: true`"
        if (state := self._status.sources[self._name]).state != "up" or state.fault:
            return state.message or f"the source is {state.state}"
        if source.privacy and state.may_have_moved:
            return "the camera may have moved from under its privacy masks"
        if not all(map(self._status.models.get, source.models())):
            return "its model is not running"
        return None

    async def take(self, seconds: float) -> tuple[dict[str, Any], bytes]:
        """Return the clip's notes and its recording. Raises NoClipError."""
        if obstacle := self.obstacle():
            raise NoClipError(obstacle)
        began, setup = time.time() + MARGIN, self._setup()
        source, model = setup
        lines = {
            name
            for name in active_lines(source, began) & active_lines(source, began + seconds)
            if (self._name, f"lines.{name}") not in self._status.idle_rules
        }
        if not lines:
            raise NoClipError("none of its lines is counting")
        self._tally, self._failure, self._recorded = Tally(), None, None
        self._watchdog.listeners.append(self)
        try:
            await first_of(self._record(seconds), self._watch(setup))
        finally:
            self._watchdog.listeners.remove(self)
            self._watchdog.send(ipc.StopClip(self._name))
        clip = self._recorded
        if self._failure or not clip or clip.failure:
            raise NoClipError(self._failure or (clip and clip.failure) or "the frames stopped")
        notes = {
            "start": messages.timestamp(began),
            "seconds": seconds,
            "counts": self._tally.counts(sorted(lines), clip.start, seconds),
            "lead": clip.lead,
            "model": model,
            "settings": counting_settings(source),
        }
        return notes, clip.video

    def report(self, report: ipc.Report) -> None:
        if isinstance(report, ipc.Processed) and report.source == self._name:
            self._frame_time = report.time
            self._tally.add(report.observed.events if report.observed else (), report.time)
        elif isinstance(report, ipc.Observed) and report.source == self._name:
            self._tally.add(report.events, self._frame_time)
        elif isinstance(report, ipc.SourceChanged) and report.source == self._name:
            self._failure = self._failure or self.obstacle()

    def worker_lost(self, lost: WorkerLostError) -> None:
        self._failure = "the worker was restarted"

    def _setup(self) -> tuple[Source, messages.Model | None]:
        settings = self._watchdog.settings
        return settings.with_detect(settings.sources[self._name]), self._status.model_of(self._name)

    async def _record(self, seconds: float) -> None:
        request, patience = ipc.RecordClip(self._name, seconds), 2 * seconds + SPARE_SECONDS
        self._recorded = await self._watchdog.ask(request, ipc.Clip, patience)
        await asyncio.sleep(LAST_RESULT_SECONDS)

    async def _watch(self, setup: object) -> None:
        while not (failure := self._failure or self.obstacle()) and self._setup() == setup:
            await self._status.changed.wait()
        self._failure = failure or "its settings or its model changed"


def active_lines(source: Source, at: float) -> set[str]:
    return {
        name
        for name, line in source.lines.items()
        if not (line.active and clock.is_set()) or at in Hours(line.active, source.timezone)
    }
