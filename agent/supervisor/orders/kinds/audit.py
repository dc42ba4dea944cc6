"""Signed orders to record audits, and handing their clips to the desk.

An order only writes its plan into the record, so an audit that lasts for days holds up no other.
"""

import asyncio
import base64
import contextlib
import hashlib
import random
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agent.config.fields import unknown
from agent.config.sources import Source
from agent.errors import AgentError
from agent.protocol import clips, messages
from agent.signing import orders
from agent.signing.audit_orders import AuditOrder, Recording, seal_clip
from agent.signing.orders import OrderError
from agent.supervisor.broker.commands import PAGE_BYTES, page
from agent.supervisor.broker.connection import Fields
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.kind import Change, OrderFailedError, SignedKind
from agent.supervisor.orders.kinds.audit_clip import ClipTaker, active_lines
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job, Record, RecordKeeper, on_disk
from agent.supervisor.orders.verify import OrderVerifier
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system import disk
from agent.system.tasks import backoff, first_of

MAX_AUDITS = 4  # at once, each of another source
PIECE_BYTES = 1_500
CLOCK_CHECK_SECONDS = 600


class Plan(BaseModel):
    recording: Recording
    starts: list[float]  # seconds after `began`
    began: float  # by the wall clock; a clip that comes late puts off the later ones too
    signed: float
    masks: list[list[str]] = []  # those of the source, for each clip that has been recorded

    @property
    def recorded(self) -> int:
        return len(self.masks)

    @property
    def expires(self) -> float:
        return max(self.began, self.signed) + self.recording.over + clips.KEEP_DAYS * 86_400


class AuditRecord(Record):
    audits: dict[str, Plan] = Field(default_factory=dict)  # by id


