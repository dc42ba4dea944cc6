"""Keeping each device listed until it is forgotten, through restarts of broker and dashboard."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from agent.errors import AgentError
from agent.fleet import parse, seen
from agent.fleet.dashboard.liveness import Liveness
from agent.fleet.devices import Device
from agent.fleet.watcher import FleetWatcher
from agent.protocol.messages import Status, Telemetry
from agent.system.logs import log
from agent.system.tasks import Signal

SAVE_SECONDS = 3


class Roster:
    def __init__(self, watcher: FleetWatcher, liveness: Liveness, file: Path) -> None:
        self._watcher, self._liveness, self._file = watcher, liveness, file
        self._saved: dict[str, dict[str, Any]] = {}
        self._error: str | None = None
        self._is_closing, self._wake = False, Signal()

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Enter this before the watcher has connected. A file that fails is only logged."""
        try:
            for name, entry in seen.read(self._file).items():
                self._restore(name, entry)
        except AgentError as error:
            log.warning("devices that the broker has forgotten are not listed", cause=str(error))
        task = asyncio.create_task(self._keep_saving())
        try:
            yield
        finally:
            self._is_closing = True
            self._wake.fire()
            await task

    def _restore(self, name: str, entry: seen.SeenDevice) -> None:
        if device := entry.as_lost(name):
            self._watcher.devices[name] = device
            record = self._liveness.record(name)
            record.status = parse.read(Status, to_json(entry.last_status or entry.status))
            record.telemetry = parse.read(Telemetry, to_json(entry.last_telemetry))

    async def _keep_saving(self) -> None:
        while not self._is_closing:
            await self._save()
            if not self._is_closing:
                await self._wake.wait(SAVE_SECONDS)
        await self._save()

    async def _save(self) -> None:
        entries = {n: self._entry(d) for n, d in self._watcher.devices.items() if d.status}
        if entries == self._saved:
            return
        try:
            devices = {name: seen.SeenDevice(**entry) for name, entry in entries.items()}
            await asyncio.to_thread(seen.write, self._file, devices)
            self._saved, self._error = entries, None
        except AgentError as error:
            if self._error != str(error):
                log.warning("the list of devices is not being saved", cause=str(error))
            self._error = str(error)

    def _entry(self, device: Device) -> dict[str, Any]:
        entry = {"status": device.status, "retained_at": dict(device.retained_at)}
        if self._liveness.state(device) in ("online", "degraded", "checking"):
            return entry
        record = self._liveness.record(device.name)
        last = {"last_status": record.status, "last_telemetry": record.telemetry}
        return {**entry, **last, "heard_at": device.heard_at}
