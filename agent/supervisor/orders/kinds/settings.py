"""Signed orders for settings. Each holds the whole overlay on the device's own file."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from agent.config.load import LocalSettings
from agent.config.locks import Locks
from agent.config.overlay import Overlay, dotted, expanded, leaves
from agent.config.requirements import all_requirements, requirements
from agent.config.settings import Settings
from agent.errors import AgentError, UnsuitedError
from agent.protocol.topics import model_levels
from agent.signing import orders, secrets, settings_orders
from agent.signing.orders import OrderError
from agent.signing.settings_orders import SettingsOrder
from agent.supervisor.broker.status import Status
from agent.supervisor.orders import device_key
from agent.supervisor.orders.kind import Change, OrderFailedError, Progress, SignedKind
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job, Record, RecordKeeper
from agent.supervisor.settings.live import LiveSettings
from agent.system import records

FILE = "settings.json"


class SettingsRecord(Record):
    """`orders` holds, oldest first, the orders from which a spare board can work out `held`."""

    held: dict[str, Any] = Field(default_factory=dict)  # The locks keep these settings for good.
    replaces_no_board: bool = False  # The broker had no settings in force for this id.

    @property
    def may_lack_masks(self) -> bool:
        """Tell whether this may be a spare board that has yet to take over its privacy masks."""
        has_own_verdict = self.job and self.job.finished and not self.job.inherited
        return not (self.in_force or self.replaces_no_board or has_own_verdict)

    @field_validator("in_force")
    @classmethod
    def _is_an_order(cls, payload: str | None) -> str | None:
        try:
            if payload:
                settings_orders.claimed(payload.encode())
        except OrderError as error:
            raise ValueError(str(error)) from None
        return payload


def overlay_of(payload: str | None, state_dir: Path) -> Overlay:
    """Return the overlay in a signed order, with its secrets unsealed."""
    overlay = settings_orders.claimed(payload.encode()).overlay if payload else {}
    return expanded(secrets.opened(overlay, partial(device_key.unseal, state_dir)))


def locks_of(record: SettingsRecord, local: LocalSettings, settings: Settings) -> Locks:
    """The device's file may have gained a lock or a mask since the record was written."""
    locks = Locks(expanded(local.file), settings.updates.locked, record.held)
    inherited = () if record.held else record.orders.values()
    return _after([*inherited, record.in_force], locks, settings.state_dir)


def _after(payloads: Iterable[str | None], locks: Locks, state_dir: Path) -> Locks:
    for payload in payloads:
        locks = locks.after(overlay_of(payload, state_dir))
    return locks


def stored_overlay(local: LocalSettings, settings: Settings) -> Overlay:
    """Read the overlay to start with. If that fails, the record's keeper tries again later."""
    record = _stored_record(settings)
    with contextlib.suppress(AgentError):
        overlay = overlay_of(record.in_force, settings.state_dir)
        return locks_of(record, local, settings).applied_to(overlay)
    return {}


def stored_locks(settings: Settings) -> list[str]:
    """Name the locks of the device's file, and those that were added from afar."""
    return Locks({}, settings.updates.locked, _stored_record(settings).held).names


def _stored_record(settings: Settings) -> SettingsRecord:
    """Read the record at once. One that is missing or unreadable counts as blank."""
    with contextlib.suppress(OSError, AgentError):
        return records.read(settings.state_dir / FILE, SettingsRecord) or SettingsRecord()
    return SettingsRecord()


