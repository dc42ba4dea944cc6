"""The supervisor's parts, put together. Only the live settings change while they run."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from agent.config.load import LocalSettings
from agent.config.overlay import Overlay
from agent.config.settings import Settings
from agent.protocol.topics import model_levels
from agent.supervisor.broker.commands import Commands
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.duplicate_id import DuplicateIdWatch
from agent.supervisor.broker.status import Status
from agent.supervisor.monitoring.commands import MonitoringCommands
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.publishing.detections import DetectionPublisher
from agent.supervisor.publishing.events import Events
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.supervisor.serving.driver import ServingDriver
from agent.supervisor.serving.events import Reloaded, SettingsOnTrial
from agent.supervisor.serving.installed import InstalledModels, retired_names
from agent.supervisor.serving.machine import ServingMachine
from agent.supervisor.serving.models import ServedModels
from agent.supervisor.settings.live import LiveSettings
from agent.supervisor.summaries.switch import SummarySwitch
from agent.supervisor.updates.install import Installer
from agent.supervisor.updates.local_files import LocalFiles
from agent.supervisor.updates.receiver import OrderReceiver
from agent.supervisor.updates.verify import OrderVerifier
from agent.supervisor.worker.watchdog import StartWorker, WorkerWatchdog
from agent.system import logs
from agent.system.tasks import first_of

Runnable = Callable[[], Coroutine[Any, Any, None]]


class Daemon:
    """Making one starts nothing, so new settings can be tried while the old ones still run."""

    def __init__(self, local_settings: LocalSettings, start_worker: StartWorker) -> None:
        settings = local_settings.resolve()
        self._verifier = OrderVerifier(settings)  # may refuse, before anything is logged
        in_force = None
        overlay: Overlay = {}
        left_out: list[str] = []
        if settings.updates.settings:
            from agent.supervisor.settings.remote import overlay_of, stored_order

            overlay = overlay_of(in_force := stored_order(settings))
            settings, left_out = local_settings.resolve_what_fits(overlay)
        self.state_dir, self.device_id = settings.state_dir, settings.device_id
        self._group = settings.group
        connection = self._connection = BrokerConnection(
            settings.mqtt, settings.device_id, settings.outbox.rate
        )
        status = self.status = Status(settings, connection)
        watchdog = self.watchdog = WorkerWatchdog(settings, start_worker)
        commands = self.commands = Commands(connection)
        commands.decline("logs", "the log is not shared; set updates.logs in its file")
        DuplicateIdWatch(connection, status)

        serving, file_watches = self._serve(settings)
        self._serving = serving
        results = DetectionPublisher(settings.sources, connection, status)
        sender = OutboxSender(settings, connection, status)
        events = self._events = Events(settings, connection, status, sender)
        watchdog.listeners += [results, events]
        summaries = SummarySwitch(connection, status, sender, commands, watchdog)
        summaries.use(settings)
        telemetry = Telemetry(settings, connection, status, watchdog, serving, results, sender)
        MonitoringCommands(commands, watchdog, telemetry)

        self._live = LiveSettings(local_settings, overlay, watchdog, status)
        self._live.warn_of(left_out)
        watchdog.on_settings += [results.use, events.use, summaries.use, status.use, self._use]
        status.on_source_gone.append(events.clear_counts)

        self._jobs: list[Runnable] = [
            watchdog.run,
            partial(connection.run, status.offline),
            status.follow_connection,
            serving.run,
            sender.run,
            events.publish_counts,
            events.watch_clock,
            summaries.run,
            telemetry.run,
            commands.run,
            *file_watches,
        ]
        if settings.updates.settings:
            self._jobs.append(self._remote_settings(in_force))
        else:
            commands.decline("config", "remote settings are off; set updates.settings in its file")
        if settings.home_assistant.enabled:
            self._jobs.append(self._home_assistant(settings))
        if settings.metrics.port:
            from agent.supervisor.monitoring.prometheus import Metrics

            metrics = Metrics(connection, status, telemetry, results, events, serving)
            self._jobs.append(partial(metrics.serve, settings.metrics))

    async def run(self) -> None:
        """Until cancelled."""
        await self._events.open()
        await first_of(*(job() for job in self._jobs))

    async def reload(self, local_settings: LocalSettings) -> list[str]:
        """Apply them, or else name the changed keys that need a restart. Raises SettingsError."""
        # The keys are read first, since a refusal must leave everything as it was.
        verifier = OrderVerifier(await asyncio.to_thread(local_settings.without("sources").resolve))
        if changed := await self._live.reload(local_settings):
            return changed
        if verifier.key_ids != self._verifier.key_ids:
            return ["updates.trusted_keys"]  # the same files, with other keys in them
        self.status.clear("settings")
        self._connection.new_boot()
        self._serving.tell(Reloaded())
        return []

    def _serve(self, settings: Settings) -> tuple[ServedModels, list[Runnable]]:
        """The models, and the jobs that watch their local files."""
        connection, watchdog, status = self._connection, self.watchdog, self.status
        drivers: dict[str, ServingDriver] = {}
        watches: list[Runnable] = []
        for name in settings.model_paths:
            installed = InstalledModels(settings, name)
            local = LocalFiles(settings, installed, name)
            prepare = Installer(settings, connection, installed, local, name).prepare
            verifier = OrderVerifier(settings, name)
            machine = ServingMachine(settings.updates, verifier, local.source, watchdog.ids)
            driver = ServingDriver(name, settings, machine, watchdog, installed, prepare, status)
            OrderReceiver(connection, driver)
            drivers[name] = driver
            watches.append(partial(local.watch, driver))
        for name in retired_names(settings):
            connection.retain(connection.topics(model_levels(name), "state"), b"")
        return ServedModels(drivers, watchdog, status), watches

    def _remote_settings(self, in_force: str | None) -> Runnable:
        from agent.supervisor.settings import listing
        from agent.supervisor.settings.remote import RemoteSettings

        live, serving, watchdog = self._live, self._serving, self.watchdog
        remote = RemoteSettings(
            in_force, live, self._verifier, self._connection, self.status, watchdog
        )
        remote.on_trial.append(lambda now: serving.tell(SettingsOnTrial(now)))
        remote.on_applied.append(lambda: serving.tell(Reloaded()))
        remote.model_is_on_trial = lambda: serving.on_trial
        serving.on_show.append(remote.look_again)
        self.commands.register("config", partial(listing.answer, live, watchdog))
        self.commands.register("settings", remote.announce)
        return remote.run

    def _home_assistant(self, settings: Settings) -> Runnable:
        from agent.supervisor.home_assistant.discovery import HomeAssistant

        home = HomeAssistant(settings, self._connection, self.status, self._serving)
        self._events.on_seen.append(home.see)
        self.watchdog.on_settings.append(home.use)
        self.status.on_source_gone.append(home.clear_presence)
        return home.run

    def _use(self, settings: Settings) -> None:
        logs.threshold = settings.log_level
        if settings.group != self._group:  # or an offline device would be in its old group
            self._group = settings.group
            self._connection.renew_will()
