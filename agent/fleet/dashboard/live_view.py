"""Asking a device for its results, for only as long as a page shows them."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from agent.fleet import parse
from agent.fleet.watcher import FleetWatcher, subscribe
from agent.protocol import messages, mqtt

MAX_LIVE_VIEWS = 12  # at two subscriptions each, this stays within AWS IoT Core's 50
WATCH_SECONDS = 6
PING_SECONDS = 2
PICTURE_SECONDS = 0.3  # between a device's snapshots, of whichever source
TICK_SECONDS = 0.1


class DatedCounts(messages.Counts, messages.Envelope):
    pass


def rules_of(shapes: messages.Shapes) -> dict[str, dict[str, messages.RuleKeys]]:
    """Return a source's rules by kind and name. Release 0.2 tells only their points."""
    return shapes.get("rules") or {
        "zones": {name: {"polygon": points} for name, points in shapes["zones"].items()},
        "lines": {name: {"points": points} for name, points in shapes["lines"].items()},
    }


class BusyError(Exception):
    pass


@dataclass
class LiveView:
    """One source of one device, shared by all pages that show it."""

    device: str
    source: str  # empty for a device that has none
    pages: list[bool] = field(default_factory=list)  # whether each wants pictures
    latest: dict[str, Any] = field(default_factory=dict)  # `result`, `counts`, `shapes`, `picture`
    asked: dict[str, float] = field(default_factory=dict)  # when, by command

    def due(self, command: str, every: float) -> bool:
        now = time.monotonic()
        if now - self.asked.get(command, -every) < every:
            return False
        self.asked[command] = now
        return True


class LiveViews:
    def __init__(self, watcher: FleetWatcher) -> None:
        self._watcher = watcher
        self._live_views: dict[tuple[str, str], LiveView] = {}
        self._client: mqtt.Client | None = None
        self._subscribed: dict[str, LiveView] = {}
        watcher.listeners.append(self._hear)

    @contextlib.contextmanager
    def open(self, device: str, source: str, pictures: bool) -> Iterator[LiveView]:
        key = device, source
        if key not in self._live_views and len(self._live_views) >= MAX_LIVE_VIEWS:
            raise BusyError(f"{MAX_LIVE_VIEWS} other cameras are being watched; close one of them.")
        view = self._live_views.setdefault(key, LiveView(device, source))
        view.pages.append(pictures)
        try:
            yield view
        finally:
            view.pages.remove(pictures)
            if not view.pages:
                del self._live_views[key]

    async def run(self) -> NoReturn:
        while True:
            if client := self._watcher.client:
                with contextlib.suppress(mqtt.MqttError):  # the watcher reconnects
                    await self._match_subscriptions(client)
                for view in list(self._live_views.values()):
                    await self._ask(view)
            await asyncio.sleep(TICK_SECONDS)

    async def _match_subscriptions(self, client: mqtt.Client) -> None:
        wanted = {
            self._watcher.topics(view.device)(kind, view.source): view
            for view in self._live_views.values()
            for kind in ("detections", "counts")
            if view.source
        }
        held = self._subscribed if client is self._client else {}
        self._client, self._subscribed = client, wanted
        await client.unsubscribe(list(held.keys() - wanted.keys()))
        # A new view of the same topic subscribes again, to be sent the retained counts.
        await subscribe(client, [t for t, view in wanted.items() if held.get(t) is not view])

    async def _ask(self, view: LiveView) -> None:
        device = self._watcher.devices.get(view.device)
        if not (device and device.reachable):
            view.asked.clear()
            return
        send = self._watcher.requests.send
        # A device answers about five commands a second, which its sources must share.
        sharing = sum(other.device == view.device for other in self._live_views.values())
        if view.source and view.due("watch", WATCH_SECONDS / 2):
            await send(view.device, "watch", source=view.source, seconds=WATCH_SECONDS, rules=True)
        if view.due("ping", PING_SECONDS * sharing):
            await send(view.device, "ping")
        allowed = view.latest.get("shapes", {}).get("snapshots")
        if allowed and any(view.pages) and view.due("snapshot", PICTURE_SECONDS * sharing):
            await send(view.device, "snapshot", source=view.source, annotate=False)

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        topic, _, source = kind.partition("/")
        live_views = {
            view.source: view for view in self._live_views.values() if view.device == name
        }
        if topic == "detections" and source in live_views:
            result = parse.read(messages.Result, payload)
            if result and result["frame"].get("width") and result["frame"].get("height"):
                live_views[source].latest["result"] = {**result, "time": time.time()}
        elif topic == "counts" and source in live_views:
            if counts := parse.read(DatedCounts, payload):
                live_views[source].latest["counts"] = counts
        elif live_views and kind == self._watcher.requests.replies:
            self._take_reply(live_views, parse.read(messages.Reply, payload))

    def _take_reply(self, live_views: dict[str, LiveView], reply: messages.Reply | None) -> None:
        if not reply:
            return
        for source, shapes in reply.get("watching", {}).items():
            if source in live_views:
                live_views[source].latest["shapes"] = {**shapes, "rules": rules_of(shapes)}
        if "snapshot" in reply and (view := live_views.get(reply.get("source", ""))):
            # A snapshot is of the frame whose result came last; later ones would run ahead of it.
            view.latest["picture"] = {
                "jpeg": reply["snapshot"],
                "time": time.time(),
                "result": view.latest.get("result"),
            }