class Audits(SignedKind):
    topic = "audit"
    order_type = AuditOrder

    def __init__(self, watchdog: WorkerWatchdog, verifier: OrderVerifier, status: Status) -> None:
        self._watchdog, self._verifier, self._status = watchdog, verifier, status
        self._folder = watchdog.settings.state_dir / "audits"
        self.record: RecordKeeper[AuditRecord] = RecordKeeper(
            self._folder.with_suffix(".json"), AuditRecord, status
        )
        self._waiting: dict[str, str] = {}  # why each audit's next clip is late

    @property
    def _sources(self) -> dict[str, Source]:
        return {n: each for n, each in self._watchdog.settings.sources.items() if each.audit}

    def check_timing(self, order: AuditOrder) -> None:
        if order.action == "fetch_clip":
            raise OrderError("`fetch_clip` goes with the command `clip`", order.serial)

    def change(self, job: Job) -> Change:
        order = orders.claimed_as(AuditOrder, job.payload.encode())
        plans = self.record.value.audits
        if not (wanted := order.recording):
            return _NewPlans(self, {order.audit})
        if order.audit in plans:
            return _NewPlans(self, set())
        earlier = {name for name, plan in plans.items() if plan.recording.source == wanted.source}
        if earlier and not wanted.replace:
            raise OrderFailedError(
                f"{wanted.source} has an audit already; fetch that, or add --replace to delete it"
            )
        if len(plans) - len(earlier) >= MAX_AUDITS:
            raise OrderFailedError(f"it has {MAX_AUDITS} audits already; fetch one of them first")
        return _NewPlans(self, earlier, **{order.audit: self._plan(wanted, order.serial / 1000)})

    def state(self) -> dict[str, Any]:
        audits: dict[str, messages.AuditProgress] = {
            name: {
                "source": plan.recording.source,
                "clips": len(plan.starts),
                "recorded": plan.recorded,
                "waiting": self._waiting.get(name),
            }
            for name, plan in self.record.saved.audits.items()
        }
        return {"sources": list(self._sources), "audits": audits}

    async def run(self, lifecycle: Lifecycle) -> None:
        changed, running = self._status.changed, dict[str, asyncio.Task[None]]()
        try:
            while await changed.until(lambda: self.record.is_saved):
                plans = self.record.saved.audits
                for name in running.keys() - plans.keys():
                    running.pop(name).cancel()
                    self._waiting.pop(name, None)
                for name in plans.keys() - running.keys():
                    running[name] = asyncio.create_task(self._carry_out(name))
                await self.sweep()
                await changed.until(lambda: self.record.saved.audits.keys() != running.keys())
        finally:
            for task in running.values():
                task.cancel()

    async def answer(self, request: Fields) -> Fields:
        """Send a page of a sealed clip. A copy of the request gains its sender nothing."""
        order, _ = self._verifier.open(self, str(request.get("signed")).encode(errors="replace"))
        plan, after = self.record.saved.audits.get(order.audit), request.get("after", 0)
        if not plan or order.clip is None or order.clip >= plan.recorded:
            raise ValueError("it holds no such clip")
        if type(after) is not int or not 0 <= after < 10**9:
            raise ValueError("`after` must be the `next` of a page")
        if not (source := self._sources.get(plan.recording.source)):
            raise ValueError(f"{plan.recording.source} no longer has `audit: true`")
        if not set(_masks(source)) <= set(plan.masks[order.clip]):
            return {"items": [], "withheld": "a privacy mask was added after it was recorded"}
        try:
            pieces = await on_disk(_pieces, self._file(order.audit, order.clip), after)
        except OSError as error:
            return {"items": [], "withheld": f"the device cannot read it: {error.strerror}"}
        return page(pieces)

    async def sweep(self) -> None:
        """Delete the clips of every audit that the record no longer has."""

        def delete_others(kept: set[str]) -> None:
            for folder in self._folder.glob("*"):
                if folder.name not in kept:
                    disk.remove(folder)

        with contextlib.suppress(OSError):  # The record reports a card that takes no writes.
            await on_disk(delete_others, set(self.record.value.audits))

    def _plan(self, wanted: Recording, signed: float) -> Plan:
        settings, now = self._watchdog.settings, time.time()
        if wanted.source not in settings.sources:
            raise OrderFailedError(unknown("source", wanted.source, settings.sources))
        source = settings.with_detect(settings.sources[wanted.source])
        if not source.audit:
            raise OrderFailedError(f"set sources.{wanted.source}.audit to true on the device")
        if not source.lines:
            raise OrderFailedError(f"{wanted.source} has no line to audit")
        seconds = wanted.clips * (wanted.length + 2 * clips.MARGIN)
        try:
            size = int(seconds * clips.MAX_BITS_PER_SECOND / 8)
            disk.check_space(settings.state_dir, size, "the audit")
            starts = clips.choose_starts(
                wanted.clips,
                wanted.length,
                wanted.over,
                random.SystemRandom(),
                lambda second: bool(active_lines(source, now + clips.MARGIN + second)),
            )
        except (OSError, ValueError) as error:
            raise OrderFailedError(getattr(error, "strerror", None) or str(error)) from None
        return Plan(recording=wanted, starts=starts, began=now, signed=signed)

    async def _carry_out(self, name: str) -> None:
        async def record_all() -> None:
            while (plan := self.record.value.audits.get(name)) and plan.starts[plan.recorded :]:
                await _sleep_until_due(plan)
                await self._record_next(name, plan)
            await asyncio.Future()

        async def expiry() -> None:
            while (plan := self.record.value.audits.get(name)) and time.time() < plan.expires:
                await asyncio.sleep(CLOCK_CHECK_SECONDS)

        await first_of(record_all(), expiry())
        self.record.change(audits={n: p for n, p in self.record.value.audits.items() if n != name})

    async def _record_next(self, name: str, plan: Plan) -> None:
        """A clip that cannot be had is taken as soon as it can."""
        wanted, waits = plan.recording, backoff(1, 120)
        taker = ClipTaker(wanted.source, self._watchdog, self._status)
        while True:
            while obstacle := taker.obstacle():
                self._show(name, obstacle)
                await self._status.changed.until(lambda: taker.obstacle() != obstacle)
            began, masks = time.time(), _masks(self._sources[wanted.source])
            try:
                notes, video = await taker.take(wanted.length)
                await on_disk(self._store, name, plan, notes, video)
                break
            except AgentError as error:
                self._show(name, str(error))
            except OSError as error:
                self._show(name, f"cannot store the clip: {error.strerror}")
            await asyncio.sleep(next(waits))
        self._show(name, None)
        if name in (plans := self.record.value.audits):
            began = max(plan.began, began - plan.starts[plan.recorded])
            done = plan.model_copy(update={"began": began, "masks": [*plan.masks, masks]})
            self.record.change(audits=plans | {name: done})

    def _store(self, name: str, plan: Plan, notes: dict[str, Any], video: bytes) -> None:
        sealed = seal_clip(notes, video, plan.recording.recipient, name, plan.recorded)
        disk.check_space(self._folder.parent, len(sealed), "the clip")
        disk.write_whole(self._file(name, plan.recorded), sealed, mode=0o600)

    def _file(self, name: str, clip: int) -> Path:
        return self._folder / name / f"{clip}.sealed"

    def _show(self, name: str, reason: str | None) -> None:
        if self._waiting.pop(name, None) != reason:
            self._status.changed.fire()
        if reason:
            self._waiting[name] = reason


class _NewPlans(Change):
    is_needless = True  # The record is all that changes.

    def __init__(self, kind: Audits, removed: set[str], **added: Plan) -> None:
        self._kind, self._removed, self._added = kind, removed, added

    def kept(self) -> dict[str, Any]:
        plans = self._kind.record.value.audits.items()
        return {"audits": {n: plan for n, plan in plans if n not in self._removed} | self._added}

    async def clean_up(self) -> None:
        await self._kind.sweep()


async def _sleep_until_due(plan: Plan) -> None:
    """A clock that has gone back, as on a board with no battery, cannot lengthen the wait."""
    before, start = [0.0, *plan.starts][plan.recorded : plan.recorded + 2]
    latest = time.monotonic() + start - before
    while (left := min(plan.began + start - time.time(), latest - time.monotonic())) > 0:
        await asyncio.sleep(min(left, CLOCK_CHECK_SECONDS))


def _masks(source: Source) -> list[str]:
    shapes = (repr((mask.polygon, source.rotate, source.flip)) for mask in source.privacy.values())
    return [hashlib.sha256(shape.encode()).hexdigest()[:12] for shape in shapes]


def _pieces(file: Path, offset: int) -> list[tuple[int, str]]:
    """Read more than a page's worth. Each piece comes with the offset of its end."""
    pieces = []
    with file.open("rb") as stream:
        stream.seek(offset)
        while stream.tell() - offset <= PAGE_BYTES and (piece := stream.read(PIECE_BYTES)):
            pieces.append((stream.tell(), base64.b64encode(piece).decode()))
    return pieces
