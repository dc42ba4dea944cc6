"""Turning summaries on and off while the daemon runs. Until they are on, nothing is imported."""

from typing import TYPE_CHECKING

from agent.config.settings import Settings
from agent.supervisor.broker.commands import Commands
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.tasks import Signal

if TYPE_CHECKING:
    from agent.supervisor.summaries.publisher import SummaryPublisher


class SummarySwitch:
    def __init__(
        self,
        connection: BrokerConnection,
        status: Status,
        sender: OutboxSender,
        commands: Commands,
        watchdog: WorkerWatchdog,
    ) -> None:
        self._parts = connection, status, sender
        self._commands, self._watchdog = commands, watchdog
        self._publisher: SummaryPublisher | None = None
        self._turned_on = Signal()

    def use(self, settings: Settings) -> None:
        if settings.summaries and not self._publisher:
            from agent.supervisor.summaries import publisher

            self._publisher = publisher.SummaryPublisher(
                settings.summaries, settings.state_dir, *self._parts
            )
            self._watchdog.listeners.append(self._publisher)
            self._turned_on.fire()
        if self._publisher:
            self._publisher.use(settings)
            self._commands.register("summaries", self._publisher.answer)
        if not settings.summaries:
            self._commands.decline("summaries", "summaries are off; set summaries.every")

    async def run(self) -> None:
        await self._turned_on.until(lambda: self._publisher)
        assert self._publisher
        await self._publisher.run()
