"""Taking each order of one kind to its verdict. Only the kind and its record do any I/O.

An order is on the disk before it is begun, a try before it is made, and a verdict before it is
shown. So a power cut at any point leaves a record from which the device can carry on.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from agent.errors import AgentError
from agent.protocol.messages import OrderState
from agent.supervisor.orders.health import DeviceHealth, Health, Probation
from agent.supervisor.orders.kind import Change, Kind, OrderFailedError, SignedKind
from agent.supervisor.orders.queue import Queue
from agent.supervisor.orders.record import Job
from agent.system.logs import log
from agent.system.tasks import Signal

MAX_ATTEMPTS = 3
MAX_REASON_LENGTH = 1000
DOWNLOAD_STEPS, PROBATION_STEPS = 20, 4  # Each step of progress costs a message.


class Lifecycle:
    def __init__(
        self,
        kind: Kind,
        queue: Queue,
        health: DeviceHealth,
        changed: Signal,
        verify: Callable[[Job], None] = lambda job: None,
    ) -> None:
        self.kind, self.queue = kind, queue
        self.change: Change | None = None
        self.progress: float | None = None
        self._record, self._health, self._changed = kind.record, health, changed
        self._verify = verify
        self._under_way: Job | None = None  # This is shown until the verdict is on the disk.
        self._task: asyncio.Task[None] | None = None
        self._is_counted = False  # The record already counts the present try.
        queue.members.append(self)

    @property
    def job(self) -> Job | None:
        job: Job | None = getattr(self._record.value, self.kind.slot)
        return job

    @property
    def shown(self) -> Job | None:
        return self._under_way or getattr(self._record.saved, self.kind.slot)

    @property
    def is_pending(self) -> bool:
        return self.job is not None and not self.job.finished

    def accept(self, job: Job | None, **record_fields: Any) -> None:
        """Record a new order, which replaces any that is under way."""
        self.interrupt()
        self._under_way, self.progress = job, None
        self._record.change(**{self.kind.slot: job}, **record_fields)

    def interrupt(self) -> None:
        self._is_counted = False
        if self._task:
            self._task.cancel()

    async def run(self) -> None:
        try:
            while await self._changed.until(lambda: self.is_pending):
                await self._take_to_its_end()
                await self._changed.until(lambda: self._record.is_saved or self.is_pending)
                if not self.is_pending:
                    self._under_way = self.progress = None
                    self._changed.fire()
        finally:
            if self._is_counted:  # a clean stop says nothing against the order
                self._count_attempt(-1)
            self.interrupt()

    async def _take_to_its_end(self) -> None:
        self._under_way = self.job
        task = self._task = asyncio.create_task(self._reach_a_verdict())
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        if self.change:
            await self.change.settle()
            await self.change.clean_up()
        self.change = None
        self.queue.end_turn(self)

    async def _reach_a_verdict(self) -> None:
        assert self.job
        try:
            await self._carry_out(self.job)
        except Exception as error:  # The order is on the disk, and would crash every start.
            was_applied = self.shown is not None and self.shown.state == "probation"
            code = error.code if isinstance(error, OrderFailedError) else None
            self._conclude("rolled_back" if was_applied else "rejected", _explain(error), code)

    async def _carry_out(self, job: Job) -> None:
        self._verify(job)
        if job.attempts >= MAX_ATTEMPTS:
            reason = f"the device went down {MAX_ATTEMPTS} times while trying it"
            raise OrderFailedError(reason, "crashed")
        change = self.change = self.kind.change(job)
        if not await self._is_recorded(job):
            return
        await change.fetch(self._show_download)
        self._show("probation" if job.state == "probation" else "checking")
        if not change.is_needless:
            await self._await_turn(change)
            await self._record_attempt()
            await self._try(change)
        self._conclude("active", change.note, change.code, change.kept())

    async def _is_recorded(self, job: Job) -> bool:
        """Reject an order that the card does not take, so that its sender is not kept waiting."""
        error = await self._record.flush() if isinstance(self.kind, SignedKind) else None
        saved = getattr(self._record.saved, self.kind.slot)
        if error and not (saved and saved.payload == job.payload):
            self._conclude("rejected", error)
            self._under_way = self.job
        return self.is_pending

    async def _await_turn(self, change: Change) -> None:
        """Wait also for the device to start, since until then nobody can tell what works."""

        def is_next() -> bool:
            return self.queue.is_next(self)

        def can_go_on() -> bool:
            return change.is_urgent or not (is_next() and self._health.now().is_starting)

        while self.queue.current is not self:
            await self._changed.until(is_next)
            await self._changed.until(can_go_on, self._health.start_seconds)
            if is_next():
                self.queue.begin_turn(self)

    async def _record_attempt(self) -> None:
        self._count_attempt(+1)
        await self._record.flush()
        if isinstance(self.kind, SignedKind):  # Local files need no card that takes writes.
            await self._changed.until(lambda: self._record.is_saved)

    async def _try(self, change: Change, is_last_try: bool = False) -> None:
        before = self._health.now()
        await change.apply()
        self._show("probation", change.note)
        if not (probation := await self._put_on_probation(change, before)).failure:
            change.note = "; ".join(filter(None, [change.note, probation.note])) or None
            return None
        if probation.may_be_chance and not is_last_try:
            await change.settle()
            if not await self._recovers(before):  # The fault was not the order's doing.
                self._show("checking")
                return await self._try(change, is_last_try=True)
        raise OrderFailedError(probation.failure)

    async def _put_on_probation(self, change: Change, before: Health) -> Probation:
        seconds = self._health.probation_seconds if change.has_probation else 0
        probation = Probation(before, seconds, time.monotonic(), is_strict=change.has_probation)
        if change.worked_before is not None:
            probation.span_restart(change.worked_before)
        while True:
            is_proven, now = change.is_proven(), time.monotonic()
            probation.observe(self._health.now(), now)
            if probation.failure or (probation.is_passed and is_proven):
                return probation
            share, next_step_at = probation.progress(now, PROBATION_STEPS)
            self._show("probation", change.note, share or None)
            await self._changed.wait(min(probation.wake_at, next_step_at) - now)

    async def _recovers(self, before: Health) -> bool:
        probation = Probation(before, 0, time.monotonic(), all_cameras=True)
        while probation.observe(self._health.now(), time.monotonic()):
            await self._changed.wait(probation.wake_at - time.monotonic())
        return probation.is_passed

    def _count_attempt(self, step: int) -> None:
        assert self.job
        self._is_counted = step > 0
        self._update(attempts=self.job.attempts + step)

    def _conclude(
        self,
        state: OrderState,
        reason: str | None,
        code: str | None = None,
        kept: Mapping[str, Any] | None = None,
    ) -> None:
        reason = reason and reason[:MAX_REASON_LENGTH].encode(errors="replace").decode()
        self._is_counted = False
        self._update(state=state, reason=reason, code=code)
        self._record.change(**kept or {})

    def _update(self, **fields: Any) -> None:
        assert self.job
        self._record.change(**{self.kind.slot: self.job.model_copy(update=fields)})

    def _show_download(self, share: float | None) -> None:
        if share is None:
            self._show("checking")
        else:
            self._show("downloading", None, int(share * DOWNLOAD_STEPS) / DOWNLOAD_STEPS)

    def _show(self, state: OrderState, note: str | None = None, share: float | None = None) -> None:
        assert self.job
        shown = self.job.model_copy(update={"state": state, "reason": note})
        if (shown, share) != (self._under_way, self.progress):
            self._under_way, self.progress = shown, share
            self._changed.fire()


def _explain(error: Exception) -> str:
    if isinstance(error, AgentError):
        return str(error)
    log.error("an order failed", exc_info=error)
    return f"an error in edge-agent, {type(error).__name__}; see the device's log"
