"""Delivering messages at least once, in order: to the disk first, then to the broker."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from agent.config.settings import Settings
from agent.protocol import messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.sender import Message, Priority
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing import outbox_format as tables
from agent.supervisor.publishing.outbox import (
    BATCH_BYTES,
    Outbox,
    OutboxError,
    QueuedMessage,
    Repair,
)
from agent.supervisor.publishing.unsaved import Unsaved
from agent.system import memory
from agent.system.logs import log
from agent.system.tasks import Signal, first_of

MAX_UNSAVED_BYTES = 4_000_000  # in memory, while the disk takes nothing
MAX_BURST_BYTES = 64_000_000  # in memory, on their way to a disk that works
RETRY_SECONDS = 2
GATHER_SECONDS = 0.5  # at least, between two writes
IDLE_SECONDS = 5  # after which delivered messages are removed, although there is nothing to save
MAX_DELIVERED = 250  # messages, after which they are removed sooner
DROPPING = "so it drops pictures, then the oldest events, and summaries last"

T = TypeVar("T")

_without_picture = partial(messages.shorten, fields=["snapshot"])


class SavedState(NamedTuple):
    whole: bytes  # It is empty if nothing was saved.
    parts: dict[str, bytes]  # by source, and newer than the whole


class OutboxSender:
    def __init__(
        self,
        settings: Settings,
        connection: BrokerConnection,
        status: Status,
        unsaved: Unsaved | None = None,
    ) -> None:
        self.unsaved = unsaved or Unsaved()
        self._savers: dict[str, Callable[[str | None], bytes]] = {}
        # Each is removed once it has been given its saved state.
        self._take_over: dict[str, Callable[[SavedState], None]] = {}
        self._connection, self._status = connection, status
        self._outbox = Outbox(
            settings.state_dir / "outbox.db", int(settings.outbox.max_mb * memory.MB)
        )
        self._disk = ThreadPoolExecutor(1, "outbox")
        self._stored: dict[str, bytes] = {}  # the states as the file has them
        self._sent_unsaved: set[int] = set()  # the keys of messages that were sent from memory
        self._queued: Counter[str] = Counter()  # bytes that the connection has, by topic
        self._finished: list[int] = []  # numbers of rows, which are yet to be removed
        self._saved_key = 0  # Messages up to this one are saved.
        self._whole_is_due = self._disk_works = True
        self._changed, self._can_send = Signal(), asyncio.Event()

    def keep(
        self,
        name: str,
        saved: Callable[[str | None], bytes],
        take_over: Callable[[SavedState], None],
    ) -> None:
        """Save a state in the same transaction as the messages that it counts.

        `saved(source)` gives the part that a source's messages change, which is all that is written
        with them. `saved(None)` gives the whole, for `save_states` and at the end.

        `take_over` is called once with what the last run saved. That is during `open`, or later if
        the file cannot be read, and nothing is saved until then.
        """
        self._savers[name], self._take_over[name] = saved, take_over

    def save_states(self) -> None:
        """Ask for all the states to be saved whole at the next write."""
        self._whole_is_due = True
        self._changed.fire()

    def stored(self, name: str) -> SavedState:
        """Return a state as the file has it, which is what a new process would start with."""
        return _state(self._stored, name)

    async def open(self) -> None:
        with contextlib.suppress(OutboxError):
            await self._hand_over_states()

    def post(self, queued: QueuedMessage, hold: bool = False) -> None:
        """Queue a message. While the disk fails it is sent from memory, unless `hold` is set."""
        self.unsaved.add(queued, hold)
        limit = MAX_BURST_BYTES if self._disk_works else MAX_UNSAVED_BYTES
        if self.unsaved.bytes > limit:
            self.unsaved.shrink_to(0.95 * limit)
            message = f"the disk takes no events and memory is full, {DROPPING}"
            self._status.report_for_a_while("unsaved", "outbox_full", message)
        self._changed.fire()
        if not self._disk_works:
            self._can_send.set()

    async def wait_until_saved(self) -> None:
        """Wait for all that was posted so far, unless the disk fails or stalls."""
        key = self.unsaved.last_key
        await self._changed.until(
            lambda: self._saved_key >= key or not self._disk_works, IDLE_SECONDS
        )

    def readings(self) -> dict[str, int]:
        events, size, dropped = self._outbox.backlog
        events = max(0, events - len(self._finished))
        return {
            "events": events + len(self.unsaved.messages),
            "bytes": (size if events else 0) + self.unsaved.bytes,
            "dropped": dropped + self.unsaved.dropped,
        }

    async def run(self) -> None:
        try:
            await first_of(self._save(), self._deliver(), self._report_refusals())
        finally:
            await self._save_at_the_end()
            await asyncio.wrap_future(self._disk.submit(self._outbox.close))
            self._disk.shutdown(wait=False)

    async def _save(self) -> None:
        """Keep writing what changes. When idle, it still notices a file that has gone."""
        while True:
            was_due = await self._changed.until(self._write_is_due, IDLE_SECONDS)
            try:
                await self._hand_over_states()
                await _uninterrupted(self._write())
            except OutboxError:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await asyncio.sleep(GATHER_SECONDS if was_due else 0)

    def _write_is_due(self) -> bool:
        has_news = bool(self.unsaved.messages) or self._whole_is_due or not self._disk_works
        return has_news or len(self._finished) >= MAX_DELIVERED

    async def _write(self) -> None:
        unsaved, states = self.unsaved, self._changed_states()
        batch, last_key, dropped = dict(unsaved.messages), unsaved.last_key, unsaved.dropped
        delivered, self._whole_is_due = list(self._finished), False
        was_full = await self._on_disk(
            self._outbox.add, list(batch.values()), states, delivered, dropped
        )
        for key in batch:
            self._forget(key)
        del self._finished[: len(delivered)]
        unsaved.dropped -= dropped
        unsaved.states.clear()
        self._stored = tables.updated(self._stored, states)
        self._saved_key, self._disk_works = last_key, True
        self._status.clear("outbox")
        if was_full:
            message = f"the outbox is full, {DROPPING}; see outbox.max_mb"
            self._status.report("backlog", "outbox_full", message)
        elif self.readings()["bytes"] <= self._outbox.max_bytes / 2:
            self._status.clear("backlog")
        self._changed.fire()
        self._can_send.set()

    async def _save_at_the_end(self) -> None:
        try:
            await self._hand_over_states()
            self._whole_is_due = True
            await self._write()
        except OutboxError:
            self.unsaved.states = {self._outbox.file: self._whole_states()}
            if count := len(self.unsaved.messages):
                log.warning("events wait only in memory, and are lost if it stops", events=count)

    async def _hand_over_states(self) -> None:
        if self._take_over:
            self._stored = await self._on_disk(self._outbox.states)
            latest = tables.updated(self._stored, self._unsaved_states())
            for name in list(self._take_over):
                self._take_over.pop(name)(_state(latest, name))
            self.save_states()

    def _changed_states(self) -> dict[str, bytes]:
        if self._whole_is_due or not self._disk_works:
            return self._whole_states()
        sources = {tables.split(message.topic)[1] for message in self.unsaved.messages.values()}
        return {
            tables.join(name, source): saved(source)
            for name, saved in self._ready_savers().items()
            for source in sources
        }

    def _whole_states(self) -> dict[str, bytes]:
        states = {name: saved(None) for name, saved in self._ready_savers().items()}
        return self._unsaved_states() | states

    def _ready_savers(self) -> dict[str, Callable[[str | None], bytes]]:
        return {name: saved for name, saved in self._savers.items() if name not in self._take_over}

    def _unsaved_states(self) -> dict[str, bytes]:
        """Return the states that the sender before a reload could not save."""
        return self.unsaved.states.get(self._outbox.file, {})

    async def _deliver(self) -> None:
        """Keep the connection supplied with a little of each topic."""
        while await self._connection.changed.until(lambda: self._connection.client):
            self._can_send.clear()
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
                await self._can_send.wait()

    def _send_unsaved(self, skip: frozenset[str]) -> None:
        self._sent_unsaved &= self.unsaved.messages.keys()
        not_due = self._sent_unsaved | self.unsaved.held
        for key, queued in self.unsaved.messages.items():
            is_due = key not in not_due and queued.topic not in skip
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
                self._can_send.set()
            if failure:
                self._set_aside(queued, failure)
            finish()

        self._queued[queued.topic] += len(queued.payload)
        message = Message(topic, queued.payload, shorten=_without_picture, done=done)
        self._connection.sender.add(message, Priority.EVENT)

    def _set_aside(self, queued: QueuedMessage, failure: str) -> None:
        self.unsaved.dropped += 1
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
        self.unsaved.forget(key)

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
            self._can_send.set()
            raise
        while self._outbox.repairs:
            self._report_repair(self._outbox.repairs.popleft())
        return result

    def _report_repair(self, repair: Repair) -> None:
        saved, lost, is_exact, states = repair.salvage
        missing = " and ".join(name for name in self._take_over if name not in states)
        message = (
            f"{self._outbox.file} was unreadable ({repair.cause}), and was rebuilt. "
            f"Waiting events saved: {saved}; lost: {lost}{'' if is_exact else ' or more'}. "
            + (f"It had lost the running figures of its {missing}. " if missing else "")
            + f"What was left of the file is now {self._outbox.damaged_file.name}"
        )
        self._status.report_for_a_while("damaged outbox", "outbox_damaged", message)
        self.save_states()
        self._can_send.set()


def _state(states: Mapping[str, bytes], name: str) -> SavedState:
    by_name = {tables.split(each): content for each, content in states.items()}
    parts = {source: content for (its, source), content in by_name.items() if its == name}
    return SavedState(parts.pop("", b""), parts)


async def _uninterrupted(write: Coroutine[Any, Any, None]) -> None:
    """Finish a write even if cancelled. Its thread would go on, and it must not be repeated."""
    task = asyncio.create_task(write)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
