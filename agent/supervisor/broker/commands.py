"""Answering requests on `cmd/<name>`. Anyone may send them, so they are harmless and limited."""

import asyncio
import bisect
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_core import from_json

from agent.config.fields import unknown
from agent.errors import AgentError
from agent.protocol import messages
from agent.supervisor.broker.connection import BrokerConnection, Fields

PER_SECOND, BURST = messages.COMMANDS_PER_SECOND, 20
PAGE_BYTES = 60_000
# A page is kept small enough for the broker, and not to hold up the events behind it.
_page_bytes = ContextVar("page_bytes", default=PAGE_BYTES)

# A handler returns its reply's fields. The text of a ValueError or AgentError becomes `error`.
Handler = Callable[[Fields], Awaitable[Fields]]


class Commands:
    """Requests are answered one at a time, so a handler must not wait for long."""

    def __init__(self, connection: BrokerConnection) -> None:
        self._connection = connection
        self._handlers: dict[str, Handler] = {}
        self._declined: dict[str, str] = {}  # why each of these is off
        self._requests: asyncio.Queue[tuple[str, str, Fields]] = asyncio.Queue(BURST)
        self._allowance, self._counted = float(BURST), time.monotonic()
        connection.listen(connection.topics("cmd", "+"), self._receive)

    def register(self, name: str, handler: Handler) -> None:
        self._handlers[name] = handler

    def decline(self, name: str, reason: str) -> None:
        """Answer that this command's feature is off, or the device would seem too old for it."""
        self._handlers.pop(name, None)
        self._declined[name] = reason

    async def run(self) -> None:
        while True:
            name, request_id, request = await self._requests.get()
            if name == "ping":
                self._connection.republish_states()
            _page_bytes.set(min(PAGE_BYTES, self._connection.sender.page_bytes()))
            answer = await self._answer(name, request)
            if type(tag := request.get("tag")) is int:
                answer["tag"] = tag
            self._connection.reply(request_id, answer, partial(_cut, answer))

    async def _answer(self, name: str, request: Fields) -> dict[str, Any]:
        if handler := self._handlers.get(name):
            try:
                return {"ok": True, **await handler(request)}
            except (ValueError, AgentError) as error:
                code, reason = "failed", str(error)[:2000]
        elif name in self._declined:
            code, reason = "off", self._declined[name]
        else:
            code, reason = "unknown_command", unknown("command", name[:64], self._handlers)
        return {"ok": False, "code": code, "error": reason}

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


class _Items(list[Any]):
    """A page's items, and the places at which it could end."""

    def __init__(self) -> None:
        self.cursors: list[int | str] = []
        self.sizes: list[int] = []  # of all items so far


def page(entries: Iterable[tuple[int | str, Any]]) -> dict[str, Any]:
    """Return as many `items` as fit in a reply, given pairs of a cursor and an item.

    If some are left, `next` is the last one's cursor, which the asker sends back as `after`. So the
    device remembers nothing between pages, and sends no faster than they are read.
    """
    items, size = _Items(), 0
    for cursor, item in entries:
        size += len(messages.encode({"": item}))
        if items and size > _page_bytes.get():
            return {"items": items, "next": items.cursors[-1]}
        if size > messages.MAX_BODY_BYTES:
            raise ValueError("an item is too large for a message")
        items.append(item)
        items.cursors.append(cursor)
        items.sizes.append(size)
    return {"items": items}


def _cut(answer: Fields, limit: int) -> Fields:
    """Shorten a page to half the limit, since the broker's true limit may be well below that."""
    if not isinstance(items := answer.get("items"), _Items) or len(items) < 2:
        return answer
    count = min(max(1, bisect.bisect(items.sizes, limit // 2)), len(items) - 1)
    return {**answer, "items": items[:count], "next": items.cursors[count - 1]}
