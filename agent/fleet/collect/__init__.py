"""`edge-agent collect`: storing the devices' summaries, and telling a person of faults."""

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
    """Run until cancelled. The broker need not be up.

    `urls` are Apprise's addresses, which are told of a fault once it has lasted `patience` seconds.
    """
    recipients = [Recipient(url, number) for number, url in enumerate(urls, 1)]
    database = Database(file, writes=True)
    topics = ["summaries/+", "counts/+"] if recipients else ["summaries/+"]
    async with follow(mqtt, names, also=topics, patient=True) as watcher:
        collector = Collector(watcher, database)
        jobs = [collector.run(), *(recipient.run() for recipient in recipients)]
        notifier = Notifier(watcher, database, recipients, patience) if recipients else None
        if notifier:
            jobs.append(notifier.run())
        log.info("collecting", broker=mqtt.name(), file=str(file))
        try:
            await first_of(*jobs)
        finally:
            await collector.finish()
            if notifier:
                await notifier.save()
