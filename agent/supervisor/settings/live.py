"""Changing the settings of a daemon that keeps running."""

import asyncio
import contextlib
from collections.abc import Callable

from agent.config.fields import Trait
from agent.config.load import LocalSettings
from agent.config.overlay import Overlay
from agent.config.settings import Settings
from agent.errors import AgentError, SettingsError, UnsuitedError
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.models import ServedModels
from agent.supervisor.worker.watchdog import WorkerWatchdog

WITHHELD = (
    "pictures are off until the board has its predecessor's settings, which may hold privacy "
    "masks; if this lasts, see its log, and send the settings again"
)


class LiveSettings:
    """Applies the device's file and its overlay to the running worker.

    The watchdog holds the result, because that must change in step with the worker.
    """

    def __init__(
        self,
        local: LocalSettings,
        overlay: Overlay,
        watchdog: WorkerWatchdog,
        serving: ServedModels,
        status: Status,
    ) -> None:
        self.local, self.overlay = local, overlay  # The settings in force were made from these.
        self.serving = serving
        # This returns the overlay of an order that has no verdict yet.
        self.upcoming_overlay: Callable[[], Overlay | None] = lambda: None
        self._withholds_pictures = False
        self._watchdog, self._status = watchdog, status
        self._one_at_a_time = asyncio.Lock()

    @property
    def settings(self) -> Settings:
        return self._watchdog.settings

    async def upcoming(self) -> Settings | None:
        """Return the settings as they will be if the pending order is taken."""
        with contextlib.suppress(AgentError):
            if (overlay := self.upcoming_overlay()) is not None:
                return (await asyncio.to_thread(self.resolve, overlay))[0]
        return None

    async def reload(self, local: LocalSettings) -> list[str]:
        """Apply them, or else name the changed keys that need a restart. Raises SettingsError."""
        async with self._one_at_a_time:
            new, left_out = await asyncio.to_thread(local.resolve_what_fits, self.overlay)
            live = Settings.keys_with(Trait.LIVE)
            fixed = [key for key in Settings.model_fields if key not in live]
            changed = [key for key in fixed if getattr(new, key) != getattr(self.settings, key)]
            keeps_models = not set(changed) & set(Settings.keys_with(Trait.SELECTS_MODELS))
            if keeps_models and (reason := self._why_unsuited(new)):
                raise SettingsError(reason)
            if not changed:
                await self._watchdog.reconfigure(self._as_allowed(new))
                self.local = local
                self.warn_of(left_out)
            return changed

    async def change(self, overlay: Overlay, is_new: bool) -> None:
        """Apply settings from afar. New ones may be refused; of others, what fits is applied."""
        # The worker's answer is awaited even if the caller is cancelled, or the two would differ.
        await asyncio.shield(self._change(overlay, is_new))

    def withhold_pictures(self) -> None:
        """Turn every source's snapshots and audits off. Call this before the worker starts."""
        self._withholds_pictures = True
        self._watchdog.settings = self._as_allowed(self.settings)

    async def allow_pictures(self) -> None:
        async with self._one_at_a_time:
            if self._withholds_pictures:
                self._withholds_pictures = False
                new, _ = await asyncio.to_thread(self.resolve, self.overlay, False)
                await self._watchdog.reconfigure(self._as_allowed(new))

    def resolve(self, overlay: Overlay, whole: bool = True) -> tuple[Settings, list[str]]:
        """Apply an overlay to the running settings, but change only the live keys."""
        local = self.local
        new, left_out = (local.resolve(overlay), []) if whole else local.resolve_what_fits(overlay)
        live = {key: getattr(new, key) for key in Settings.keys_with(Trait.LIVE)}
        return self.settings.model_copy(update=live), left_out

    def warn_of(self, left_out: list[str]) -> None:
        texts = [f"a setting from afar no longer fits the device's file: {why}" for why in left_out]
        self._status.warn("settings", "settings_left_out", texts)

    async def _change(self, overlay: Overlay, is_new: bool) -> None:
        async with self._one_at_a_time:
            if overlay == self.overlay and not is_new:
                return
            new, left_out = await asyncio.to_thread(self.resolve, overlay, is_new)
            if is_new and (reason := self._why_unsuited(new)):
                raise UnsuitedError(reason)
            await self._watchdog.reconfigure(self._as_allowed(new))
            self.overlay = overlay
            self.warn_of(left_out)

    def _as_allowed(self, settings: Settings) -> Settings:
        """Return the settings less any pictures that are withheld, and warn if there are some."""
        withheld = {
            name: source.without_pictures()
            for name, source in settings.sources.items()
            if self._withholds_pictures and (source.snapshots != "never" or source.audit)
        }
        self._status.warn("pictures", "pictures_withheld", [WITHHELD] if withheld else [])
        return settings.model_copy(update={"sources": settings.sources | withheld})

    def _why_unsuited(self, new: Settings) -> str | None:
        """A rule that is idle already does not stand in the way of other changes."""
        idle, unmet = self.serving.unmet(self.settings), self.serving.unmet(new)
        return next((unmet[each] for each in unmet if each not in idle), None)