class RemoteSettings(SignedKind):
    topic = "settings"
    order_type = SettingsOrder

    def __init__(
        self, live: LiveSettings, status: Status, is_pending: Callable[[str], bool]
    ) -> None:
        self.record = RecordKeeper(live.settings.state_dir / FILE, SettingsRecord, status)
        self.live, self.is_pending, self._status = live, is_pending, status
        self.locked = live.settings.updates.locked  # with the locks that were added from afar
        live.upcoming_overlay = self._upcoming_overlay
        if _stored_record(live.settings).may_lack_masks:
            live.withhold_pictures()

    def inherit_nothing(self) -> None:
        self.record.change(replaces_no_board=True)

    def check_timing(self, order: SettingsOrder) -> None:
        in_force, job = self.record.value.in_force, self.record.value.job
        if order.action == "reset_settings":
            return
        if job and not job.finished and job.serial > (order.replaces or -1):
            reason = "another change is under way; wait for its verdict, or add --replace"
            raise OrderError(reason, order.serial)
        # A board with none in force has none to protect, and may be replacing one that had.
        if in_force is None or order.takes_back(settings_orders.claimed(in_force.encode())):
            return
        if order.base != orders.digest(in_force.encode()):
            reason = "the order was built on other settings than those in force; run it again"
            raise OrderError(reason, order.serial)

    def change(self, job: Job) -> Change:
        return _NewSettings(job, self)

    def state(self) -> dict[str, Any]:
        in_force = self.record.saved.in_force
        digest = orders.digest(in_force.encode()) if in_force else None
        state: dict[str, Any] = {"in_force": digest, "fingerprint": self._status.fingerprint}
        state["locked"] = self.locked
        unopened = [dotted(path) for path in secrets.sealed_texts(self.live.overlay)]
        return state | {"unopened": unopened} if unopened else state

    async def run(self, lifecycle: Lifecycle) -> None:
        await self._status.changed.until(lambda: self.record.is_read)
        await self.restore()  # The record may have been unreadable at the start.
        await self._status.changed.until(lambda: not self.record.value.may_lack_masks)
        await self.live.allow_pictures()
        await super().run(lifecycle)

    async def restore(self) -> None:
        overlay = self.overlay_of(self.record.value.in_force)
        await self.live.change(self.locks().applied_to(overlay), is_new=False)
        self.locked = self.locks().names

    def locks(self) -> Locks:
        return locks_of(self.record.value, self.live.local, self.live.settings)

    def orders_to_keep(self, payload: str) -> dict[str, str]:
        """Return the earlier orders whose locks or masks this one does not repeat."""
        record, blank = self.record.value, replace(self.locks(), held={})
        earlier = dict(record.orders)
        if record.in_force:
            earlier[orders.digest(record.in_force.encode())] = record.in_force

        def held_after(some: dict[str, str]) -> Overlay:
            return _after([*some.values(), payload], blank, self.live.settings.state_dir).held

        held = held_after(earlier)
        for digest in list(earlier):
            others = {key: order for key, order in earlier.items() if key != digest}
            if held_after(others) == held:
                earlier = others
        return earlier

    def overlay_of(self, payload: str | None) -> Overlay:
        return overlay_of(payload, self.live.settings.state_dir)

    def _upcoming_overlay(self) -> Overlay | None:
        job = self.record.value.job
        if not job or job.finished:
            return None
        return self.locks().applied_to(self.overlay_of(job.payload))


class _NewSettings(Change):
    def __init__(self, job: Job, kind: RemoteSettings) -> None:
        self._job, self._kind, self._live = job, kind, kind.live
        order = settings_orders.claimed(job.payload.encode())
        self._sent = kind.overlay_of(job.payload)
        self._is_new = order.action == "set_settings" and not job.inherited
        self.has_probation = order.action != "revert_settings" and not job.inherited
        self._settings: Settings | None = None

    @property
    def is_waiting(self) -> bool:  # type: ignore[override]
        """Tell whether these settings need a model whose own order is still pending."""
        if not (new := self._settings):
            return False
        pending = (n for n in new.models_in_use() if self._kind.is_pending(model_levels(n)))
        return not all(self._is_suited(name, new) for name in pending)

    def _is_suited(self, model: str, new: Settings) -> bool:
        """Tell whether the release that now serves under this name would do for these settings."""
        shown = self._live.serving.shown[model]
        task, labels = (shown.model["task"], shown.labels) if shown.model else ("detect", ())
        required = requirements(model, new.effective_sources())
        return shown.wanted and not any(each.unmet_by(task, labels) for each in required)

    async def fetch(self, progress: Progress) -> None:
        locks = self._kind.locks()
        self._overlay = locks.applied_to(self._sent)
        if self._is_new:
            locks.check(self._sent)
            self._settings, _ = await asyncio.to_thread(self._live.resolve, self._overlay)

    async def apply(self) -> None:
        self._required = all_requirements(self._live.settings)
        try:
            await self._live.change(self._overlay, self._is_new)
        except UnsuitedError as error:
            raise OrderFailedError(str(error), "unsuited") from None
        record, sent = self._kind.record, dict(leaves(self._sent))
        before = self._kind.overlay_of(record.value.in_force)
        record.change(held=self._kind.locks().with_new_masks(before, self._sent).held)
        hidden = ", ".join(map(dotted, self._live.local.overrides(self._overlay)))
        kept = ", ".join(dotted(path) for path, _ in leaves(self._overlay) if path not in sent)
        notes = [f"a flag or a variable on the device overrides {hidden}"] if hidden else []
        notes += [f"a lock keeps {kept}"] if kept else []
        self.note = "; ".join(notes) or None

    def is_proven(self) -> bool:
        """The labels of a model that they bring into use are known only once it has loaded."""
        unmet = self._live.serving.unmet(self._live.settings) if self._is_new else {}
        if reason := next((unmet[each] for each in unmet if each not in self._required), None):
            raise OrderFailedError(reason, "unsuited")
        return True

    def kept(self) -> dict[str, Any]:
        return {
            "in_force": self._job.payload,
            "held": self._kind.locks().after(self._sent).held,
            "orders": self._kind.orders_to_keep(self._job.payload),
        }

    async def settle(self) -> None:
        await self._kind.restore()
