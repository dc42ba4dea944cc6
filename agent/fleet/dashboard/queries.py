"""What a page asks for when it is wanted: counts over time, and a device's log."""

import contextlib
import io
import time
from collections.abc import Iterator

from aiohttp import web

from agent.config.hours import time_zone
from agent.fleet.logs import LogReader
from agent.fleet.report import formats
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import DatabaseError
from agent.fleet.report.periods import Periods
from agent.fleet.report.rows import Report
from agent.fleet.requests import RequestError, Requests

SPANS = {"hour": "47h", "day": "29d"}  # and the one that is under way
MAX_LOG_LINES = 500


class Queries:
    def __init__(self, requests: Requests, archive: Archive) -> None:
        self._requests, self._archive = requests, archive

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/counts", self._counts),
            web.get("/counts.csv", self._counts_as_csv),
            web.get("/log", self._log),
        ]

    async def _log(self, request: web.Request) -> web.Response:
        try:
            lines = await LogReader(self._requests, request.query.get("device", "")).new_lines()
        except RequestError as error:
            raise web.HTTPBadGateway(text=str(error)) from None
        return web.json_response(lines[-MAX_LOG_LINES:])

    async def _counts(self, request: web.Request) -> web.Response:
        report = await self._report(request)
        rows = list(formats.records(report))
        return web.json_response({"rows": rows, "notes": report.notes()})

    async def _counts_as_csv(self, request: web.Request) -> web.Response:
        text = io.StringIO(newline="")
        formats.write_csv(await self._report(request), text)
        headers = {"Content-Disposition": "attachment"}
        return web.Response(text=text.getvalue(), content_type="text/csv", headers=headers)

    async def _report(self, request: web.Request) -> Report:
        """Fetch one device's report, with its periods in the browser's time zone."""
        device, every = request.query.get("device", ""), request.query.get("every", "hour")
        if every not in SPANS:
            raise web.HTTPBadRequest(text=f"`every` is one of {', '.join(SPANS)}")
        try:
            zone = time_zone(request.query.get("timezone"))
        except ValueError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        periods = Periods.parse(SPANS[every], None, every, zone, time.time())
        with _database_errors():
            (history,) = await self._archive.histories({device: periods.bounds})
        if history.unanswered is not None:
            raise web.HTTPBadGateway(text=history.unanswered)
        return Report(periods, [history])


@contextlib.contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise web.HTTPBadGateway(text=str(error)) from None
