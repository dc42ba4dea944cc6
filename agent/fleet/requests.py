"""The one way to ask devices questions on `cmd/`, and to gather answers that come in pages."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import from_json

from agent.errors import AgentError
from agent.protocol import messages, mqtt

if TYPE_CHECKING:
    from agent.fleet.watcher import FleetWatcher

RATE = 1000  # requests a second
LISTED_RATE = 80  # the brokers that need a list of devices also allow a client 100 messages
ATTEMPT_SECONDS = (2, 3, 5)  # a request or its reply may be dropped, so it is sent again
AT_ONCE = 250  # devices; Mosquitto drops what a client has not read past 1,000 messages
MAX_PAGES = 2_000

T = TypeVar("T")
Reply = dict[str, Any]  # as the device sent it: check the types of what you take from it


class RequestError(AgentError):
    """A device gave no answer that can be used. The text says why, but not which device."""


class SilentError(RequestError):
    """The device is offline, or did not answer in time."""


class Requests:
    """Sends commands to devices through a watcher, and matches the replies to them."""

    def __init__(self, watcher: "FleetWatcher") -> None:
        self.id = f"fleet-{secrets.token_hex(6)}"
        self.replies = f"reply/{self.id}"
        self._watcher = watcher
        self._tags = itertools.count(1)
        self._waiting: dict[str, dict[int, asyncio.Future[Reply]]] = {}  # by device and tag
        self._next_turn = 0.0
        watcher.listeners.append(self._hear)

    def message(self, name: str, command: str, **fields: object) -> tuple[str, bytes]:
        """A request's topic and payload. The tag 0 is that of a reply which nobody waits for."""
        payload = messages.encode({"id": self.id, "tag": 0, **fields})
        return self._watcher.topics(name)("cmd", command), payload

    async def send(self, name: str, command: str, **fields: object) -> None:
        """Send a command once, at a rate that the broker allows, without awaiting a reply."""
        now = time.monotonic()
        turn = max(now, self._next_turn)
        self._next_turn = turn + 1 / (LISTED_RATE if self._watcher.listed else RATE)
        await asyncio.sleep(turn - now)
        with contextlib.suppress(mqtt.BrokerError):
            await self._watcher.publish(*self.message(name, command, **fields), qos=0)

    async def ask(
        self, name: str, command: str, *, waits: Sequence[float] = (), **fields: object
    ) -> Reply:
        """One reply, which is `ok`. `waits` has each attempt's seconds. Raises RequestError."""
        device = self._watcher.devices.get(name)
        if not device or not self._watcher.expects(name):
            raise SilentError("it is offline" if device and device.known else "it is not known")
        reply = await self._exchange(name, command, fields, waits or ATTEMPT_SECONDS)
        if reply.get("ok") is True:
            return reply
        if reply.get("code") == "unknown_command":
            version = device.status["version"] if device.status else "unknown"
            raise RequestError(f"its edge-agent ({version}) is too old for this; upgrade it")
        raise RequestError(str(reply.get("error")))

    async def pages(self, name: str, command: str, **fields: Any) -> AsyncIterator[Reply]:
        """Yield each page of an answer. Every page has a list of `items`."""
        for _ in range(MAX_PAGES):
            asked = time.monotonic()
            if "now" in fields:  # A device whose clock is not set dates each page by it.
                fields["now"] = time.time()
            reply = await self.ask(name, command, **fields)
            if not isinstance(reply.get("items"), list):
                raise RequestError("its answer has no `items`")
            yield reply
            if reply.get("next") is None:
                return
            fields["after"] = reply["next"]
            await asyncio.sleep(asked + 1 / messages.COMMANDS_PER_SECOND - time.monotonic())
        raise RequestError(f"its answer has over {MAX_PAGES:,} pages")

    async def _exchange(
        self, name: str, command: str, fields: dict[str, object], waits: Sequence[float]
    ) -> Reply:
        tag, waiting = next(self._tags), self._waiting.setdefault(name, {})
        answer = waiting[tag] = asyncio.Future[Reply]()
        try:
            for seconds in waits:
                await self.send(name, command, tag=tag, **fields)
                await asyncio.wait([answer], timeout=seconds)
                if answer.done():
                    return answer.result()
        finally:
            del waiting[tag]
        raise SilentError(self._watcher.error or f"it did not answer in {sum(waits)} s")

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        if kind != self.replies or not (waiting := self._waiting.get(name)):
            return
        try:
            reply = from_json(payload, allow_inf_nan=False)
        except ValueError:
            return
        if not isinstance(reply, dict):
            return
        tag = reply.get("tag")
        if type(tag) is int and tag in waiting and not waiting[tag].done():
            waiting[tag].set_result(reply)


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
