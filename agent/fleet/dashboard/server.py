"""Serving the page's files, and one WebSocket for each open page."""

import asyncio
import contextlib
import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import psutil
from aiohttp import web

from agent.config.broker import Mqtt
from agent.errors import AgentError, SettingsError
from agent.fleet.dashboard.access import STATIC, Access, add_headers, is_loopback
from agent.fleet.dashboard.editing import Editing, Signer
from agent.fleet.dashboard.history import History
from agent.fleet.dashboard.live_view import LiveViews
from agent.fleet.dashboard.liveness import Liveness
from agent.fleet.dashboard.queries import Queries
from agent.fleet.dashboard.roster import Roster
from agent.fleet.dashboard.session import Fleet, Session
from agent.fleet.dashboard.site_queries import SiteQueries
from agent.fleet.devices import WHOLE_FLEET, Scope
from agent.fleet.report.archive import Archive
from agent.fleet.report.database import Database
from agent.fleet.watcher import follow

# Not the system's table of types, which on some machines calls a script plain text.
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
MAX_SESSIONS = 64


@contextlib.asynccontextmanager
async def serve(
    mqtt: Mqtt,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    devices: Sequence[str] | None = None,
    scope: Scope = WHOLE_FLEET,
    database: Database | None = None,
    token: str | None = None,
    allowed_hosts: Sequence[str] = (),
    signer: Signer | None = None,
    flags: Sequence[str] = (),
    seen_file: Path | None = None,
) -> AsyncIterator[str]:
    """Yields the page's address, with any token in it that had to be made.

    With a `signer`, the page can apply rules. `flags` name the broker and keys in its commands.
    The devices that were seen are kept in `seen_file`, unless `devices` names them.
    The broker need not be up: the page says what is wrong, and recovers by itself.
    """
    if signer and not is_loopback(host):
        raise SettingsError("--key needs a --host on loopback; from elsewhere, use an SSH tunnel")
    access = Access(host, token, allowed_hosts)
    async with contextlib.AsyncExitStack() as stack:
        watcher = await stack.enter_async_context(
            follow(mqtt, devices, also=["events/+", "models/+/desired"], patient=True)
        )
        liveness, live_views = Liveness(watcher), LiveViews(watcher)
        if seen_file and devices is None:
            await stack.enter_async_context(Roster(watcher, liveness, seen_file).kept())
        for job in (liveness.run(), live_views.run()):
            stack.callback(asyncio.create_task(job).cancel)
        editing = Editing(watcher, signer, scope) if signer else None
        offer = {"flags": flags or ["--broker", mqtt.name()], "applies": bool(editing)}
        fleet = Fleet(
            watcher, liveness, History(watcher, liveness), live_views, offer, scope, bool(database)
        )
        archive = Archive(watcher, database, devices)
        routes = Queries(watcher, archive, scope).routes() + SiteQueries(archive, scope).routes()
        routes += editing.routes() if editing else []
        app = _application(access, fleet, routes)
        url = await stack.enter_async_context(listening(app, host, port))
        query = f"?token={access.token}" if access.token and not token else ""
        fragment = f"#apply={editing.token}" if editing else ""
        yield url + query + fragment


@contextlib.asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    """Yields the address at which the application is served."""
    async with contextlib.AsyncExitStack() as stack:
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "no such address"
            raise AgentError(
                f"cannot listen on {host}, port {port}: {cause}; choose another --host or --port"
            ) from None
        yield f"http://{_reachable(host)}:{runner.addresses[0][1]}/"


def _reachable(host: str) -> str:
    if host in ("", "0.0.0.0", "::"):
        host = own_address(socket.AF_INET6 if host == "::" else socket.AF_INET)
    return f"[{host}]" if ":" in host else host


def own_address(family: socket.AddressFamily) -> str:
    """Return this machine's address on its network, as a phone may not resolve its name."""
    interfaces = psutil.net_if_addrs()
    running = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    for name, addresses in interfaces.items():
        for each in addresses:
            if name in running and each.family == family:
                address = ipaddress.ip_address(each.address)
                if not (address.is_loopback or address.is_link_local):
                    return each.address
    return "localhost"


def _application(access: Access, fleet: Fleet, routes: Sequence[web.RouteDef]) -> web.Application:
    files = {file.name: file for file in STATIC.iterdir() if file.suffix in TYPES}
    pages: set[web.WebSocketResponse] = set()

    async def send_file(request: web.Request) -> web.StreamResponse:
        if not (file := files.get(request.match_info.get("name", "index.html"))):
            raise web.HTTPNotFound
        return web.FileResponse(file, headers={"Content-Type": TYPES[file.suffix]})

    async def live(request: web.Request) -> web.StreamResponse:
        if len(pages) >= MAX_SESSIONS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_SESSIONS} pages are open already.\n")
        page = web.WebSocketResponse(heartbeat=20, max_msg_size=2048, compress=False, timeout=0.5)
        pages.add(page)
        try:
            await page.prepare(request)
            await Session(page, fleet).run()
        finally:
            pages.discard(page)
        return page

    async def close_pages(app: web.Application) -> None:
        await asyncio.gather(*(page.close() for page in pages), return_exceptions=True)

    app = web.Application(middlewares=[access.check])
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(close_pages)
    app.add_routes(routes)
    app.add_routes([web.get("/", send_file), web.get("/live", live), web.get("/{name}", send_file)])
    return app
