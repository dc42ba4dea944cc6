"""Asking devices questions on `cmd/`, and gathering answers that come in pages."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from pydantic_core import from_json

from agent.errors import AgentError
from agent.fleet.pings import LISTED_RATE, RATE
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages

ATTEMPT_SECONDS = (2, 3, 5)  # a request or its reply may be dropped, so it is sent again
AT_ONCE = 250  # devices; Mosquitto drops what a client has not read past 1,000 messages
MAX_PAGES = 2_000

T = TypeVar("T")
Reply = dict[str, Any]  # as the device sent it: check the types of what you take from it


class RequestError(AgentError):
    """A device gave no answer that can be used. The text says why, but not which device."""


class TooOldError(RequestError):
    """The device's release does not have the command."""


class SilentError(RequestError):
    """The device is offline, or did not answer in time."""


class Requests:
    def __init__(self, watcher: FleetWatcher) -> None:
        self._watcher = watcher
        self._tags = itertools.count(1)
        self._waiting: dict[str, dict[int, asyncio.Future[Reply]]] = {}  # by device and tag
        self._next_turn = 0.0
        watcher.listeners.append(self._hear)

    async def ask(self, name: str, command: str, **fields: object) -> Reply:
        """One reply, which is `ok`. Raises RequestError."""
        device = self._watcher.devices.get(name)
        if not device or not self._watcher.expects(name):
            raise SilentError("it is offline" if device and device.known else "it is not known")
        reply = await self._exchange(name, command, fields)
        if reply.get("ok") is True:
            return reply
        if _is_unknown_command(reply):
            version = device.status["version"] if device.status else "unknown"
            raise TooOldError(f"its edge-agent ({version}) is too old for this; upgrade it")
        raise RequestError(str(reply.get("error")))

    async def pages(self, name: str, command: str, **fields: object) -> AsyncIterator[Reply]:
        """Each reply in turn, until one has no `next`. Every one has a list of `items`."""
        for _ in range(MAX_PAGES):
            asked = time.monotonic()
            reply = await self.ask(name, command, **fields)
            if not isinstance(reply.get("items"), list):
                raise RequestError("its answer has no `items`")
            yield reply
            if reply.get("next") is None:
                return
            fields["after"] = reply["next"]
            await asyncio.sleep(asked + 1 / messages.COMMANDS_PER_SECOND - time.monotonic())
        raise RequestError(f"its answer has over {MAX_PAGES:,} pages")

    async def items(self, name: str, command: str, **fields: object) -> list[Any]:
        """The items of all pages."""
        pages = self.pages(name, command, **fields)
        return [item async for reply in pages for item in reply["items"]]

    async def _exchange(self, name: str, command: str, fields: dict[str, object]) -> Reply:
        tag, waiting = next(self._tags), self._waiting.setdefault(name, {})
        answer = waiting[tag] = asyncio.Future[Reply]()
        try:
            for seconds in ATTEMPT_SECONDS:
                await self._await_turn()
                await self._watcher.ask(name, command, tag=tag, **fields)
                await asyncio.wait([answer], timeout=seconds)
                if answer.done():
                    return answer.result()
        finally:
            del waiting[tag]
        raise SilentError(self._watcher.error or f"it did not answer in {sum(ATTEMPT_SECONDS)} s")

    async def _await_turn(self) -> None:
        now = time.monotonic()
        turn = max(now, self._next_turn)
        self._next_turn = turn + 1 / (LISTED_RATE if self._watcher.listed else RATE)
        await asyncio.sleep(turn - now)

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        if kind != self._watcher.replies or not self._waiting.get(name):
            return
        try:
            reply = from_json(payload, allow_inf_nan=False)
        except ValueError:
            return
        if not isinstance(reply, dict):
            return
        from_before_tags = "tag" not in reply and _is_unknown_command(reply)
        for tag, answer in self._waiting[name].items():
            if (from_before_tags or reply.get("tag") == tag) and not answer.done():
                answer.set_result(reply)


async def from_each(
    names: Iterable[str], fetch: Callable[[str], Awaitable[T]], at_once: int = AT_ONCE
) -> dict[str, T | RequestError]:
    """What `fetch` gets from each device, or why it could not, in the order of `names`."""
    room = asyncio.Semaphore(at_once)

    async def attempt(name: str) -> tuple[str, T | RequestError]:
        async with room:
            try:
                return name, await fetch(name)
            except RequestError as error:
                return name, error

    return dict(await asyncio.gather(*map(attempt, names)))


def _is_unknown_command(reply: Reply) -> bool:
    return str(reply.get("error")).startswith("unknown command")
