"""The supervisor's parts, put together. Only the live settings change while they run."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from agent.config.load import LocalSettings
from agent.config.overlay import Overlay
from agent.config.settings import NAMED, Settings
from agent.errors import SettingsError
from agent.protocol.topics import model_levels
from agent.supervisor.broker.commands import Commands
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.duplicate_id import DuplicateIdWatch
from agent.supervisor.broker.status import Status
from agent.supervisor.monitoring.commands import MonitoringCommands
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.orders import device_key
from agent.supervisor.orders.health import DeviceHealth
from agent.supervisor.orders.inbox import Inbox
from agent.supervisor.orders.kinds.local_model import LocalModel
from agent.supervisor.orders.kinds.model import DeployedModel
from agent.supervisor.orders.kinds.model_releases import FILE, ModelReleases
from agent.supervisor.orders.new_models import NewModels, with_added_models
from agent.supervisor.orders.verify import OrderVerifier
from agent.supervisor.publishing.detections import DetectionPublisher
from agent.supervisor.publishing.events import Events
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.supervisor.publishing.unsaved import Unsaved
from agent.supervisor.serving.models import ServedModels
from agent.supervisor.settings.live import LiveSettings
from agent.supervisor.summaries.loader import SummaryLoader
from agent.supervisor.worker.watchdog import StartWorker, WorkerWatchdog
from agent.system import logs
from agent.system.tasks import first_of

Runnable = Callable[[], Coroutine[Any, Any, None]]


class Daemon:
    """The running device. Making one starts nothing, so new settings can be tried safely."""

    def __init__(
        self,
        local_settings: LocalSettings,
        start_worker: StartWorker,
        unsaved: Unsaved | None = None,
    ) -> None:
        local_settings = with_added_models(local_settings)
        settings = local_settings.resolve()
        self._verifier = OrderVerifier(settings)
        overlay: Overlay = {}
        left_out: list[str] = []
        if settings.updates.settings:
            from agent.supervisor.orders.kinds.settings import stored_overlay

            overlay = stored_overlay(local_settings, settings)
            settings, left_out = local_settings.resolve_what_fits(overlay)
        self.state_dir, self.device_id = settings.state_dir, settings.device_id
        connection = self._connection = BrokerConnection(
            settings.mqtt, settings.device_id, settings.outbox.rate
        )
        takes_secrets = settings.updates.settings or settings.updates.access
        key = device_key.public_key(settings.state_dir) if takes_secrets else None
        status = self.status = Status(settings, connection, key)
        watchdog = self.watchdog = WorkerWatchdog(settings, start_worker)
        commands = self.commands = Commands(connection)
        commands.decline("logs", "the log is not shared; set updates.logs in its file")
        DuplicateIdWatch(connection, status)

        serving = self._serving = ServedModels(watchdog, status)
        results = DetectionPublisher(settings.sources, connection, status)
        sender = OutboxSender(settings, connection, status, unsaved)
        self.unsaved = sender.unsaved
        events = self._events = Events(settings, connection, status, sender)
        watchdog.listeners += [results, events]
        summaries = SummaryLoader(connection, status, sender, commands, watchdog)
        summaries.use(settings)
        telemetry = Telemetry(settings, connection, status, watchdog, serving, results, sender)

        self._live = LiveSettings(local_settings, overlay, watchdog, serving, status)
        self._live.warn_of(left_out)
        MonitoringCommands(commands, watchdog, telemetry, lambda: self._live.overlay, events.totals)
        self.left_out, self.inbox = left_out, self._orders(settings)
        watchdog.on_settings += [results.use, events.use, summaries.use, status.use, self._use]
        status.on_source_gone.append(events.clear_counts)

        self._tasks: list[Runnable] = [
            watchdog.run,
            partial(connection.run, status.offline),
            status.follow_connection,
            serving.run,
            sender.run,
            events.publish_counts,
            events.copy_totals,
            events.watch_clock,
            summaries.run,
            telemetry.run,
            commands.run,
            self.inbox.run,
            self._take_audits,
        ]
        if settings.home_assistant.enabled:
            self._tasks.append(self._home_assistant(settings))
        if settings.metrics.port:
            from agent.supervisor.monitoring.prometheus import Metrics

            metrics = Metrics(connection, status, telemetry, results, events, serving)
            self._tasks.append(partial(metrics.serve, settings.metrics))

    async def run(self) -> None:
        """Run every part of the daemon until it is cancelled."""
        await self._events.open()
        await first_of(*(task() for task in self._tasks))

    async def reload(self, local_settings: LocalSettings) -> list[str]:
        """Apply new settings, or else name the changed keys that need a restart.

        Raises SettingsError if they are wrong.
        """
        local_settings = await asyncio.to_thread(with_added_models, local_settings)
        # The keys are read first, since a refusal must leave everything as it was.
        verifier = OrderVerifier(await asyncio.to_thread(local_settings.resolve))
        if lost := [each for each in verifier.unreadable if each not in self._verifier.unreadable]:
            raise SettingsError(lost[0])
        if changed := await self._live.reload(local_settings):
            return changed
        if verifier.own != self._verifier.own:
            return ["updates"]  # The key files have the same names, but hold other keys.
        self.status.clear("settings")
        self._connection.new_boot()
        return []

    def _orders(self, settings: Settings) -> Inbox:
        """Build the inbox, with each kind of order that this device takes."""
        connection, status, live = self._connection, self.status, self._live
        health = DeviceHealth(self.watchdog, self._serving, status)
        inbox = Inbox(self._verifier, health, connection, status)
        for serving in self._serving.drivers.values():
            releases = ModelReleases(settings, serving, status)
            inbox.add(LocalModel(releases, live, status))
            inbox.add(DeployedModel(releases, live, connection, status))
        # The files of a model that has left the settings stay, in case it returns.
        held = {record.parent.name for record in settings.state_dir.glob(f"{NAMED}/*/{FILE}")}
        for name in held - settings.models.keys():
            connection.retain(connection.topics(model_levels(name), "state"), b"")
        # What was changed from afar stays so if `access` is turned off later.
        if settings.updates.access or any(settings.state_dir.glob("keys*")):
            from agent.supervisor.orders.kinds.keys import Keys

            inbox.add(Keys(settings, self._verifier, status))
        if settings.updates.access or any(settings.state_dir.glob("connection.*")):
            from agent.supervisor.orders.kinds.connection import Connection

            inbox.add(Connection(settings, connection, status))
        if settings.updates.settings:
            from agent.supervisor.orders.kinds.settings import RemoteSettings
            from agent.supervisor.settings import listing

            inbox.add(remote := RemoteSettings(live, status, inbox.is_pending))
            answer = partial(listing.answer, live, connection, lambda: remote.locked)
            self.commands.register("config", answer)
            self.commands.register("settings", inbox.announce)
            inbox.admit(NewModels(settings, self._verifier, connection))
        else:
            reason = "remote settings are off; set updates.settings in its file"
            self.commands.decline("config", reason)
        if settings.updates.takes_upgrades:
            from agent.supervisor.orders.kinds.agent import AgentUpgrades

            inbox.add(AgentUpgrades(settings, health, connection, status))
        return inbox

    async def _take_audits(self) -> None:
        """Take audit orders once a source allows them, or at once if old clips await deletion."""
        self.commands.decline("clip", "audits are off; set `audit: true` on the source")
        if not any(self.state_dir.glob("audits*")):
            await self.status.changed.until(
                lambda: any(source.audit for source in self.watchdog.settings.sources.values())
            )
        from agent.supervisor.orders.kinds.audit import Audits

        audits = Audits(self.watchdog, self._verifier, self.status)
        self.commands.register("clip", audits.answer)
        await self.inbox.join(audits)

    def _home_assistant(self, settings: Settings) -> Runnable:
        from agent.supervisor.home_assistant.discovery import HomeAssistant

        home = HomeAssistant(settings, self._connection, self.status, self._serving)
        self._events.on_seen.append(home.see)
        self.watchdog.on_settings.append(home.use)
        self.status.on_source_gone.append(home.clear_presence)
        return home.run

    def _use(self, settings: Settings) -> None:
        logs.threshold = settings.log_level
