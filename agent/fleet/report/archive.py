"""The fleet's history, from wherever it is kept: the devices, `collect`'s database, or both."""

import asyncio
import bisect
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_json

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import parse, seen
from agent.fleet.devices import WHOLE_FLEET, Device, Scope
from agent.fleet.report.database import END_OF_TIME, Database, Place, Stay
from agent.fleet.report.history import DeviceHistory
from agent.fleet.report.periods import Periods, bounds_of, runs
from agent.fleet.report.rows import Report
from agent.fleet.requests import Reply, RequestError
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol.messages import MAX_PERIODS, HistoryLoss
from agent.protocol.mqtt import BrokerError
from agent.system.logs import log

AT_ONCE = 50  # devices; answers are large, and those that queue for long would be asked for again
MAX_RUNS = 200  # of periods of one length in a request, which has a limit on its size


class Archive:
    """Reads the database first, if there is one, and asks the devices for what is newer."""

    def __init__(
        self,
        watcher: FleetWatcher | None,
        database: Database | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        """With `names`, the database's other devices are left out."""
        self._watcher, self._database, self._names = watcher, database, names

    async def stays(self, whole_sites: bool = False) -> list[Stay]:
        """Return the devices' stays, by name and then by time. Only a database knows past ones.

        `whole_sites` adds the database's other boards of their sites, so that no door is missing.
        """
        stored = await asyncio.to_thread(self._database.stays) if self._database else {}
        found = {name: stored.get(name) or [Stay(Device(name))] for name in self._names or stored}
        for name, device in self._watcher.devices.items() if self._watcher else ():
            if device.status or name not in found:
                *past, latest = found.get(name) or [Stay(device)]
                found[name] = [*past, *_brought_up_to_date(latest, device)]
        if whole_sites:
            sites = {stay.device.site_name for own in found.values() for stay in own} - {None}
            for name in stored.keys() - found.keys():
                found[name] = [stay for stay in stored[name] if stay.device.site_name in sites]
        return [stay for name in sorted(found) for stay in found[name]]

    async def report(self, periods: Periods, scope: Scope = WHOLE_FLEET) -> Report:
        """Make a report by device. Raises AgentError if the scope holds none."""
        stays = [
            stay
            for stay in _one_for_each_site(await self.stays())
            if stay.until > periods.bounds[0] and stay.span[0] < periods.bounds[-1]
        ]
        # A named device of which nothing is known may well be in the scope.
        if not (chosen := [s for s in stays if scope.holds(s.device) or not s.device.known]):
            raise self.nothing_in(scope, [stay.device for stay in stays])
        bounds = bounds_of(periods.parts())
        return Report(periods, await self.histories([(stay, bounds) for stay in chosen]))

    def nothing_in(self, scope: Scope, devices: Sequence[Device]) -> AgentError:
        places = [f"in {self._database.file}"] if self._database else []
        if self._watcher:
            places += [f"under {self._watcher.settings.prefix}/ on {self._watcher.settings.name()}"]
        if scope == WHOLE_FLEET:
            return AgentError(f"no device is {' or '.join(places)}; try --device ID")
        return AgentError(
            f"no device {' or '.join(places)} is {scope}; {scope.alternatives(devices)}"
        )

    async def histories(self, asked: Sequence[tuple[Stay, Sequence[int]]]) -> list[DeviceHistory]:
        """Return the summaries of each stay, by the periods between the bounds that go with it."""
        room, reading = asyncio.Semaphore(AT_ONCE), asyncio.Lock()

        async def fetch(stay: Stay, bounds: Sequence[int]) -> DeviceHistory:
            name, (since, until), stored = stay.device.name, stay.span, None
            if since > bounds[0] or until < bounds[-1]:  # Periods outside the stay become empty.
                bounds = [min(max(bound, since), until) for bound in bounds]
            if self._database:
                async with reading:  # `collect` gets its turn between one device and the next.
                    stored = await asyncio.to_thread(self._database.read, name, bounds)
            history, ends = stored or (DeviceHistory(name), {})
            try:
                async with room:
                    await self._ask(history, bounds, ends)
            except RequestError as error:
                if not stored:  # With stored summaries, the rest shows as not observed.
                    history = DeviceHistory(name, str(error))
            if stored:
                history.lost = None  # The database outlives what a board loses.
            history.site, history.span = stay.device.site_name, stay.span
            return history

        return await asyncio.gather(*itertools.starmap(fetch, asked))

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


def _brought_up_to_date(stay: Stay, device: Device) -> list[Stay]:
    """Apply the broker's status to the latest stored stay. `collect` may have missed a move."""
    if not (place := Place.of(device)).ends_stay_at(stay.device.site):
        return [Stay(device, stay.span, stay.first)]
    moved_at = max(place.since, stay.span[0])
    over = Stay(stay.device, (stay.span[0], moved_at), stay.first, min(stay.until, moved_at))
    return [over, Stay(device, (moved_at, END_OF_TIME), moved_at)]


def _one_for_each_site(stays: Sequence[Stay]) -> Iterator[Stay]:
    """Join a device's stays that follow each other at one site, and so differ only in entrances."""
    for _, group in itertools.groupby(stays, lambda s: (s.device.name, s.device.site_name)):
        own = list(group)
        span = own[0].span[0], own[-1].span[1]
        yield Stay(own[-1].device, span, own[0].first, max(stay.until for stay in own))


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
