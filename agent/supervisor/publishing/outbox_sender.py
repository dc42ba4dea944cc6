"""Delivering messages at least once, in order: to the disk first, then to the broker."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import aiomqtt

from agent import mqtt
from agent.config.settings import Settings
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing.outbox import (
    DamagedOutboxError,
    Outbox,
    OutboxError,
    QueuedMessage,
)
from agent.system import memory
from agent.tasks import Signal, backoff, first_of

IN_FLIGHT = 20  # Mosquitto's default limit
MAX_UNSAVED_BYTES = 4_000_000  # in memory, while the disk takes nothing
RETRY_SECONDS = 2
# A slow link still holds what was sent, so sending it again would only clog it.
PATIENCE_SECONDS = 900

T = TypeVar("T")


class OutboxSender:
    def __init__(self, settings: Settings, connection: BrokerConnection, status: Status) -> None:
        self._savers: dict[str, Callable[[], bytes]] = {}
        self._take_over: dict[str, Callable[[bytes], None]] = {}  # until the old states are read
        self._connection, self._status = connection, status
        self._rate = settings.outbox.rate
        self._outbox = Outbox(
            settings.state_dir / "outbox.db", int(settings.outbox.max_mb * memory.MB)
        )
        self._disk = ThreadPoolExecutor(1, "outbox")
        self._unsaved: deque[QueuedMessage] = deque()
        self._unsaved_bytes = self._lost = 0
        self._ledger_is_saved = self._disk_works = True
        self._changed = Signal()

    def keep(
        self, name: str, saved: Callable[[], bytes], take_over: Callable[[bytes], None]
    ) -> None:
        """Save a state in the same transaction as the messages, and at the end. Call before `open`.

        `take_over` is called once with what the last run saved, which is empty if there is none.
        That is during `open`, or later if the disk fails, and nothing is saved until then.
        """
        self._savers[name], self._take_over[name] = saved, take_over

    def save_states(self) -> None:
        """Save soon, although no message was posted."""
        self._ledger_is_saved = False
        self._changed.fire()

    async def open(self) -> None:
        with contextlib.suppress(OutboxError):
            await self._hand_over_ledger()

    def post(self, queued: QueuedMessage) -> None:
        self._unsaved.append(queued)
        self._unsaved_bytes += len(queued.payload)
        self._ledger_is_saved = False
        while self._unsaved_bytes > MAX_UNSAVED_BYTES:
            self._forget([self._unsaved[0]])
            self._lost += 1
        self._changed.fire()

    def readings(self) -> dict[str, int]:
        events, size, dropped = self._outbox.backlog
        return {
            "events": events + len(self._unsaved),
            "bytes": size + self._unsaved_bytes,
            "dropped": dropped + self._lost,
        }

    async def run(self) -> None:
        try:
            await first_of(self._save(), self._deliver())
        finally:
            if not self._take_over:
                self._disk.submit(self._outbox.add, list(self._unsaved), self._states())
            await asyncio.wrap_future(self._disk.submit(self._outbox.close))
            self._disk.shutdown(wait=False)

    async def _save(self) -> None:
        while await self._changed.until(lambda: not (self._ledger_is_saved and self._disk_works)):
            dropped = self.readings()["dropped"]
            try:
                await self._hand_over_ledger()
                batch, self._ledger_is_saved = list(self._unsaved), True
                await self._on_disk(self._outbox.add, batch, self._states())
            except OutboxError:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            finally:
                self._changed.fire()
            self._forget(batch)
            self._disk_works = True
            self._status.clear("outbox")
            if self.readings()["dropped"] > dropped:
                message = "the outbox is full, so the oldest events are dropped; see outbox.max_mb"
                self._status.report("backlog", "outbox_full", message)

    async def _hand_over_ledger(self) -> None:
        if self._take_over:
            saved = await self._on_disk(self._outbox.states)
            for name in list(self._take_over):
                self._take_over.pop(name)(saved.get(name, b""))

    def _states(self) -> dict[str, bytes]:
        return {name: saved() for name, saved in self._savers.items()}

    async def _deliver(self) -> None:
        waits, count = backoff(2, 10), int(min(IN_FLIGHT, max(1, self._rate / 10)))
        refused = False
        while await self._connection.changed.until(lambda: self._connection.client):
            stored = await self._try(self._outbox.oldest, 1 if refused else count) or {}
            # Events that the disk will not take are better sent than lost.
            unsaved = [self._unsaved[0]] if self._unsaved and not self._disk_works else []
            batch = list(stored.values()) or unsaved
            if not batch:
                self._status.clear("backlog")
                await self._changed.until(
                    self._has_work, None if self._disk_works else RETRY_SECONDS
                )
                continue
            accepted, refused = await self._publish(batch)
            if stored and accepted:
                await self._try(self._outbox.remove_up_to, list(stored)[accepted - 1])
            elif accepted:
                self._forget(batch)
            failed = accepted < len(batch)
            await asyncio.sleep(next(waits) if failed else accepted / self._rate)

    def _has_work(self) -> bool:
        return bool(self._outbox.backlog.events if self._disk_works else self._unsaved)

    async def _publish(self, batch: Sequence[QueuedMessage]) -> tuple[int, bool]:
        """How many the broker accepted, counted from the first, and whether it refused the next."""
        if (client := self._connection.client) is None:
            return 0, False
        topics = [self._connection.topics(queued.topic) for queued in batch]
        sends = [
            client.publish(t, queued.payload, qos=1, timeout=PATIENCE_SECONDS)
            for t, queued in zip(topics, batch, strict=True)
        ]
        for index, error in enumerate(await asyncio.gather(*sends, return_exceptions=True)):
            if isinstance(error, mqtt.RefusedError):
                message = f"the broker refuses {topics[index]} ({error}); check its ACL"
                self._status.report("events", "events_refused", message)
            if isinstance(error, aiomqtt.MqttError):
                return index, isinstance(error, mqtt.RefusedError)
            if error:
                raise error
        self._status.clear("events")
        return len(batch), False

    def _forget(self, batch: Sequence[QueuedMessage]) -> None:
        for queued in batch:
            if self._unsaved and self._unsaved[0] is queued:
                self._unsaved_bytes -= len(self._unsaved.popleft().payload)

    async def _try(self, work: Callable[..., T], *arguments: Any) -> T | None:
        with contextlib.suppress(OutboxError):
            return await self._on_disk(work, *arguments)
        return None

    async def _on_disk(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)
        except OutboxError as error:
            if isinstance(error, DamagedOutboxError):
                self._status.report_for_a_while("damaged outbox", "outbox_damaged", str(error))
            else:
                self._status.report("outbox", "state_unwritable", str(error))
            self._disk_works = False
            self._changed.fire()
            raise
