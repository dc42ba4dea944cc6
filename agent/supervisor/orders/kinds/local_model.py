"""The files of the model in the settings. A change to them is an order that needs no signature."""

import asyncio
import math
import time
from functools import partial
from pathlib import Path

from agent.config.settings import Settings
from agent.errors import AgentError
from agent.models import pull
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.kind import Change, Kind, OrderFailedError, Progress
from agent.supervisor.orders.kinds.model_change import ModelChange
from agent.supervisor.orders.kinds.model_files import fingerprint
from agent.supervisor.orders.kinds.model_releases import ModelReleases
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job
from agent.supervisor.serving.models import about
from agent.supervisor.serving.release import Release
from agent.supervisor.settings.live import LiveSettings
from agent.system.tasks import backoff, first_of
from backends.contract import BackendError

LOOK_SECONDS = 1
SETTLED_LOOKS = 2


class LocalModel(Kind):
    slot = "local"

    def __init__(self, releases: ModelReleases, live: LiveSettings, status: Status) -> None:
        self.record = releases.record
        self._releases, self._live, self._status = releases, live, status
        self._changed = releases.changed
        self._path: Path | None = None
        self._tried_at = -math.inf
        self._tried_with: Settings | None = None  # other settings may suit files that failed

    def change(self, job: Job) -> Change:
        return _LocalSwap(self._releases, self._live)

    async def run(self, lifecycle: Lifecycle) -> None:
        await self.record.looked_for()
        while True:
            await self._follow_while_unchanged(lifecycle, self.record.is_read, self._is_wanted)
            lifecycle.interrupt()  # Files that served with no record must now be tried.

    @property
    def _is_wanted(self) -> bool:
        """A deployed model wins over the local files."""
        releases = self._releases
        return (
            bool(releases.local_path and releases.serving.shown.wanted)
            and not self.record.value.bundle
        )

    @property
    def _is_new_path(self) -> bool:
        active = self.record.value.active
        return active is None or active.source != str(self._path)

    async def _follow_while_unchanged(
        self, lifecycle: Lifecycle, is_read: bool, is_wanted: bool
    ) -> None:
        def has_changed() -> bool:
            return (self.record.is_read, self._is_wanted) != (is_read, is_wanted)

        if is_wanted:
            await first_of(self._watch(lifecycle), self._changed.until(has_changed))
            return
        if lifecycle.is_pending or self.record.value.bundle:
            lifecycle.accept(None)
        self._show(None, None)
        await self._changed.until(has_changed)

    async def _watch(self, lifecycle: Lifecycle) -> None:
        releases = self._releases
        path = self._path = await self._pull()
        await self._changed.until(lambda: releases.is_examined or not self.record.is_read)
        if not self._is_new_path:  # only a new path is tried before the model that worked
            releases.unpause()
        last, unchanged = None, 0
        while True:
            mark = await asyncio.to_thread(fingerprint, path)
            last, unchanged = mark, unchanged + 1 if mark == last else 0
            if lifecycle.job and lifecycle.job.payload != mark:
                lifecycle.accept(None)  # what is being tried is out of date
            # Files that changed lately may be half copied.
            if (unchanged >= SETTLED_LOOKS or releases.is_paused) and self._is_due(lifecycle.job):
                self._tried_at, self._tried_with = time.monotonic(), self._live.settings
                lifecycle.accept(Job(payload=mark))
            await self._changed.until(partial(self._follow, lifecycle), LOOK_SECONDS)

    async def _pull(self) -> Path:
        given, folder = self._releases.local_path, self._releases.settings.state_dir
        if path := pull.find(given, folder):
            return path
        self._releases.unpause()
        waits = backoff(8, 600)
        while True:
            try:
                return await pull.obtain(given, folder)
            except (AgentError, BackendError) as error:
                self._show(str(error), None)
                await asyncio.sleep(next(waits))

    def _is_due(self, job: Job | None) -> bool:
        """Tell whether to try the files, given that they have not changed since `job`."""
        releases = self._releases
        if job is None or not job.finished:
            return job is None
        is_time = time.monotonic() - self._tried_at >= releases.recheck_seconds
        if job.state == "active":  # but the copy may have been damaged since
            return is_time and (self._is_new_path or bool(releases.held[0].error))
        if is_time and (job.code == "missing" or not releases.can_serve):
            return True
        return job.code not in ("crashed", "blind") and self._tried_with is not self._live.settings

    def _follow(self, lifecycle: Lifecycle) -> None:
        """Report why the files failed, and keep that reason while they are read again."""
        releases, job = self._releases, lifecycle.job
        if lifecycle.queue.current not in (None, lifecycle):
            releases.unpause()
        if job and not job.finished and not (releases.stand_in or releases.serving.shown.on_trial):
            return
        reason = job.reason if job and job.state in ("rejected", "rolled_back") else None
        if job and ((job.code == "missing" and self._is_new_path) or not releases.can_serve):
            self._show(reason, None)
        else:
            self._show(None, reason)

    def _show(self, missing: str | None, rejected: str | None) -> None:
        releases, name = self._releases, self._releases.serving.name
        if missing != releases.missing:
            releases.missing = missing
            releases.line_up()
        releases.unpause()
        if rejected:
            message = about(name, f"{rejected}; the model from before keeps serving")
            self._status.report(f"local model {name}", "model_rejected", message)
        else:
            self._status.clear(f"local model {name}")


class _LocalSwap(ModelChange):
    def __init__(self, releases: ModelReleases, live: LiveSettings) -> None:
        super().__init__(releases, live)
        self.is_waiting, self.is_urgent = True, releases.is_paused

    async def obtain(self, progress: Progress) -> Release:
        try:
            return await self._releases.copy_local()
        except AgentError as error:
            raise OrderFailedError(str(error), "missing") from None

    async def fetch(self, progress: Progress) -> None:
        releases, is_read = self._releases, self._releases.record.is_read
        await super().fetch(progress)
        release = self.release
        assert release
        self.is_needless = release.stored == releases.record.value.active
        if not (self.is_needless or releases.can_serve):  # with nothing to lose, it has no trial
            releases.stand_in, self.is_needless = release, True
            releases.line_up()
            await releases.prune()
            await self._changed.until(lambda: is_read and self._serving.machine.serves(release))
        self.is_waiting = False

    async def settle(self) -> None:
        self._releases.stand_in = None
        await super().settle()
