"""The fleet's history, from wherever it is kept: the devices, `collect`'s database, or both."""

import asyncio
import bisect
import contextlib
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_json

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import parse, seen
from agent.fleet.devices import WHOLE_FLEET, Device, Scope
from agent.fleet.report.database import Database, Service
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.periods import Periods, bounds_of, runs
from agent.fleet.report.rows import Report
from agent.fleet.requests import Reply, RequestError, from_each
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol.messages import MAX_PERIODS, HistoryLoss
from agent.protocol.mqtt import BrokerError
from agent.system.logs import log

AT_ONCE = 50  # devices; answers are large, and those that queue for long would be asked for again
MAX_RUNS = 200  # of periods of one length in a request, which has a limit on its size


class Archive:
    """A database gives all that it has, and the devices give what came after."""

    def __init__(
        self,
        watcher: FleetWatcher | None,
        database: Database | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        """With `names`, the database's other devices are left out."""
        self._watcher, self._database, self._names = watcher, database, names

    async def devices(self, whole_sites: bool = False) -> list[tuple[Device, Service]]:
        """Return each device in the order of their names, with the time in which it served.

        `whole_sites` adds the database's other boards of their sites, so that no door is missing.
        """
        stored = await asyncio.to_thread(self._database.devices) if self._database else {}
        found = {
            name: stored.get(name) or (Device(name), Service()) for name in self._names or stored
        }
        for name, device in self._watcher.devices.items() if self._watcher else ():
            if device.status or name not in found:
                found[name] = device, Service(found[name][1].first if name in found else None)
        if whole_sites:
            sites = {device.site_name for device, _ in found.values()} - {None}
            found = {name: own for name, own in stored.items() if own[0].site_name in sites} | found
        return [found[name] for name in sorted(found)]

    async def report(self, periods: Periods, scope: Scope = WHOLE_FLEET) -> Report:
        """Make a report by device. Raises AgentError if the scope holds none."""
        devices = [d for d, service in await self.devices() if service.until > periods.bounds[0]]
        # A named device of which nothing is known may well be in the scope.
        if not (chosen := {d.name: d for d in devices if scope.holds(d) or not d.known}):
            raise self.nothing_in(scope, devices)
        histories = await self.histories(dict.fromkeys(chosen, bounds_of(periods.parts())))
        for history in histories:
            history.site = chosen[history.device].site_name
        return Report(periods, histories)

    def nothing_in(self, scope: Scope, devices: Sequence[Device]) -> AgentError:
        places = [f"in {self._database.file}"] if self._database else []
        if self._watcher:
            places += [f"under {self._watcher.settings.prefix}/ on {self._watcher.settings.name()}"]
        if scope == WHOLE_FLEET:
            return AgentError(f"no device is {' or '.join(places)}; try --device ID")
        return AgentError(
            f"no device {' or '.join(places)} is {scope}; {scope.alternatives(devices)}"
        )

    async def histories(self, bounds: Mapping[str, Sequence[int]]) -> list[DeviceHistory]:
        """Return each of these devices' summaries, by the periods between its bounds."""
        stored = await asyncio.to_thread(self._database.read, bounds) if self._database else {}

        async def fetch(name: str) -> DeviceHistory:
            if name not in stored:
                return await self._ask(DeviceHistory(name), bounds[name], {})
            history, ends = stored[name]
            with contextlib.suppress(RequestError):  # The rest then shows as not observed.
                await self._ask(history, bounds[name], ends)
            history.lost = None  # The database outlives what a board loses.
            return history

        answers = await from_each(bounds, fetch, AT_ONCE)
        return [
            DeviceHistory(name, str(answer)) if isinstance(answer, RequestError) else answer
            for name, answer in answers.items()
        ]

    async def _ask(
        self, history: DeviceHistory, bounds: Sequence[int], ends: Mapping[str, int]
    ) -> DeviceHistory:
        """Add what the device has after `ends`, where the stored summaries of each source end.

        The ends differ while one source's summary waits on a suspected fault of its camera.
        """
        latest = max(ends.values(), default=bounds[0])
        for since in {latest, *ends.values()}:
            async for first_period, reply in self._pages(history.device, bounds, since):
                for item in reply["items"]:
                    source = item.get("source") if isinstance(item, dict) else None
                    if ends.get(str(source), latest) == since:
                        history.add(item, first_period)
                if type(undated := reply.get("undated")) is int:
                    history.undated = max(history.undated, undated)
                history.lost = parse.read(HistoryLoss, to_json(reply.get("lost")))
        return history

    async def _pages(
        self, device: str, bounds: Sequence[int], since: int
    ) -> AsyncIterator[tuple[int, Reply]]:
        """Yield each page from `since` on, with the number of the period that it calls 0."""
        if not self._watcher:
            raise RequestError("the database has nothing of it")
        first = bisect.bisect(bounds, since) - 1
        for lengths in _slices(runs([since, *bounds[first + 1 :]])):
            query = {"since": since, "periods": lengths, "now": time.time()}
            async for reply in self._watcher.requests.pages(device, "summaries", **query):
                yield first, reply
            first += sum(count for _, count in lengths)
            since = bounds[first]


@contextlib.asynccontextmanager
async def open_archive(
    mqtt: Mqtt, names: Sequence[str] | None = None, file: Path | None = None
) -> AsyncIterator[Archive]:
    """With a database's `file`, the broker is tried only if the settings name one."""
    database, watcher = Database(file) if file else None, None
    async with contextlib.AsyncExitStack() as stack:
        try:
            if not database or "url" in mqtt.model_fields_set:
                watcher = await stack.enter_async_context(follow(mqtt, names))
        except BrokerError as error:
            if not database:
                raise
            log.warning("no connection to the broker; reading the database alone", cause=str(error))
        if watcher and not database:
            try:
                seen.recall_site_boards(seen.file_for(mqtt), watcher.devices, names)
            except AgentError as error:
                log.warning("boards that the broker has forgotten may be missing", cause=str(error))
        yield Archive(watcher, database, names)


def _slices(lengths: Sequence[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """Divide runs of periods into as many as one request may have."""
    piece: list[tuple[int, int]] = []
    for run in lengths:
        if len(piece) == MAX_RUNS or sum(count for _, count in [*piece, run]) > MAX_PERIODS:
            yield piece
            piece = []
        piece.append(run)
    if piece:
        yield piece
