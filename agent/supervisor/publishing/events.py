"""Turning what the worker observes into events and counts."""

import asyncio
import base64
import copy
import itertools
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from agent.config.settings import Settings
from agent.protocol import ipc, messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing.outbox import QueuedMessage
from agent.supervisor.publishing.outbox_sender import OutboxSender, SavedState
from agent.supervisor.publishing.totals import EventTotals, Visit
from agent.supervisor.publishing.totals_copy import TotalsCopy
from agent.system import clock
from agent.system.tasks import Signal

COUNTS_SECONDS = 1  # at least, between two messages
COPY_SECONDS = 60  # at least, between two writes of the totals' copy
CLOCK_SECONDS = 5  # between looks at a clock that is not set
HOURS_IGNORED = (
    "no time service has set the clock, so zones and lines with `active` count at all hours, "
    "and `ignore` areas with `active` hide nothing"
)


class Events:
    def __init__(
        self, settings: Settings, connection: BrokerConnection, status: Status, sender: OutboxSender
    ) -> None:
        self.totals = EventTotals()
        self.seen = {name: _nothing(name) for name in settings.sources}
        self.raised: Counter[tuple[str, str, str]] = Counter()  # by source, rule and type
        self.on_seen: list[Callable[[ipc.Observed], None]] = []
        self._sources = settings.sources
        self._connection, self._status, self._sender = connection, status, sender
        self._numbers = itertools.count(1)
        self._models: dict[str, messages.Model] = {}  # the last that served each source
        self._stale = set(settings.sources)
        self._changed = Signal()
        self._copy = TotalsCopy(settings.state_dir)
        self._knows_totals = False  # It is False until the last run's totals are read.
        sender.keep("totals", self.totals.saved, self._take_over)

    def use(self, settings: Settings) -> None:
        """Take new settings. A removed line keeps its totals, in case it returns."""
        self._sources, self._stale = settings.sources, set(settings.sources)
        self.seen = {name: self.seen.get(name) or _nothing(name) for name in settings.sources}
        self._changed.fire()

    def clear_counts(self, source: str) -> None:
        self._connection.retain(self._connection.topics("counts", source), b"")

    async def open(self) -> None:
        await self._copy.read()
        await self._sender.open()

    async def publish_counts(self) -> None:
        """Publish each change, once it is saved, so that no total falls after a power cut."""
        while await self._changed.until(lambda: self._stale):
            due, self._stale = {source: self._counts(source) for source in self._stale}, set()
            await self._sender.wait_until_saved()
            for source in due.keys() & self._sources.keys():
                self._connection.retain(self._connection.topics("counts", source), due[source])
            await asyncio.sleep(COUNTS_SECONDS)

    async def copy_totals(self) -> None:
        await self._changed.until(lambda: self._knows_totals)
        try:
            while await self._changed.until(lambda: self.totals.totals != self._copy.totals):
                totals = copy.deepcopy(self.totals.totals)
                await self._sender.wait_until_saved()
                await self._copy.write(totals)
                await asyncio.sleep(COPY_SECONDS)
        finally:
            await self._copy.write(self.totals.totals)

    async def watch_clock(self) -> None:
        while await self._changed.until(self._hours_are_ignored):
            self._status.warn("hours", "hours_ignored", [HOURS_IGNORED])
            while self._hours_are_ignored():
                await asyncio.sleep(CLOCK_SECONDS)
            self._status.warn("hours", "hours_ignored", [])

    def report(self, report: ipc.Report) -> None:
        observed = report.observed if isinstance(report, ipc.Processed) else report
        if isinstance(observed, ipc.Observed):
            if model := self._status.model_of(observed.source):
                self._models[observed.source] = model
            for event in observed.events:
                self._raise(observed.source, event, observed.at, observed.snapshot)
            self._see(observed)

    def worker_lost(self, lost: Exception) -> None:
        self._close(list(self.totals.visits.values()))
        for source in self._sources:
            self._see(_nothing(source))

    def alerts(self) -> list[tuple[str, str, str]]:
        """Return the source, zone and type of each alert that can be raised."""
        return [
            (name, zone, kind)
            for name, source in self._sources.items()
            for zone, rule in source.zones.items()
            for kind in rule.alerts()
        ]

    def _hours_are_ignored(self) -> bool:
        rules = (rule for source in self._sources.values() for rule in source.rules())
        return any(rule.active for rule in rules) and not clock.is_set()

    def _see(self, observed: ipc.Observed) -> None:
        self.seen[observed.source] = observed
        self._stale.add(observed.source)
        self._changed.fire()
        for listener in self.on_seen:
            listener(observed)

    def _take_over(self, saved: SavedState) -> None:
        earlier = EventTotals.read(*saved)
        if missing := earlier.catch_up(self._copy.totals):
            message = (
                f"the outbox had lost {missing} crossings of the line totals, which were restored "
                f"from {self._copy.file}; events that were waiting may be lost"
            )
            self._status.report_for_a_while("restored totals", "outbox_damaged", message)
        self.totals.add(earlier)
        self._knows_totals = True
        self._close(list(earlier.visits.values()))
        self._stale.update(self._sources)
        self._changed.fire()

    def _close(self, visits: list[Visit]) -> None:
        for visit in visits:
            event = messages.ZoneExit(
                type="zone_exit",
                name=visit.zone,
                label=visit.label,
                track_id=visit.track_id,
                reason="restart",
            )
            if visit.since is not None:
                event["dwell"] = time.monotonic() - visit.since
            self._raise(visit.source, event, time.time(), None)

    def _raise(self, source: str, event: messages.Event, at: float, snapshot: bytes | None) -> None:
        identity = f"{self._connection.boot}-{next(self._numbers)}"
        fields = {
            "id": identity,
            "source": source,
            **messages.as_published(event),
            "model": self._models.get(source),
        }
        if snapshot:
            fields["snapshot"] = base64.b64encode(snapshot).decode()
        self.totals.enter(source, event, time.monotonic())
        self.raised[source, event["name"], event["type"]] += 1
        envelope = self._connection.stamp(self._connection.topics("events", source), at)
        self._sender.post(QueuedMessage(f"events/{source}", messages.encode(envelope, fields)))

    def _counts(self, source: str) -> dict[str, Any]:
        seen, settings = self.seen[source], self._sources[source]
        lines = settings.lines if self._knows_totals else ()
        counts: dict[str, Any] = {
            "source": source,
            "present": dict(seen.present),
            "zones": {name: dict(seen.zones.get(name, {})) for name in settings.zones},
            "lines": {name: self.totals.line_totals(source, name) for name in lines},
        }
        if self._knows_totals:
            counts |= self.totals.route_totals(source, settings.routes_from())
        if alerting := [name for name, zone in settings.zones.items() if zone.alerts()]:
            counts["alerts"] = {name: list(seen.alerts.get(name, ())) for name in alerting}
        while len(messages.encode(counts)) > messages.MAX_RETAINED_BYTES - 1000:
            (
                counts.get("routes") or counts["lines"] or counts["zones"] or counts["present"]
            ).popitem()
            counts["truncated"] = True
        return counts


def _nothing(source: str) -> ipc.Observed:
    return ipc.Observed(source, time.time(), [], {}, {})
