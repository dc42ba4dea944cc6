"""Telling a person, through Apprise, when troubles begin and end."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from agent.errors import AgentError, SettingsError
from agent.fleet.collect.troubles import Troubles
from agent.fleet.report.database import Database, DatabaseError
from agent.fleet.watcher import FleetWatcher
from agent.system.logs import log

TICK_SECONDS = 1
GATHER_SECONDS = 3  # A message waits so long for further news, which may have the same cause.
PAUSE_SECONDS = 15  # the least time between two messages to one address
RETRY_SECONDS = 60
MAX_LINES = 30  # in a message; the rest are only counted


class Told(NamedTuple):
    """The troubles that a person knows of, after reading all news up to a time."""

    at: float  # by the monotonic clock
    standing: dict[str, str]


class Recipient:
    """One address, and the news that it has yet to get. The address is a secret."""

    def __init__(self, url: str, number: int) -> None:
        try:
            import apprise
        except ImportError:
            raise AgentError("--notify needs Apprise; run: pip install apprise") from None
        self._service, self._number = apprise.Apprise(), number
        if not self._service.add(url):
            raise SettingsError(f"--notify: Apprise cannot use address {number}; see its wiki")
        self.delivered = self._after_news = Told(-math.inf, {})
        self._waiting = 0  # lines of news, also those beyond MAX_LINES
        self._lines: list[str] = []
        self._has_news = asyncio.Event()

    def add(self, news: Sequence[str], told: Told) -> None:
        """`told` becomes `delivered` once this news has reached the address."""
        self._after_news = told
        self._lines += news[: MAX_LINES - len(self._lines)]
        self._waiting += len(news)
        self._has_news.set()

    async def run(self) -> NoReturn:
        while True:
            await self._has_news.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._has_news.clear()
            lines, count, told = self._lines, self._waiting, self._after_news
            self._lines = []
            body = "\n".join(lines)
            if count > len(lines):
                body += f"\nand {count - len(lines):,} more"
            title = "edge-agent" if count == 1 else f"edge-agent: {count:,} changes"
            if await asyncio.to_thread(self._service.notify, body, title, body_format="text"):
                self._waiting -= count
                self.delivered = told
                await asyncio.sleep(PAUSE_SECONDS)
            else:
                log.warning("a notification was not delivered; trying again", address=self._number)
                self._lines = (lines + self._lines)[:MAX_LINES]
                self._has_news.set()
                await asyncio.sleep(RETRY_SECONDS)


class Notifier:
    """The database remembers what was told, so that a restart repeats nothing."""

    def __init__(
        self,
        watcher: FleetWatcher,
        database: Database,
        recipients: Sequence[Recipient],
        patience: float,
    ) -> None:
        self._watcher, self._database, self._recipients = watcher, database, recipients
        self._saved_at = -math.inf
        latest = (stays[-1] for stays in database.stays().values())
        self._in_service = [stay.device for stay in latest if stay.until == math.inf]
        self._troubles = Troubles(database.notified(), patience)
        watcher.listeners.append(self._hear)

    async def run(self) -> NoReturn:
        watcher, troubles, connections = self._watcher, self._troubles, 0
        while True:
            now = time.monotonic()
            if watcher.client or watcher.error:
                troubles.see_broker(watcher.error, now)
            if watcher.connections and not (connections or watcher.listed):
                # The broker may have forgotten devices while `collect` was away.
                for device in self._in_service:
                    if device.name not in watcher.devices:
                        troubles.see_status(device, now)
            if connections != watcher.connections:  # It may also do so between two connections.
                connections = watcher.connections
                for device in watcher.devices.values():
                    troubles.see_status(device, now)
            if news := troubles.news(now):
                for recipient in self._recipients:
                    recipient.add(news, Told(now, dict(troubles.standing)))
            await self.save()
            await asyncio.sleep(TICK_SECONDS)

    async def save(self) -> None:
        """Store what has reached any address, and nothing that is still waiting."""
        told = max((each.delivered for each in self._recipients), key=lambda each: each.at)
        if told.at > self._saved_at:
            with contextlib.suppress(DatabaseError):  # The collector reports that.
                await asyncio.to_thread(self._database.set_notified, told.standing)
                self._saved_at = told.at

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        device, now = self._watcher.devices.get(name), time.monotonic()
        if kind == "status" and not payload:
            self._troubles.forget(name, now)
        elif kind == "status" and device:
            self._troubles.see_status(device, now)
        elif kind.startswith("counts/") and device:
            self._troubles.see_counts(device, kind.removeprefix("counts/"), payload, now)
