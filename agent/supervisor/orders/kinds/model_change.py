"""A new release on its way in, whether it is deployed or comes from the device's own files."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from agent.config.requirements import Requirement, requirements
from agent.errors import ModelError
from agent.supervisor.orders.kind import Change, OrderFailedError, Progress
from agent.supervisor.orders.kinds.model_releases import ModelReleases
from agent.supervisor.serving import events
from agent.supervisor.serving.release import Release
from agent.supervisor.serving.trial import Trial
from agent.supervisor.settings.live import LiveSettings


class ModelChange(Change):
    is_new = True  # Otherwise the device goes back to it, whatever its labels.
    compare = True
    min_fps: float | None = None

    def __init__(self, releases: ModelReleases, live: LiveSettings) -> None:
        self.release: Release | None = None
        self._releases, self._live = releases, live
        self._serving, self._changed = releases.serving, releases.changed
        self._trial: Trial | None = None
        releases.arriving[self] = None

    @abstractmethod
    async def obtain(self, progress: Progress) -> Release | None:
        """Get the release to change to, or None if there is nothing to do."""

    async def fetch(self, progress: Progress) -> None:
        releases = self._releases
        await self._changed.until(lambda: releases.is_examined or not releases.record.is_read)
        try:
            self.release = release = releases.arriving[self] = await self.obtain(progress)
        except OSError as error:
            raise ModelError(f"cannot store the model: {error.strerror}") from None
        is_active = release and release.stored == releases.record.value.active
        self.is_needless = not release or bool(
            is_active and self._serving.machine.is_usable(release)
        )

    async def apply(self) -> None:
        assert self.release
        updates = self._releases.settings.updates
        trial = self._trial = Trial(
            self.release,
            updates.probation if self.has_probation else 0,
            self.min_fps,
            await self._required() if self.is_new else (),
            compare=self.is_new and self.compare and updates.compare,
            may_fall_back=not self.has_probation,
        )
        self._serving.tell(events.OnTrial(trial))
        await self._changed.until(lambda: trial.failure or trial.ends is not None)
        if trial.ends is None:
            self.is_proven()
        self.note = "; ".join(trial.notes) or None

    def is_proven(self) -> bool:
        assert self._trial
        if self._trial.failure:
            raise OrderFailedError(self._trial.failure, self._trial.code)
        return self._trial.is_proven

    def kept(self) -> dict[str, Any]:
        assert self.release
        uncompared = self._trial is not None and self._trial.uncompared
        return self._releases.promoting(self.release, self.is_new, uncompared)

    async def settle(self) -> None:
        machine = self._serving.machine
        self._releases.line_up()
        if self._trial:
            self._serving.tell(events.OnTrial(None))
            await self._changed.until(lambda: machine.is_settled and not machine.loading)

    async def clean_up(self) -> None:
        del self._releases.arriving[self]
        await self._releases.prune()

    async def _required(self) -> list[Sequence[Requirement]]:
        """Return what the present rules need, and what pending ones need. Either set will do."""
        if not self._releases.can_serve:
            return []
        name, settings = self._serving.name, self._live.settings
        upcoming = await self._live.upcoming()
        idle = self._live.serving.unmet(settings)
        now = [
            each for each in requirements(name, settings.effective_sources()) if each not in idle
        ]
        return [now, requirements(name, upcoming.effective_sources())] if upcoming else [now]
