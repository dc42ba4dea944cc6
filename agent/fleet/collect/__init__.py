"""`edge-agent collect`: history that outlives a board, and word to a person of what goes wrong."""

from collections.abc import Sequence
from pathlib import Path

from agent.config.broker import Mqtt
from agent.fleet.collect.collector import Collector
from agent.fleet.collect.notifier import Notifier, Recipient
from agent.fleet.report.database import Database
from agent.fleet.watcher import follow
from agent.system.logs import log
from agent.system.tasks import first_of


async def collect(
    mqtt: Mqtt,
    file: Path,
    names: Sequence[str] | None = None,
    urls: Sequence[str] = (),
    patience: float = 60,
) -> None:
    """Run until cancelled. The broker need not be up. `urls` are Apprise's."""
    recipients = [Recipient(url, number) for number, url in enumerate(urls, 1)]
    database = Database(file, writes=True)
    topics = ["summaries/+", "counts/+"] if recipients else ["summaries/+"]
    async with follow(mqtt, names, also=topics, patient=True) as watcher:
        collector = Collector(watcher, database)
        jobs = [collector.run(), *(recipient.run() for recipient in recipients)]
        if recipients:
            jobs.append(Notifier(watcher, database, recipients, patience).run())
        log.info("collecting", broker=mqtt.name(), file=str(file))
        try:
            await first_of(*jobs)
        finally:
            await collector.finish()
