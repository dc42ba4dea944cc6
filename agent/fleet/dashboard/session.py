"""One open page. It is sent what changed since it was last sent anything, so nothing queues."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from aiohttp import WSMsgType, web
from typing_extensions import TypedDict

from agent.fleet import parse, summary
from agent.fleet.dashboard import rows
from agent.fleet.dashboard.history import History
from agent.fleet.dashboard.live_view import BusyError, LiveView, LiveViews
from agent.fleet.dashboard.liveness import Liveness
from agent.fleet.devices import Scope, is_device_id
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages

FLEET_SECONDS = 0.5
HEARTBEAT_SECONDS = 2  # a page that hears nothing for a few of these knows that we are gone
VIEW_SECONDS = 1 / 15


@dataclass(frozen=True)
class Fleet:
    """What all pages share."""

    watcher: FleetWatcher
    liveness: Liveness
    history: History
    live_views: LiveViews
    editing: dict[str, Any]  # what a page needs to offer a change of zones and lines
    scope: Scope
    has_database: bool


class Selection(TypedDict):
    """All that a page can say: which source it shows. With no device, it shows none."""

    number: int  # comes back with each update, so that the page can drop outdated ones
    device: str
    source: str
    pictures: bool
    hidden: bool  # nobody can see the page


class Session:
    def __init__(self, socket: web.WebSocketResponse, fleet: Fleet) -> None:
        self._socket, self._fleet = socket, fleet
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._watching = contextlib.ExitStack()

    async def run(self) -> None:
        try:
            self._set_visible(True)
            self._replace("fleet", self._send_fleet())
            async for message in self._socket:
                is_text = message.type is WSMsgType.TEXT
                if is_text and (selection := parse.read(Selection, message.data.encode())):
                    self._set_visible(not selection.get("hidden"))
                    self._replace("view", self._follow_selection(selection))
        finally:
            self._set_visible(False)
            for task in self._tasks.values():
                task.cancel()

    def _set_visible(self, visible: bool) -> None:
        self._watching.close()
        if visible:
            self._watching.enter_context(self._fleet.liveness.watched())

    def _replace(self, job: str, work: Coroutine[Any, Any, None]) -> None:
        if job in self._tasks:
            self._tasks[job].cancel()
        self._tasks[job] = asyncio.create_task(work, name=job)

    async def _send(self, *parts: object) -> None:
        with contextlib.suppress(ConnectionError):  # `run` is about to end
            await self._socket.send_str(messages.encode(*parts).decode())

    async def _send_fleet(self) -> None:
        watcher, liveness = self._fleet.watcher, self._fleet.liveness
        shown: dict[str, object] = {}  # by device, what its row was made from
        usual: dict[str | None, str] = {}
        broker: dict[str, Any] = {}
        rollouts: dict[str, messages.RolloutRecord] = {}
        culprits: dict[str, dict[str, str]] = {}
        sent_at = 0.0
        while True:
            devices = {n: d for n, d in watcher.devices.items() if self._fleet.scope.holds(d)}
            was_usual, usual = usual, summary.usual_releases(devices.values())
            was_broker, broker = broker, self._broker()
            if has_rollout_news := rollouts != watcher.rollouts:
                rollouts = dict(watcher.rollouts)
                culprits = summary.culprits(rollouts.values())
            was_shown, shown = shown, {
                n: (d.revision, liveness.state(d), not liveness.telemetry(d), culprits.get(n))
                for n, d in devices.items()
            }  # fmt: skip
            changed = [n for n in shown if shown[n] != was_shown.get(n) or usual != was_usual]
            gone = list(was_shown.keys() - shown.keys())
            is_due = time.monotonic() - sent_at > HEARTBEAT_SECONDS
            if changed or gone or has_rollout_news or broker != was_broker or is_due:
                made = [rows.row(devices[n], liveness, usual, culprits.get(n)) for n in changed]
                update = {
                    "whole": not was_broker,
                    "time": time.time(),
                    "broker": broker,
                    "rows": made,
                    "gone": gone,
                }
                if has_rollout_news or not was_broker:
                    update["rollouts"] = list(rollouts.values())
                sent_at = time.monotonic()
                once = {} if was_broker else {"editing": self._fleet.editing}
                await self._send({"fleet": update}, once)
            await asyncio.sleep(FLEET_SECONDS)

    def _broker(self) -> dict[str, Any]:
        watcher, answers = self._fleet.watcher, self._fleet.liveness.broker_answers
        name = watcher.settings.name()
        return {
            "name": name,
            "prefix": watcher.settings.prefix,
            "connected": answers,
            "has_database": self._fleet.has_database,
            "error": f"{name} does not answer" if watcher.client and not answers else watcher.error,
            "overflowed": watcher.overflowed,
        }

    async def _follow_selection(self, selection: Selection) -> None:
        # The name becomes part of a topic, so it must be that of a device which the page lists.
        device = self._fleet.watcher.devices.get(selection["device"])
        if not (device and self._fleet.scope.holds(device)):
            return
        source = selection["source"] if is_device_id(selection["source"]) else ""
        about = {"look": selection.get("number", 0)}
        while True:
            try:
                with self._fleet.live_views.open(
                    selection["device"], source, selection.get("pictures", False)
                ) as view:
                    await self._send_view(about, view)
            except BusyError as error:
                await self._send(about, {"notice": str(error)})
                await asyncio.sleep(1)

    async def _send_view(self, about: dict[str, int], view: LiveView) -> None:
        sent: dict[str, object] = {}
        lists = {"samples": self._fleet.history.samples, "events": self._fleet.history.events}
        numbers = dict.fromkeys(lists, 0)
        while True:
            record = self._fleet.liveness.record(view.device)
            measured = record.measured_at if record.telemetry else None
            latest = {**view.latest, "telemetry": record.telemetry, "measured": measured}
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
