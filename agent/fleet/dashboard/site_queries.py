"""What the sites' pages ask for: today at every site, and one site's hours or days."""

import asyncio
import contextlib
import io
import math
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from agent.errors import SettingsError
from agent.fleet.devices import Scope
from agent.fleet.report import formats, sites
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import DatabaseError
from agent.fleet.report.periods import Periods
from agent.fleet.report.site_rows import SiteReport

SHARED_SECONDS = 2  # All pages share today's figures for this long, which spares the devices.


class SiteQueries:
    """Days and hours are each site's own, whatever the time zone of the browser."""

    def __init__(self, archive: Archive, scope: Scope) -> None:
        self._archive, self._scope = archive, scope
        self._today: dict[str, Any] = {}
        self._counted_at, self._counting = -math.inf, asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/sites", self._all_today),
            web.get("/site", self._one_site),
            web.get("/site.csv", self._one_site_as_csv),
        ]

    async def _all_today(self, request: web.Request) -> web.Response:
        async with self._counting:
            if time.monotonic() - self._counted_at > SHARED_SECONDS:
                self._today, self._counted_at = await self._count_today(), time.monotonic()
        return web.json_response(self._today)

    async def _count_today(self) -> dict[str, Any]:
        now = time.time()
        with _as_http_errors():
            found = await sites.find_sites(self._archive, self._scope)
            report = await sites.site_report(
                self._archive, found, lambda zone: Periods.parse("today", None, "day", zone, now)
            )
        return {
            "clocks": {s.name: {"timezone": s.timezone, "empty_at": s.empty_at} for s in found},
            "rows": list(formats.records(report, formats.BY_SITE)),
        }

    async def _one_site(self, request: web.Request) -> web.Response:
        rows = formats.records(await self._report(request), formats.BY_SITE)
        return web.json_response({"rows": list(rows)})

    async def _one_site_as_csv(self, request: web.Request) -> web.Response:
        text = io.StringIO(newline="")
        formats.write_csv(await self._report(request), text, formats.BY_SITE)
        headers = {"Content-Disposition": "attachment"}
        return web.Response(text=text.getvalue(), content_type="text/csv", headers=headers)

    async def _report(self, request: web.Request) -> SiteReport:
        name, since, until, every = (
            request.query.get(key, "") for key in ("site", "since", "until", "every")
        )
        now = time.time()
        with _as_http_errors():
            found = await sites.find_sites(self._archive, self._scope)
            if not (chosen := [site for site in found if site.name == name]):
                raise web.HTTPNotFound(text="no such site is known")
            return await sites.site_report(
                self._archive, chosen, lambda zone: Periods.parse(since, until, every, zone, now)
            )


@contextlib.contextmanager
def _as_http_errors() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise web.HTTPBadGateway(text=str(error)) from None
    except SettingsError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
