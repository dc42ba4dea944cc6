"""What a page asks for when it is wanted: counts over time, and a device's log."""

import contextlib
import io
import time
from collections.abc import Iterator, Mapping
from datetime import date, datetime, timedelta, tzinfo

from aiohttp import web

from agent.config.hours import own_time_zone, time_zone
from agent.errors import SettingsError
from agent.fleet.devices import Device, Scope
from agent.fleet.logs import LogReader
from agent.fleet.report import formats
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import END_OF_TIME, DatabaseError, Stay
from agent.fleet.report.periods import Periods
from agent.fleet.report.rows import Report
from agent.fleet.requests import RequestError
from agent.fleet.watcher import FleetWatcher

SPANS = {"hour": (1, 31), "day": (30, 366)}  # the days that are shown at first, and at most
MAX_LOG_LINES = 500


class Queries:
    def __init__(self, watcher: FleetWatcher, archive: Archive, scope: Scope) -> None:
        self._watcher, self._archive, self._scope = watcher, archive, scope

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/counts", self._counts),
            web.get("/counts.csv", self._counts_as_csv),
            web.get("/log", self._log),
        ]

    def _device_name(self, request: web.Request) -> str:
        name = request.query.get("device", "")
        if not self._scope.holds(self._watcher.devices.get(name) or Device(name)):
            raise web.HTTPNotFound(text="no such device is known")
        return name

    async def _log(self, request: web.Request) -> web.Response:
        reader = LogReader(self._watcher.requests, self._device_name(request))
        try:
            lines = await reader.new_lines()
        except RequestError as error:
            raise web.HTTPBadGateway(text=str(error)) from None
        return web.json_response(lines[-MAX_LOG_LINES:])

    async def _counts(self, request: web.Request) -> web.Response:
        report, about = await self._report(request)
        return web.json_response({"rows": list(formats.records(report)), **about})

    async def _counts_as_csv(self, request: web.Request) -> web.Response:
        text = io.StringIO(newline="")
        formats.write_csv((await self._report(request))[0], text)
        headers = {"Content-Disposition": "attachment"}
        return web.Response(text=text.getvalue(), content_type="text/csv", headers=headers)

    async def _report(self, request: web.Request) -> tuple[Report, dict[str, object]]:
        """Fetch one device's report from the day `first` to `last`, and say what it covers."""
        name, every = self._device_name(request), request.query.get("every", "hour")
        with _database_errors():
            stays = [stay for stay in await self._archive.stays() if stay.device.name == name]
        # One site's page leaves out what the device counted before it came to that site.
        since = max((s.span[1] for s in stays if not self._scope.holds(s.device)), default=0)
        stay = Stay(stays[-1].device if stays else Device(name), (since, END_OF_TIME))
        zone, zone_in_words = _zone_of(stay.device)
        now = time.time()
        today = datetime.fromtimestamp(now, zone).date()
        try:
            first, last = _days(every, request.query, today)
            periods = Periods.parse(str(first), str(last + timedelta(1)), every, zone, now)
        except (ValueError, OverflowError, SettingsError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        with _database_errors():
            (history,) = await self._archive.histories([(stay, periods.bounds)])
        if history.unanswered is not None:
            raise web.HTTPBadGateway(text=history.unanswered)
        report = Report(periods, [history])
        days = {"first": str(first), "last": str(last), "today": str(today)}
        return report, {**days, "timezone": zone_in_words, "notes": report.notes()}


def _zone_of(device: Device) -> tuple[tzinfo | None, str]:
    """Return the time zone to count in, and its name with whose it is. It is never a browser's."""
    name, owner = device.status and device.status.get("timezone"), "device"
    if device.site:
        name, owner = device.site["timezone"], "site"
    with contextlib.suppress(ValueError):
        if name:
            return time_zone(name), f"{name}, the {owner}'s time zone"
    own = f"{own_time_zone() or time.tzname[0]}, the dashboard's time zone"
    return None, f"{own}, as its machine does not know {name}" if name else own


def _days(every: str, query: Mapping[str, str], today: date) -> tuple[date, date]:
    """Return the first and last day that are asked for. Raises ValueError."""
    if every not in SPANS:
        raise ValueError(f"`every` is one of {', '.join(SPANS)}")
    usual, most = SPANS[every]
    last = min(date.fromisoformat(query.get("last", str(today))), today)
    first = date.fromisoformat(query.get("first", str(last - timedelta(usual - 1))))
    if not 0 <= (last - first).days < most:
        raise ValueError(f"choose from 1 to {most} days, up to today, to see them by {every}")
    return first, last


@contextlib.contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise web.HTTPBadGateway(text=str(error)) from None
