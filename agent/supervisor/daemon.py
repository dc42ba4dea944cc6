"""The supervisor's parts, put together for one set of settings."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from agent.config.settings import Settings
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.duplicate_id import DuplicateIdWatch
from agent.supervisor.broker.status import Status
from agent.supervisor.monitoring.commands import Commands
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.publishing.detections import DetectionPublisher
from agent.supervisor.publishing.events import Events
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.supervisor.serving.driver import Serving
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.lineup import Lineup
from agent.supervisor.serving.trial import Trials
from agent.supervisor.updates.local_files import LocalModel
from agent.supervisor.updates.receiver import OrderReceiver
from agent.supervisor.worker.watchdog import StartWorker, WorkerWatchdog
from agent.tasks import first_of


class Daemon:
    """Making one starts nothing, so new settings can be tried while the old ones still run."""

    def __init__(self, settings: Settings, start_worker: StartWorker) -> None:
        self.settings = settings
        connection = BrokerConnection(settings.mqtt, settings.device_id)
        status = self.status = Status(settings, connection)
        watchdog = self.watchdog = WorkerWatchdog(settings, start_worker)
        DuplicateIdWatch(connection, status)

        lineup = Lineup()
        serving = Serving(settings, watchdog, lineup, status)
        trials = Trials(watchdog, lineup, serving, status)
        releases = self._releases = InstalledModels(settings, lineup, status)
        local = LocalModel(settings, releases, trials, lineup, status)
        receiver = self._receiver = OrderReceiver(
            settings, connection, status, releases, trials, local
        )

        results = DetectionPublisher(settings.sources, connection, status)
        sender = OutboxSender(settings, connection, status)
        events = self._events = Events(settings, connection, status, sender)
        watchdog.listeners += [results, events, serving]
        telemetry = Telemetry(settings, connection, status, watchdog, serving, results, sender)

        self._jobs: list[Callable[[], Coroutine[Any, Any, None]]] = [
            watchdog.run,
            partial(connection.run, status.offline()),
            status.follow_link,
            serving.run,
            releases.keep_saved,
            local.run,
            receiver.run,
            sender.run,
            events.publish_counts,
            telemetry.run,
            Commands(settings, connection, watchdog, telemetry).run,
        ]
        if settings.home_assistant.enabled:
            from agent.supervisor.home_assistant.discovery import HomeAssistant

            home = HomeAssistant(settings, connection, serving)
            events.on_seen.append(home.see)
            self._jobs.append(home.run)
        if settings.metrics.port:
            from agent.supervisor.monitoring.prometheus import Metrics

            metrics = Metrics(connection, status, telemetry, results, events)
            self._jobs.append(partial(metrics.serve, settings.metrics))

    async def run(self) -> None:
        """Until cancelled."""
        if not self.settings.sources:
            self.status.report("sources", "no_sources", "no source is set; add one to `sources`")
        await self._releases.load()
        self._receiver.recall()
        await self._events.open()
        await first_of(*(job() for job in self._jobs))
