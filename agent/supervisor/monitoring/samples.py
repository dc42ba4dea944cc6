"""The command `sample`: describing the present frame, and handing it over in pages if asked."""

import asyncio
import base64
import itertools
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from agent.config.sources import Source
from agent.protocol import ipc, messages
from agent.supervisor.broker.commands import page
from agent.supervisor.broker.connection import Fields
from agent.supervisor.worker.watchdog import WorkerWatchdog

MAX_HELD = 4  # One picture is held for each of this many askers.
HOLD_SECONDS = 60  # from the last request for one
TAKING_SECONDS = 5
PIECE_BYTES = 1_500


class _Held(NamedTuple):
    picture: str
    source: str
    sample: ipc.Sample
    expiry: asyncio.TimerHandle


class Samples:
    def __init__(self, watchdog: WorkerWatchdog) -> None:
        self._watchdog = watchdog
        self._held: dict[str, _Held] = {}  # by the request's id, the oldest first

    async def answer(self, request: Fields, name: str, source: Source) -> Fields:
        asker = str(request["id"])
        if "picture" in request:
            return self._page(asker, request, name, source)
        sample = await self._watchdog.ask(ipc.TakeSample(name), ipc.Sample, TAKING_SECONDS)
        if sample is None or not sample.jpeg:
            return {"source": name}
        self._hold(asker, picture := secrets.token_hex(4), name, sample)
        described: messages.Sample = {
            "picture": picture,
            "whole_size": sample.whole_size,
            "thumbnail": base64.b64encode(sample.thumbnail).decode(),
            "objects": len(sample.labels),
            "uncertainty": sample.uncertainty,
        }
        return {"source": name, "sample": described}

    def _page(self, asker: str, request: Fields, name: str, source: Source) -> Fields:
        after = request.get("after", -1)
        if type(after) is not int or not -1 <= after < 10**6:
            raise ValueError("`after` must be the `next` of a page")
        held = self._held.get(asker)
        is_there = held and (held.picture, held.source) == (request["picture"], name)
        if not (held and is_there) or (held.sample.whole_size and not source.snapshots_full):
            raise ValueError("that picture is no longer held")
        self._hold(asker, held.picture, name, held.sample)
        rest = itertools.islice(enumerate(_items(held.sample)), after + 1, None)
        return page((number, _as_json(item)) for number, item in rest)

    def _hold(self, asker: str, picture: str, source: str, sample: ipc.Sample) -> None:
        self._drop(asker)
        if len(self._held) == MAX_HELD:
            self._drop(next(iter(self._held)))
        expiry = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._drop, asker)
        self._held[asker] = _Held(picture, source, sample, expiry)

    def _drop(self, asker: str) -> None:
        if held := self._held.pop(asker, None):
            held.expiry.cancel()


def _items(sample: ipc.Sample) -> Iterator[messages.SampleItem | memoryview]:
    if sample.top_class is not None:
        yield {"top_class": sample.top_class}
    if sample.keypoints:
        yield {"keypoints": sample.keypoints}
    yield from (messages.SampleItem(name=name) for name in sample.names)
    yield from (messages.SampleItem(label=label) for label in sample.labels)
    jpeg = memoryview(sample.jpeg)
    yield from (jpeg[start : start + PIECE_BYTES] for start in range(0, len(jpeg), PIECE_BYTES))


def _as_json(item: messages.SampleItem | memoryview) -> Any:
    return {"jpeg": base64.b64encode(item).decode()} if isinstance(item, memoryview) else item
