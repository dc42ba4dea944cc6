"""Reading a device's recent log, and following it."""

import asyncio
import time
from collections.abc import AsyncGenerator
from datetime import datetime
from typing import Any

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.requests import RequestError, Requests, SilentError
from agent.fleet.watcher import follow
from agent.system.logs import log

POLL_SECONDS = 1

Line = dict[str, Any]  # as the device sent it: any field may be missing, or of any type


async def read(
    mqtt: Mqtt, name: str, since: datetime | None = None, keep_following: bool = False
) -> AsyncGenerator[Line, None]:
    async with follow(mqtt, [name]) as watcher:
        reader, silence = LogReader(watcher.requests, name, since), None
        while True:
            try:
                for line in await reader.new_lines():
                    yield line
                silence = None
            except RequestError as error:
                may_return = isinstance(error, SilentError) and watcher.devices[name].known
                if not (keep_following and may_return):
                    raise AgentError(f"{name}: {error}") from None
                if silence is None:
                    log.warning(f"waiting for {name}", cause=(silence := str(error)))
            if not keep_following:
                return
            await asyncio.sleep(POLL_SECONDS)


class LogReader:
    def __init__(self, requests: Requests, name: str, since: datetime | None = None) -> None:
        self._requests, self._name, self._since = requests, name, since
        self._cursor: str | None = None
        self._last: tuple[Any, Any] = None, None  # the run and the number of the last line

    async def new_lines(self) -> list[Line]:
        """Return the lines that were logged since the last call. Raises RequestError."""
        query: dict[str, object] = {}
        if self._cursor:
            query = {"after": self._cursor}
        elif self._since:
            query = {"since": self._since.timestamp(), "now": time.time()}
        pages = [page async for page in self._requests.pages(self._name, "logs", **query)]
        if isinstance(cursor := pages[-1].get("cursor"), str):
            self._cursor = cursor
        lines = [item for page in pages for item in page["items"] if isinstance(item, dict)]
        return [each for line in lines for each in self._with_gap(line)]

    def _with_gap(self, line: Line) -> list[Line]:
        (run, last), number = self._last, line.get("line")
        self._last = line.get("run"), number
        if run == line.get("run") and type(last) is type(number) is int and number > last + 1:
            event = f"{number - last - 1:,} lines left the device's memory before they were read"
            return [{"timestamp": line.get("timestamp"), "level": "warning", "event": event}, line]
        return [line]
