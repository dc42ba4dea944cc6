"""One open page. It is sent what changed since it was last sent anything, so nothing queues."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from aiohttp import WSMsgType, web
from typing_extensions import TypedDict

from agent import messages
from agent.fleet import parse, summary
from agent.fleet.dashboard.history import History
from agent.fleet.dashboard.live_view import BusyError, LiveView, LiveViews
from agent.fleet.devices import is_device_id
from agent.fleet.watcher import FleetWatcher

FLEET_SECONDS = 0.5
VIEW_SECONDS = 1 / 15


class Selection(TypedDict):
    """All that a page can say: which source it shows. With no device, it shows none."""

    number: int  # comes back with each update, so that the page can drop outdated ones
    device: str
    source: str
    pictures: bool


class Session:
    def __init__(
        self,
        socket: web.WebSocketResponse,
        watcher: FleetWatcher,
        history: History,
        live_views: LiveViews,
    ) -> None:
        self._socket, self._watcher, self._history, self._live_views = (
            socket,
            watcher,
            history,
            live_views,
        )
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            self._replace("fleet", self._send_fleet())
            async for message in self._socket:
                is_text = message.type is WSMsgType.TEXT
                if is_text and (selection := parse.read(Selection, message.data.encode())):
                    self._replace("view", self._follow_selection(selection))
        finally:
            for task in self._tasks.values():
                task.cancel()

    def _replace(self, job: str, work: Coroutine[Any, Any, None]) -> None:
        if job in self._tasks:
            self._tasks[job].cancel()
        self._tasks[job] = asyncio.create_task(work, name=job)

    async def _send(self, *parts: object) -> None:
        with contextlib.suppress(ConnectionError):  # `run` is about to end
            await self._socket.send_str(messages.encode(*parts).decode())

    async def _send_fleet(self) -> None:
        watcher, revision = self._watcher, -1
        shown: set[str] = set()
        usual: dict[str | None, str] = {}
        while True:
            broker = {
                "name": watcher.settings.name(),
                "prefix": watcher.settings.prefix,
                "connected": watcher.client is not None,
                "error": watcher.error,
                "overflowed": watcher.overflowed,
            }
            devices = watcher.devices.values()
            was_usual, usual = usual, summary.usual_releases(devices)
            changed = [d for d in devices if d.revision > revision or usual != was_usual]
            rows = [summary.summarise(device, usual) for device in changed]
            update = {
                "whole": revision < 0,
                "broker": broker,
                "rows": [{**row, "rank": summary.rank(row)} for row in rows],
                "gone": list(shown - watcher.devices.keys()),
            }
            revision, shown = watcher.revision, set(watcher.devices)
            await self._send({"fleet": update})
            await asyncio.sleep(FLEET_SECONDS)
            while watcher.revision == revision:
                await watcher.changed()

    async def _follow_selection(self, selection: Selection) -> None:
        # Only what the watcher holds may become part of a topic.
        if selection["device"] not in self._watcher.devices:
            return
        source = selection["source"] if is_device_id(selection["source"]) else ""
        about = {"look": selection.get("number", 0)}  # the field keeps its released name
        while True:
            try:
                with self._live_views.open(
                    selection["device"], source, selection.get("pictures", False)
                ) as view:
                    await self._send_view(about, view)
            except BusyError as error:
                await self._send(about, {"notice": str(error)})
                await asyncio.sleep(1)

    async def _send_view(self, about: dict[str, int], view: LiveView) -> None:
        sent: dict[str, object] = {}
        lists = {"samples": self._history.samples, "events": self._history.events}
        numbers = dict.fromkeys(lists, 0)
        while True:
            device = self._watcher.devices.get(view.device)
            latest = {**view.latest, "telemetry": device and device.telemetry}
            changes = {key: value for key, value in latest.items() if sent.get(key) is not value}
            if not sent:
                changes |= {"whole": True, "notice": ""}
            sent = latest
            additions = []
            for key, recent in lists.items():
                if entries := recent.since(view.device, numbers[key]):
                    numbers[key] = entries[-1].number
                    items = b",".join(entry.json for entry in entries)
                    additions.append(b'{"%s":[%s]}' % (key.encode(), items))
            if changes or additions:
                await self._send(about, changes, *additions)
            await asyncio.sleep(VIEW_SECONDS)
