"""What a device remembers of one kind of order, and keeping the disk in step with that."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from agent.protocol.messages import OrderState, Refusal
from agent.supervisor.broker.status import Status
from agent.system import records

QUICK_READS, QUICK_RETRY = 4, 0.5  # Then the device goes on without the record.
RETRY = 10  # seconds, between tries of a disk that fails
GIVE_UP_READING = 3600  # seconds; until then, a record that cannot be read is not replaced

T = TypeVar("T")


class Job(BaseModel):
    """An order that was taken, and how far it has got."""

    model_config = ConfigDict(frozen=True)

    payload: str
    serial: int = 0
    state: OrderState = "checking"
    reason: str | None = None
    code: str | None = None  # Programs read this in place of the reason.
    attempts: int = 0  # These were cut short, as by a model that takes the whole board down.
    inherited: bool = False  # it was in force on the board that this one replaces

    @property
    def finished(self) -> bool:
        return self.state in ("active", "rejected", "rolled_back")


class Record(BaseModel):
    """A kind adds what its orders leave behind, so that this and the verdict are one write."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    serials: dict[str, int] = {}  # the highest, by key id
    spent: list[int] = []  # Earlier serials stay here, since one from the future leaves `serials`.
    time_reached: int = 0  # Both a serial and the device's own clock have reached this time.
    job: Job | None = None
    refused: Refusal | None = None  # a sound order that came at the wrong time
    in_force: str | None = None  # the signed order that brought what the device starts with
    orders: dict[str, str] = {}  # These earlier orders brought something that it still keeps.
    incomplete: bool = False  # it replaces a record that was lost


RecordT = TypeVar("RecordT", bound=Record)


class RecordKeeper(Generic[RecordT]):
    """Keeps one record. A change shows in `value` at once, and is written in the background."""

    def __init__(self, file: Path, shape: type[RecordT], status: Status) -> None:
        self.value = self.saved = shape()  # `saved` is the last that the disk is known to have
        self.is_read = False
        self.error: str | None = None  # why it cannot be read or written
        self.file, self.shape, self._status = file, shape, status
        self._changed = status.changed
        self._tried: RecordT | None = self.value  # The last write that has ended was of this.

    @property
    def is_saved(self) -> bool:
        """A write that failed may still have reached the disk, so only a good one settles it."""
        return self.is_read and not self.error and self._tried is self.value

    def change(self, **fields: Any) -> None:
        if (new := self.value.model_copy(update=fields)) != self.value:
            self.value = new
            self._changed.fire()

    async def looked_for(self) -> None:
        """Wait until it is read, or known to be unreadable for now."""
        await self._changed.until(lambda: self.is_read or self.error)

    async def flush(self) -> str | None:
        """Wait for one try at writing the latest changes. Returns why that failed."""
        await self._changed.until(lambda: self._tried is self.value or not self.is_read)
        return self.error

    async def run(self) -> None:
        await self._read()
        while await self._changed.until(lambda: not self.is_saved):
            await self.write()
            if self.error:
                await self._changed.until(lambda: self._tried is not self.value, RETRY)

    async def write(self) -> None:
        if self.is_saved or not self.is_read:
            return
        value, self._tried, failure = self.value, None, None
        try:
            await on_disk(records.write, self.file, value)
            self.saved = value
        except OSError as error:
            failure = f"cannot write {self.file}: {error.strerror}"
        self._tried = value
        self._report("state_unwritable", failure)

    async def _read(self) -> None:
        for tries in itertools.count(1):
            try:
                value, damage = await on_disk(self._read_now, tries * RETRY > GIVE_UP_READING)
                break
            except OSError as error:
                if tries >= QUICK_READS:
                    self._report("state_unreadable", f"cannot read {self.file}: {error.strerror}")
                await asyncio.sleep(RETRY if self.error else QUICK_RETRY)
        self.value = self.saved = self._tried = value
        self.is_read = True
        self._report("state_unreadable", None)
        if damage:
            self._status.report_for_a_while(f"damaged {self.file}", "state_damaged", damage)
            self.change(incomplete=True)

    def _read_now(self, is_last_try: bool) -> tuple[RecordT, str | None]:
        """Return the record, and the reason if it is a blank one in place of a damaged one."""
        try:
            value = records.read(self.file, self.shape)
        except (records.DamagedRecordError, OSError) as error:
            if isinstance(error, OSError) and not is_last_try:
                raise
            records.set_aside(self.file)
            reason = f"{self.file} was damaged, or from a newer release, and was set aside"
            reason += f" as {self.file.stem}.damaged"
            return self.shape(), reason
        if value:
            with contextlib.suppress(OSError):  # a read-only card can still serve
                records.mend(self.file, value)
        return value or self.shape(), None

    def _report(self, code: str, error: str | None) -> None:
        self.error = error
        if error:
            self._status.report(str(self.file), code, error)
        else:
            self._status.clear(str(self.file))
        self._changed.fire()


def on_disk(work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """One thread keeps all writes in order, even those that a reload leaves unfinished."""
    return asyncio.get_running_loop().run_in_executor(_disk_thread(), work, *arguments)


@functools.cache
def _disk_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "disk")
