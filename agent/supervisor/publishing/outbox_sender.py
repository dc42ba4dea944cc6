"""Delivering messages at least once, in order: to the disk first, then to the broker."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from agent.config.settings import Settings
from agent.protocol import messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.sender import Message, Priority
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing.outbox import (
    BATCH_BYTES,
    Outbox,
    OutboxError,
    QueuedMessage,
    Repair,
)
from agent.system import memory
from agent.system.tasks import Signal, first_of

MAX_UNSAVED_BYTES = 4_000_000  # in memory, while the disk takes nothing
MAX_BURST_BYTES = 64_000_000  # in memory, on their way to a disk that works
RETRY_SECONDS = 2
REMOVE_SECONDS = 0.5  # between the writes that remove what was delivered
LOOK_SECONDS = 5  # between looks at a file that is not in use

T = TypeVar("T")

_without_picture = partial(messages.shorten, fields=["snapshot"])


class OutboxSender:
    def __init__(self, settings: Settings, connection: BrokerConnection, status: Status) -> None:
        self._savers: dict[str, Callable[[], bytes]] = {}
        self._take_over: dict[str, Callable[[bytes], None]] = {}  # until the old states are read
        self._connection, self._status = connection, status
        self._outbox = Outbox(
            settings.state_dir / "outbox.db", int(settings.outbox.max_mb * memory.MB)
        )
        self._disk = ThreadPoolExecutor(1, "outbox")
        self._keys = itertools.count()
        self._unsaved: dict[int, QueuedMessage] = {}  # by key, oldest first
        self._unsaved_bytes = 0
        self._sent_unsaved: set[int] = set()  # their keys
        self._queued: Counter[str] = Counter()  # bytes that the connection has, by topic
        self._finished: list[int] = []  # numbers of rows, which are yet to be removed
        self._dropped = 0  # which the file is yet to count
        self._is_saved = self._disk_works = True
        self._changed, self._hungry = Signal(), asyncio.Event()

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
        self._is_saved = False
        self._changed.fire()

    async def open(self) -> None:
        with contextlib.suppress(OutboxError):
            await self._hand_over_states()

    def post(self, queued: QueuedMessage) -> None:
        self._unsaved[next(self._keys)] = queued
        self._unsaved_bytes += len(queued.payload)
        while self._unsaved_bytes > (MAX_BURST_BYTES if self._disk_works else MAX_UNSAVED_BYTES):
            self._forget(next(iter(self._unsaved)))
            self._dropped += 1
            message = "the disk takes no events and memory is full, so the oldest are dropped"
            self._status.report_for_a_while("unsaved", "outbox_full", message)
        self.save_states()
        if not self._disk_works:
            self._hungry.set()

    def readings(self) -> dict[str, int]:
        events, size, dropped = self._outbox.backlog
        events = max(0, events - len(self._finished))
        return {
            "events": events + len(self._unsaved),
            "bytes": (size if events else 0) + self._unsaved_bytes,
            "dropped": dropped + self._dropped,
        }

    async def run(self) -> None:
        try:
            await first_of(self._save(), self._deliver(), self._remove(), self._report_refusals())
        finally:
            if self._finished or self._dropped:
                self._disk.submit(self._outbox.remove, list(self._finished), self._dropped)
            if not self._take_over:
                self._disk.submit(self._outbox.add, list(self._unsaved.values()), self._states())
            await asyncio.wrap_future(self._disk.submit(self._outbox.close))
            self._disk.shutdown(wait=False)

    async def _save(self) -> None:
        while await self._changed.until(lambda: not (self._is_saved and self._disk_works)):
            try:
                await self._hand_over_states()
                dropped = await self._add(dict(self._unsaved))
            except OutboxError:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._disk_works = True
            self._status.clear("outbox")
            self._hungry.set()
            if dropped:
                message = "the outbox is full, so the oldest events are dropped; see outbox.max_mb"
                self._status.report("backlog", "outbox_full", message)

    async def _add(self, batch: dict[int, QueuedMessage]) -> int:
        def forget_if_saved(write: asyncio.Future[int]) -> None:
            for key in () if write.exception() else batch:
                self._forget(key)

        self._is_saved = True
        write = asyncio.create_task(
            self._on_disk(self._outbox.add, list(batch.values()), self._states())
        )
        write.add_done_callback(forget_if_saved)
        try:
            return await asyncio.shield(write)
        except asyncio.CancelledError:  # the write goes on, and must not be made a second time
            await asyncio.wait([write])
            raise

    async def _hand_over_states(self) -> None:
        if self._take_over:
            saved = await self._on_disk(self._outbox.states)
            for name in list(self._take_over):
                self._take_over.pop(name)(saved.get(name, b""))

    def _states(self) -> dict[str, bytes]:
        return {name: saved() for name, saved in self._savers.items()}

    async def _deliver(self) -> None:
        """Keep the connection supplied with a little of each topic."""
        while await self._connection.changed.until(lambda: self._connection.client):
            self._hungry.clear()
            readable = True
            try:
                for topic in filter(self._has_room, self._outbox.unread):
                    for number, queued in (await self._on_disk(self._outbox.take, topic)).items():
                        self._send(queued, partial(self._finished_with, number))
            except OutboxError:
                readable = False
            if not self._disk_works:  # what the disk will not take is better sent than lost
                self._send_unsaved(skip=self._outbox.unread if readable else frozenset())
            if not readable:
                await asyncio.sleep(RETRY_SECONDS / 10)
            elif not any(map(self._has_room, self._outbox.unread)):
                await self._hungry.wait()

    def _send_unsaved(self, skip: frozenset[str]) -> None:
        for key, queued in self._unsaved.items():
            is_due = key not in self._sent_unsaved and queued.topic not in skip
            if is_due and self._has_room(queued.topic):
                self._sent_unsaved.add(key)
                self._send(queued, partial(self._forget, key))

    def _has_room(self, topic: str) -> bool:
        return self._queued[topic] < BATCH_BYTES

    def _send(self, queued: QueuedMessage, finish: Callable[[], None]) -> None:
        topic = self._connection.topics(queued.topic)

        def done(failure: str | None) -> None:
            was_full = not self._has_room(queued.topic)
            self._queued[queued.topic] -= len(queued.payload)
            if was_full and self._has_room(queued.topic):
                self._hungry.set()
            if failure:
                self._set_aside(queued, failure)
            finish()

        self._queued[queued.topic] += len(queued.payload)
        message = Message(topic, queued.payload, shorten=_without_picture, done=done)
        self._connection.sender.add(message, Priority.EVENT)

    def _set_aside(self, queued: QueuedMessage, failure: str) -> None:
        self._dropped += 1
        with contextlib.suppress(RuntimeError):  # we have stopped, so its row stays for next time
            self._disk.submit(self._outbox.set_aside, queued)
        where = self._outbox.refused_file.name
        message = f"a message on {queued.topic} was set aside in {where}: {failure}"
        self._status.report_for_a_while("set aside", "event_undeliverable", message)

    def _finished_with(self, number: int) -> None:
        self._finished.append(number)
        self._changed.fire()

    def _forget(self, key: int) -> None:
        self._sent_unsaved.discard(key)
        if queued := self._unsaved.pop(key, None):
            self._unsaved_bytes -= len(queued.payload)

    async def _remove(self) -> None:
        """With nothing to remove it writes nothing, but still notices a file that has gone."""
        while True:
            await self._changed.until(lambda: self._finished, LOOK_SECONDS)
            numbers, dropped, self._dropped = list(self._finished), self._dropped, 0
            try:
                await self._on_disk(self._outbox.remove, numbers, dropped)
                del self._finished[: len(numbers)]
            except OutboxError:
                self._dropped += dropped
                await asyncio.sleep(RETRY_SECONDS)
            if self.readings()["bytes"] <= self._outbox.max_bytes / 2:  # a refused topic's stay
                self._status.clear("backlog")
            await asyncio.sleep(REMOVE_SECONDS)

    async def _report_refusals(self) -> None:
        while True:
            if topics := self._connection.sender.refusals(Priority.EVENT):
                message = f"the broker refuses {topics}; check its ACL"
                self._status.report("events", "events_refused", message)
            else:
                self._status.clear("events")
            await self._connection.changed.wait()

    async def _on_disk(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)
        except OutboxError as error:
            self._status.report("outbox", "state_unwritable", str(error))
            self._disk_works = False
            self._changed.fire()
            self._hungry.set()
            raise
        while self._outbox.repairs:
            self._report_repair(self._outbox.repairs.popleft())
        return result

    def _report_repair(self, repair: Repair) -> None:
        saved, lost, is_exact, states = repair.salvage
        missing = ", ".join(name for name in self._take_over if name not in states)
        message = (
            f"{self._outbox.file} was unreadable ({repair.cause}), and was rebuilt. "
            f"Waiting events saved: {saved}; lost: {lost}{'' if is_exact else ' or more'}. "
            + (f"Lost, and starting from zero: {missing}. " if missing else "")
            + f"What was left of the file is now {self._outbox.damaged_file.name}"
        )
        self._status.report_for_a_while("damaged outbox", "outbox_damaged", message)
        self.save_states()
        self._hungry.set()
