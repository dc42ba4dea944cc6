"""Sending each interval's summaries, and keeping them for `report`."""

import asyncio
import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from agent.config.settings import Summaries
from agent.config.sources import Source
from agent.protocol import ipc, messages
from agent.supervisor.broker.commands import page
from agent.supervisor.broker.connection import BrokerConnection, Fields
from agent.supervisor.broker.status import Status
from agent.supervisor.publishing.outbox import QueuedMessage
from agent.supervisor.publishing.outbox_sender import OutboxSender, SavedState
from agent.supervisor.summaries.history import DamagedHistoryError, Dating, History, HistoryError
from agent.supervisor.summaries.query import heading, read_query, within_limit
from agent.supervisor.summaries.recorder import Interval, Now, Recorder
from agent.system import clock

TICK_SECONDS = 1
WRITE_SECONDS = 60  # a kill forgets at most so many observed seconds, and never a count
MAX_UNFILED = 200  # intervals, while the history takes none
DAY = 86_400
NO_ROOM = "the card is nearly full, so the history holds about {:.0f} days; keep_days is {:g}"

T = TypeVar("T")


class _Saved(BaseModel):
    """This is saved in the outbox, whose format covers it."""

    open: Interval
    unfiled: list[Interval]
    waiting: list[Interval] = []

    @classmethod
    def read(cls, state: SavedState) -> "_Saved | None":
        with contextlib.suppress(ValidationError):  # It is empty in a new outbox.
            whole = cls.model_validate_json(state.whole)
            for part in state.parts.values():
                if (later := cls.model_validate_json(part).open).id == whole.open.id:
                    whole.open.sources |= later.sources
            return whole
        return None


class SummaryPublisher:
    def __init__(
        self,
        settings: Summaries,
        state_dir: Path,
        connection: BrokerConnection,
        status: Status,
        sender: OutboxSender,
    ) -> None:
        self._connection, self._status, self._sender = connection, status, sender
        self._history = History(state_dir / "summaries.db")
        self._unfiled: list[Interval] = []  # sent, but not yet in the history
        self._boot = clock.boot_id() or connection.boot
        self._saved_at = self._filed_at = -math.inf
        self._settings = settings
        self._recorder = Recorder(settings.every, _now(), self._boot, self._send)
        sender.keep("summaries", self._saved, self._take_over)

    def use(self, settings: Summaries | None, sources: Mapping[str, Source]) -> None:
        """Apply new settings. If summaries are turned off, the open interval is still sent."""
        self._settings = settings or self._settings
        self._advance().configure(self._settings.every, sources if settings else {})

    async def run(self) -> None:
        while True:
            self._recorder.serving = {name for name, model in self._status.models.items() if model}
            self._recorder.idle = self._status.idle_rules
            interval, now = self._advance().book(), time.monotonic()
            if interval.sources and now - self._saved_at >= WRITE_SECONDS:
                self._sender.save_states()
            has_news = self._unfiled or self._status.is_replacement
            if has_news and now - self._filed_at >= WRITE_SECONDS:
                self._filed_at = now
                await self._file()
            await asyncio.sleep(TICK_SECONDS - time.time() % TICK_SECONDS)

    def report(self, report: ipc.Report) -> None:
        if isinstance(report, ipc.Processed):
            self._advance().frame(report.source)
            if report.observed:
                self._recorder.see(report.observed)
        elif isinstance(report, ipc.Observed):
            self._advance().see(report)
        elif isinstance(report, ipc.SourceChanged):
            self._advance().change(report.source, report.state)

    def worker_lost(self, lost: Exception) -> None:
        self._advance().lose_sight()

    async def answer(self, request: Fields) -> Fields:
        query, current = read_query(request), copy.deepcopy(self._advance().book())
        now = _now()
        wall = now.wall if now.is_set or query.now is None else query.now
        dating = Dating(self._boot, wall - now.monotonic, self._settings.every)
        sent, unsent = self._unfiled, [*copy.deepcopy(self._recorder.waiting), current]

        def read() -> Fields:
            with query.select(self._history, sent, unsent, dating) as (entries, extent):
                return page(query.answer(entries)) | extent

        return await self._on_disk(read)

    async def _on_disk(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(work)
        except DamagedHistoryError as error:
            self._status.report_for_a_while("damaged history", "state_damaged", str(error))
            raise

    def _advance(self) -> Recorder:
        self._recorder.advance(_now())
        return self._recorder

    def _send(self, interval: Interval) -> None:
        self._sender.save_states()
        if not interval.sources:
            return
        # While the outbox has this interval unsent with other figures, a restart would send those.
        stored = _Saved.read(self._sender.stored("summaries"))
        unsent = [stored.open, *stored.waiting] if stored else []
        hold = interval not in unsent and any(each.id == interval.id for each in unsent)
        for source, figures in interval.sources.items():
            fields = heading(f"{interval.id}-{source}", source, interval.start, interval.end)
            fields |= figures.fields(interval.end - interval.start)
            envelope = self._connection.stamp(self._connection.topics("summaries", source))
            envelope.pop("clock_synced", None)  # What matters is the clock that dated it.
            if interval.offset is not None:
                envelope["clock_synced"] = False
            payload = messages.encode(envelope, within_limit(fields))
            self._sender.post(QueuedMessage(f"summaries/{source}", payload), hold)
        self._unfiled = [*self._unfiled, interval][-MAX_UNFILED:]

    async def _file(self) -> None:
        now, batch = _now(), self._unfiled
        dating = Dating(self._boot, now.offset, self._settings.every) if now.is_set else None
        days = self._settings.keep_days
        try:
            if self._status.is_replacement:
                await self._on_disk(self._history.note_replacement)
                self._status.is_replacement = False
            room = await self._on_disk(lambda: self._history.add(batch, days * DAY, dating))
        except DamagedHistoryError:
            pass  # The next write starts a new file.
        except HistoryError as error:
            self._status.report("history", "state_unwritable", str(error))
        else:
            self._unfiled = [interval for interval in self._unfiled if interval not in batch]
            self._status.clear("history")
            texts = [] if room is None else [NO_ROOM.format(room / DAY, days)]
            self._status.warn("history", "history_shortened", texts)

    def _saved(self, source: str | None) -> bytes:
        """Return one source's part of the open interval, or else all that is to be saved."""
        if source is None:
            self._saved_at = time.monotonic()
            waiting = self._recorder.waiting
            saved = _Saved(open=self._recorder.book(), unfiled=self._unfiled, waiting=waiting)
        else:
            interval = self._recorder.interval
            part = {name: each for name, each in interval.sources.items() if name == source}
            saved = _Saved(open=dataclasses.replace(interval, sources=part), unfiled=[])
        return saved.model_dump_json().encode()

    def _take_over(self, state: SavedState) -> None:
        if earlier := _Saved.read(state):
            self._unfiled = [*earlier.unfiled, *self._unfiled]
            for interval in earlier.waiting:
                self._send(interval)
            self._advance().resume(earlier.open)


def _now() -> Now:
    return Now(time.time(), time.monotonic(), clock.is_set())
