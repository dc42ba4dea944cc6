"""Starting summaries when the settings first ask for them. Until then, nothing is imported."""

from typing import TYPE_CHECKING

from agent.config.settings import Settings, Summaries
from agent.supervisor.broker.commands import Commands
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.tasks import Signal

if TYPE_CHECKING:
    from agent.supervisor.summaries.publisher import SummaryPublisher


class SummaryLoader:
    def __init__(
        self,
        connection: BrokerConnection,
        status: Status,
        sender: OutboxSender,
        commands: Commands,
        watchdog: WorkerWatchdog,
    ) -> None:
        self._parts = connection, status, sender
        self._status, self._commands, self._watchdog = status, commands, watchdog
        self._summaries: Summaries | None = None
        self._publisher: SummaryPublisher | None = None
        self._turned_on = Signal()
        status.on_probation_end.append(lambda: self.use(watchdog.settings))

    def use(self, settings: Settings) -> None:
        """`summaries` waits out a probation, since a rollback could not restore lost history."""
        if not self._status.on_probation:
            self._summaries = settings.summaries or None
        if self._summaries and not self._publisher:
            from agent.supervisor.summaries.publisher import SummaryPublisher

            self._publisher = SummaryPublisher(self._summaries, settings.state_dir, *self._parts)
            self._watchdog.listeners.append(self._publisher)
            self._turned_on.fire()
        if self._publisher:
            self._publisher.use(self._summaries, settings.effective_sources())
            self._commands.register("summaries", self._publisher.answer)
        if not self._summaries:
            remedy = "draw a zone or a line" if settings.summaries is None else "set summaries=true"
            self._commands.decline("summaries", f"summaries are off; {remedy}")

    async def run(self) -> None:
        await self._turned_on.until(lambda: self._publisher)
        assert self._publisher
        await self._publisher.run()
