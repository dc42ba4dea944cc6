"""Storing every summary that devices publish, and asking them for those that were missed."""

import asyncio
import math
import random
import time
from typing import Any, NoReturn

from pydantic_core import from_json, to_json

from agent.fleet import parse
from agent.fleet.report.database import Changes, Database, DatabaseError, Place, StoredSummary
from agent.fleet.requests import RequestError, SilentError
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages
from agent.system.logs import log

TICK_SECONDS = 1
CHECK_SECONDS = 900  # between questions to a device, as the broker may have dropped a summary
RETRY_SECONDS = 30
SOONEST_SECONDS = 5  # between two questions to one device
AT_ONCE = 50  # devices that are being asked
MAX_WAITING = 20_000  # summaries that are not yet written; any more are asked for later
LATEST = 2**33  # No summary is of a later time, and one that says so could not be given a date.
NOT_FIGURES = {*messages.Envelope.__annotations__, "id", "source", "start", "end"}
NOT_FIGURES -= {"clock_synced", "truncated"}


class Collector:
    """Besides listening, it asks each device for all summaries after the last id that it gave.

    So nothing depends on hearing every message, or on anybody's clock.
    """

    def __init__(self, watcher: FleetWatcher, database: Database) -> None:
        self._watcher, self._database = watcher, database
        self._asked_up_to = database.asked_up_to()
        self._changes, self._unwritten = Changes(), Changes()
        self._places: dict[str, Any] = {}
        self._due: dict[str, float] = {}  # when to ask each device that is online
        self._asked_at: dict[str, float] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._refusals: dict[str, str] = {}
        self._failure: str | None = None
        watcher.listeners.append(self._hear)

    async def run(self) -> NoReturn:
        connections = 0
        try:
            while True:
                if connections != self._watcher.connections:
                    connections, self._due = self._watcher.connections, {}
                    for name in self._watcher.devices:
                        self._see(name)
                self._ask_those_due()
                await self._write()
                await asyncio.sleep(TICK_SECONDS)
        finally:
            for task in self._asking.values():
                task.cancel()

    async def finish(self) -> None:
        """Write what is left: first any batch that failed, and then what has come since."""
        await self._write()
        await self._write()

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        if self._watcher.listed and name not in self._watcher.devices:
            return
        if kind == "status" and payload:
            self._see(name)
        elif kind == "status":  # as `fleet --forget` leaves it
            self._places.pop(name, None)
            self._changes.retired.add(name)
        elif kind.startswith("summaries/") and (summary := stored_summary(name, payload)):
            if len(self._changes.heard) < MAX_WAITING:
                self._changes.heard.append(summary)
            if '"clock_synced":false' in summary.figures and name in self._due:
                self._ask_soon(name)  # The device dates its answer by our clock.

    def _see(self, name: str) -> None:
        if not ((device := self._watcher.devices.get(name)) and device.status):
            return
        if self._places.get(name) != (place := (device.group, device.site)):
            self._places[name], self._changes.places[name] = place, Place.of(device)
            self._changes.retired.discard(name)
        if not device.reachable:
            self._due.pop(name, None)
        elif name not in self._due:
            self._ask_soon(name)

    def _ask_soon(self, name: str) -> None:
        self._due[name] = self._asked_at.get(name, -math.inf) + SOONEST_SECONDS

    def _ask_those_due(self) -> None:
        for name, task in list(self._asking.items()):
            if task.done():
                self._asking.pop(name).result()
        if not self._watcher.client:
            return
        now = time.monotonic()
        due = [name for name, at in self._due.items() if at <= now and name not in self._asking]
        for name in due[: AT_ONCE - len(self._asking)]:
            self._asked_at[name] = now
            self._due[name] = now + CHECK_SECONDS * random.uniform(0.5, 1)
            self._asking[name] = asyncio.create_task(self._catch_up(name))

    async def _catch_up(self, name: str) -> None:
        query = {"each": True, "after": self._asked_up_to.get(name, ""), "now": time.time()}
        try:
            async for reply in self._watcher.requests.pages(name, "summaries", **query):
                if len(self._changes.fetched) >= MAX_WAITING:
                    self._ask_soon(name)
                    return
                for item in reply["items"]:
                    if summary := stored_summary(name, to_json(item)):
                        self._changes.fetched.append(summary)
                        self._asked_up_to[name] = self._changes.asked_up_to[name] = summary.id
        except SilentError:
            if name in self._due:
                self._due[name] = time.monotonic() + RETRY_SECONDS
        except RequestError as error:
            if self._refusals.get(name) != str(error):
                log.warning("cannot ask for missed summaries", device=name, cause=str(error))
            self._refusals[name] = str(error)

    async def _write(self) -> None:
        """Write one batch. A batch that failed is tried again before anything newer."""
        if self._unwritten == Changes():
            self._unwritten, self._changes = self._changes, Changes()
        if self._unwritten == Changes():
            return
        try:
            await asyncio.to_thread(self._database.write, self._unwritten)
        except DatabaseError as error:
            if self._failure != str(error):
                log.error("summaries are not being stored; trying again", cause=str(error))
            self._failure = str(error)
        else:
            self._unwritten, self._failure = Changes(), None


def stored_summary(device: str, payload: bytes) -> StoredSummary | None:
    """Return a message as a row, or None for junk. Figures that we do not know are kept too."""
    try:
        message = from_json(payload[: messages.MAX_BYTES], allow_inf_nan=False)
        key, source, *times = texts = [message[key] for key in ("id", "source", "start", "end")]
    except (ValueError, TypeError, KeyError):
        return None
    if not all(isinstance(text, str) and 0 < len(text) <= 200 for text in texts):
        return None
    start, end = (int(parse.seconds_of(text)) for text in times)
    figures = to_json({name: message[name] for name in sorted(message.keys() - NOT_FIGURES)})
    is_dated = 0 <= start < end < LATEST
    return StoredSummary(device, key, source, start, end, figures.decode()) if is_dated else None
