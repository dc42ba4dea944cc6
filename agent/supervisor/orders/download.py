"""Getting a bundle onto the disk, from the broker or a web server."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from agent.models.discovery import sha256
from agent.models.download import DownloadError, InterruptedDownloadError, download
from agent.protocol.mqtt_client import MAX_FILTERS
from agent.protocol.topics import CHUNK_BYTES, chunk_topic
from agent.signing.orders import BundleRef
from agent.supervisor.broker.connection import BrokerConnection
from agent.system.tasks import Signal, backoff, first_of

TICK_SECONDS = 0.5
BATCH_SECONDS = 1  # Chunks may fill the link for so long, and acknowledgements wait behind them.


class BundleDownload:
    def __init__(
        self, bundle: BundleRef, file: Path, connection: BrokerConnection, named: bool = False
    ) -> None:
        self._named = named
        self._bundle, self._file, self._connection = bundle, file, connection
        self._done = self._resumed_at = file.stat().st_size
        self._hitch = "the server is too slow"

    async def run(self, stall_seconds: float, on_progress: Callable[[float], None]) -> None:
        """Raises DownloadError, unless the file is then the one that was signed."""
        get = self._from_web if self._bundle.url else self._from_broker
        await first_of(get(), self._watch(stall_seconds, on_progress))
        if await asyncio.to_thread(sha256, self._file) == self._bundle.sha256:
            return
        if not self._resumed_at:
            raise DownloadError("the download has the wrong SHA-256; upload or deploy it again")
        os.truncate(self._file, 0)  # what a power cut left may be anything
        await BundleDownload(self._bundle, self._file, self._connection, self._named).run(
            stall_seconds, on_progress
        )

    async def _watch(self, stall_seconds: float, on_progress: Callable[[float], None]) -> None:
        """Fail the download if no chunk comes for too long. Time with no link does not count."""
        mark, waited = self._done, 0.0
        while waited < stall_seconds:
            await asyncio.sleep(TICK_SECONDS)
            on_progress(self._done / self._bundle.size)
            if self._done - mark >= CHUNK_BYTES:
                mark, waited = self._done, 0
            elif self._connection.client:
                waited += TICK_SECONDS
        figures = f"{self._done:,} of {self._bundle.size:,} bytes"
        raise DownloadError(f"the download stalled at {figures}: {self._hitch}")

    async def _from_web(self) -> None:
        waits = backoff(1, 15)
        while True:
            try:
                url, size = str(self._bundle.url), self._bundle.size
                return await download(url, self._file, size, self._advance)
            except InterruptedDownloadError as error:
                self._hitch = str(error)
            await asyncio.sleep(next(waits))

    async def _from_broker(self) -> None:
        self._hitch = "the broker lacks the next chunk; deploy again, and check the ACL"
        starts = range(0, self._bundle.size, CHUNK_BYTES)
        number, count = min(self._done // CHUNK_BYTES, len(starts) - 1), 1
        with self._file.open("ab") as stream:
            self._advance(stream.truncate(number * CHUNK_BYTES))
            while batch := starts[number : number + count]:
                asked = time.monotonic()
                await self._append(batch, stream)
                is_quick = time.monotonic() - asked < BATCH_SECONDS
                number += count
                count = min(MAX_FILTERS, 2 * count) if is_quick else max(1, count // 2)

    async def _append(self, starts: range, stream: BinaryIO) -> None:
        """Each chunk is written as soon as it is next, so that a restart resumes after it."""
        prefix, bundle = self._connection.topics.prefix, self._bundle
        topics = [
            chunk_topic(prefix, bundle.sha256, at // CHUNK_BYTES, self._named) for at in starts
        ]
        chunks: dict[str, bytes] = {}
        arrival = Signal()

        def take(topic: str, payload: bytes, retained: bool) -> None:
            if payload:
                chunks.setdefault(topic, payload)
                arrival.fire()

        async with self._connection.listening(topics, take):
            for at, topic in zip(starts, topics, strict=True):
                await arrival.until(partial(chunks.get, topic))
                if len(chunk := chunks[topic]) != min(CHUNK_BYTES, bundle.size - at):
                    raise DownloadError(
                        f"the bundle on the broker is not of the size {bundle.size:,}"
                    )
                await asyncio.to_thread(stream.write, chunk)
                await asyncio.to_thread(stream.flush)  # Python 3.14 would buffer two chunks
                self._advance(at + len(chunk))

    def _advance(self, done: int) -> None:
        self._done = done
