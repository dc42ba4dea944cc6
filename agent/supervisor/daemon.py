"""The supervisor's parts, put together for one set of settings."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from agent.config.settings import Settings
from agent.supervisor.broker.connection import Link
from agent.supervisor.broker.duplicate_id import TwinWatch
from agent.supervisor.broker.status import Status
from agent.supervisor.monitoring.commands import Commands
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.publishing.detections import Results
from agent.supervisor.publishing.events import Events
from agent.supervisor.publishing.outbox_sender import Postman
from agent.supervisor.serving.driver import Serving
from agent.supervisor.serving.installed import Releases
from agent.supervisor.serving.lineup import Lineup
from agent.supervisor.serving.trial import Trials
from agent.supervisor.updates.local_files import LocalModel
from agent.supervisor.updates.receiver import Updater
from agent.supervisor.worker.watchdog import Keeper, StartWorker
from agent.tasks import first_of


class Daemon:
    """Making one starts nothing, so new settings can be tried while the old ones still run."""

    def __init__(self, settings: Settings, start_worker: StartWorker) -> None:
        self.settings = settings
        link = Link(settings.mqtt, settings.device_id)
        status = self.status = Status(settings, link)
        keeper = self.keeper = Keeper(settings, start_worker)
        TwinWatch(link, status)

        lineup = Lineup()
        serving = Serving(settings, keeper, lineup, status)
        trials = Trials(keeper, lineup, serving, status)
        releases = self._releases = Releases(settings, lineup, status)
        local = LocalModel(settings, releases, trials, lineup, status)
        updater = self._updater = Updater(settings, link, status, releases, trials, local)

        results = Results(settings.sources, link, status)
        postman = Postman(settings, link, status)
        events = self._events = Events(settings, link, status, postman)
        keeper.listeners += [results, events, serving]
        telemetry = Telemetry(settings, link, status, keeper, serving, results, postman)

        self._jobs: list[Callable[[], Coroutine[Any, Any, None]]] = [
            keeper.run,
            partial(link.run, status.offline()),
            status.follow_link,
            serving.run,
            releases.keep_saved,
            local.run,
            updater.run,
            postman.run,
            events.publish_counts,
            telemetry.run,
            Commands(settings, link, keeper, telemetry).run,
        ]
        if settings.home_assistant.enabled:
            from agent.supervisor.home_assistant.discovery import HomeAssistant

            home = HomeAssistant(settings, link, serving)
            events.on_seen.append(home.see)
            self._jobs.append(home.run)
        if settings.metrics.port:
            from agent.supervisor.monitoring.prometheus import Metrics

            metrics = Metrics(link, status, telemetry, results, events)
            self._jobs.append(partial(metrics.serve, settings.metrics))

    async def run(self) -> None:
        """Until cancelled."""
        if not self.settings.sources:
            self.status.report("sources", "no_sources", "no source is set; add one to `sources`")
        await self._releases.load()
        self._updater.recall()
        await self._events.open()
        await first_of(*(job() for job in self._jobs))
