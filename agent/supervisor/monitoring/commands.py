"""Requests on `cmd/<name>`: all harmless, and rate-limited."""

import asyncio
import base64
import re
import time
from typing import Any

from pydantic_core import from_json

from agent import ipc, messages
from agent.config.fields import unknown
from agent.config.settings import Settings
from agent.supervisor.broker.connection import BrokerConnection, Fields
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.worker.watchdog import WorkerWatchdog

PER_SECOND, BURST = 5, 20
DEFAULT_WATCH, LONGEST_WATCH = 10, 60  # seconds
SNAPSHOT_SECONDS = 5


class Commands:
    def __init__(
        self,
        settings: Settings,
        connection: BrokerConnection,
        watchdog: WorkerWatchdog,
        telemetry: Telemetry,
    ):
        self._sources = settings.sources
        self._connection = connection
        self._watchdog = watchdog
        self._telemetry = telemetry
        self._requests: asyncio.Queue[tuple[str, str, Fields]] = asyncio.Queue(BURST)
        self._allowance, self._counted = float(BURST), time.monotonic()
        connection.listen(connection.topics("cmd", "+"), self._receive)

    async def run(self) -> None:
        actions = {"ping": self._ping, "watch": self._watch, "snapshot": self._snapshot}
        while True:
            name, request_id, request = await self._requests.get()
            try:
                if name not in actions:
                    raise ValueError(unknown("command", name[:64], actions))
                answer = {"ok": True, **await actions[name](request)}
            except ValueError as error:
                answer = {"ok": False, "error": str(error)}
            self._connection.reply(request_id, answer)

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if retained or len(payload) > messages.MAX_COMMAND_BYTES:
            return
        try:
            request = from_json(payload)
            request_id = str(request["id"])
        except (ValueError, TypeError, KeyError):
            return
        # The id becomes a topic level, so there is nowhere to answer a bad one.
        if re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", request_id) and self._is_allowed():
            self._requests.put_nowait((topic.rpartition("/")[2], request_id, request))

    def _is_allowed(self) -> bool:
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._counted) * PER_SECOND)
        self._counted = now
        if self._allowance < 1 or self._requests.full():
            return False
        self._allowance -= 1
        return True

    async def _ping(self, request: Fields) -> Fields:
        return await self._telemetry.sample()

    async def _watch(self, request: Fields) -> Fields:
        seconds = request.get("seconds", DEFAULT_WATCH)
        if type(seconds) not in (int, float) or not seconds > 0:
            raise ValueError("`seconds` must be a number above 0")
        names, seconds = self._chosen_sources(request), min(seconds, LONGEST_WATCH)
        self._watchdog.send(ipc.Watch(names, seconds))
        watching: dict[str, Any] = {}
        for name in names:
            source = self._sources[name]
            watching[name] = {
                "zones": {key: zone.polygon for key, zone in source.zones.items()},
                "lines": {key: line.points for key, line in source.lines.items()},
                "snapshots": source.snapshots != "never",
            }
        if len(messages.encode(watching)) > messages.MAX_BODY_BYTES:
            return {"seconds": seconds, "truncated": True}
        return {"seconds": seconds, "watching": watching}

    async def _snapshot(self, request: Fields) -> Fields:
        names = self._chosen_sources(request)
        if len(names) != 1:
            raise ValueError(f"say which `source`: {', '.join(names)}")
        (name,) = names
        if self._sources[name].snapshots == "never":
            raise ValueError(f"snapshots are off; set sources.{name}.snapshots to `request`")
        asked = ipc.TakeSnapshot(name, annotated=request.get("annotate") is not False)
        snapshot = await self._watchdog.ask(asked, ipc.Snapshot, SNAPSHOT_SECONDS)
        if snapshot is None or snapshot.jpeg is None:
            raise ValueError(f"{name} has no picture now")
        return {"source": name, "snapshot": base64.b64encode(snapshot.jpeg).decode()}

    def _chosen_sources(self, request: Fields) -> list[str]:
        if (name := request.get("source")) is None:
            return list(self._sources)
        if not isinstance(name, str) or name not in self._sources:
            raise ValueError(unknown("source", str(name)[:64], self._sources))
        return [name]
