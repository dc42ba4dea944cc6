"""Changing the settings of a daemon that keeps running."""

import asyncio

from agent.config.fields import Trait
from agent.config.load import LocalSettings
from agent.config.overlay import Overlay
from agent.config.settings import Settings
from agent.errors import SettingsError
from agent.supervisor.broker.status import Status
from agent.supervisor.worker.watchdog import WorkerWatchdog


class LiveSettings:
    """The watchdog holds the settings in force, as they change in step with the worker's."""

    def __init__(
        self, local: LocalSettings, overlay: Overlay, watchdog: WorkerWatchdog, status: Status
    ) -> None:
        self.local, self.overlay = local, overlay  # what they were made from
        self._watchdog, self._status = watchdog, status
        self._one_at_a_time = asyncio.Lock()

    async def reload(self, local: LocalSettings) -> list[str]:
        """Apply them, or else name the changed keys that need a restart. Raises SettingsError."""
        async with self._one_at_a_time:
            new, left_out = await asyncio.to_thread(local.resolve_what_fits, self.overlay)
            old = self._watchdog.settings
            live = Settings.keys_with(Trait.LIVE)
            fixed = [key for key in Settings.model_fields if key not in live]
            changed = [key for key in fixed if getattr(new, key) != getattr(old, key)]
            if not set(changed) & set(Settings.keys_with(Trait.SELECTS_MODELS)):
                await self._check(new)
            if not changed:
                await self._watchdog.reconfigure(new)
                self.local = local
                self.warn_of(left_out)
            return changed

    async def change(self, overlay: Overlay, whole: bool) -> None:
        """Apply what fits of these settings from afar. If `whole`, all or else a SettingsError."""
        async with self._one_at_a_time:
            new, left_out = await asyncio.to_thread(self.resolve, overlay, whole)
            if whole:
                await self._check(new)
            await self._watchdog.reconfigure(new)
            self.overlay = overlay
            self.warn_of(left_out)

    def resolve(self, overlay: Overlay, whole: bool = True) -> tuple[Settings, list[str]]:
        """Only the live keys are taken from it. Going back must not hang on the broker's files."""
        local = self.local.without("mqtt")
        new, left_out = (local.resolve(overlay), []) if whole else local.resolve_what_fits(overlay)
        live = {key: getattr(new, key) for key in Settings.keys_with(Trait.LIVE)}
        return self._watchdog.settings.model_copy(update=live), left_out

    def warn_of(self, left_out: list[str]) -> None:
        texts = [f"a setting from afar no longer fits the device's file: {why}" for why in left_out]
        self._status.warn("settings", "settings_left_out", texts)

    async def _check(self, settings: Settings) -> None:
        if mistake := await self._watchdog.check(settings):
            raise SettingsError(mistake)
