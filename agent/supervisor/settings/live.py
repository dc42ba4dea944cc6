"""Changing the settings of a daemon that keeps running."""

import asyncio

from agent.config.load import LocalSettings
from agent.config.settings import LIVE_KEYS, Settings
from agent.errors import SettingsError
from agent.supervisor.worker.watchdog import WorkerWatchdog

MODEL_KEYS = ("model", "models", "backend", "backend_options", "state_dir")


class LiveSettings:
    """The watchdog holds the settings in force, as they change in step with the worker's."""

    def __init__(self, watchdog: WorkerWatchdog) -> None:
        self._watchdog = watchdog
        self._one_at_a_time = asyncio.Lock()

    async def reload(self, local: LocalSettings) -> list[str]:
        """Apply them, or else name the changed keys that need a restart. Raises SettingsError."""
        async with self._one_at_a_time:
            new, old = await asyncio.to_thread(local.resolve), self._watchdog.settings
            fixed = [key for key in Settings.model_fields if key not in LIVE_KEYS]
            changed = [key for key in fixed if getattr(new, key) != getattr(old, key)]
            if not set(changed) & set(MODEL_KEYS):
                await self._check(new)
            if not changed:
                await self._watchdog.reconfigure(new)
            return changed

    async def _check(self, settings: Settings) -> None:
        if mistake := await self._watchdog.check(settings):
            raise SettingsError(mistake)
