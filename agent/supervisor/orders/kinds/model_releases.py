"""The releases that a device holds of one model, kept in step with their record."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any

from pydantic import Field, model_validator

from agent.config.settings import Settings
from agent.errors import ModelError
from agent.models import pull
from agent.models.store import Stored
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.kinds.model_files import ModelFiles
from agent.supervisor.orders.record import Job, Record, RecordKeeper, on_disk
from agent.supervisor.serving import events
from agent.supervisor.serving.driver import ServingDriver
from agent.supervisor.serving.failures import RETRY_WHEN_BLIND
from agent.supervisor.serving.release import Release
from backends.contract import BackendError
from backends.hailo.board import default_model

FILE = "models.json"
RECHECK_SECONDS = 300  # between looks at files that could not be read, while a model serves
NO_MODEL = "no model is set; name one in the settings, or deploy one"


class ModelRecord(Record):
    """`orders` holds the orders that installed `previous` and `reference`, under their keys."""

    active: Stored | None = None
    previous: Stored | None = None
    reference: Stored | None = None  # the active one has yet to be compared with this one
    local: Job | None = None  # This tries the local files. Its payload is their fingerprint.
    # The releases from before 0.3, by their keys. They keep serving even with unsettled facts.
    may_assume: list[str] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_before_0_3(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "in_force" in fields:
            return fields
        job, suspect = fields.get("job") or {}, fields.get("suspect")
        held = [fields.get(slot) for slot in ("active", "previous", "reference")]
        fields = fields | {
            "may_assume": [each.get("key") for each in held if isinstance(each, dict)]
        }
        if job.get("state") == "active":
            fields = fields | {"in_force": job.get("payload")}
        if suspect:
            local = {"payload": suspect.get("fingerprint"), "attempts": suspect.get("attempts")}
            fields = fields | {"local": local}
        return fields

    @property
    def models(self) -> list[Stored]:
        """Return the stored models, in the order in which they would be tried."""
        return list(dict.fromkeys(filter(None, (self.active, self.reference, self.previous))))

    @property
    def bundle(self) -> str | None:
        """The SHA-256 of the deployed bundle that the device starts with."""
        return self.active.key if self.active and self.active.deployed else None


class ModelReleases:
    def __init__(self, settings: Settings, serving: ServingDriver, status: Status) -> None:
        on_hailo = serving.name == DEFAULT_MODEL and settings.backend in ("auto", "hailo")
        self.settings = settings = settings.narrowed_to(serving.name)
        self.local_path = settings.model or str((on_hailo and default_model()) or "")
        self.serving, self.changed = serving, status.changed
        self.files = ModelFiles(settings)
        self.record = RecordKeeper(settings.state_dir / FILE, ModelRecord, status)
        self.is_examined = False
        self.is_paused = bool(self.local_path)  # the local files may have to go first
        self.stand_in: Release | None = None  # It serves untried, as nothing else can.
        self.missing: str | None = None  # why there is no release of the local files
        self.arriving: dict[object, Release | None] = {}  # by its order; None until it is stored
        self._known: dict[Stored, Release] = {}

    @property
    def held(self) -> list[Release]:
        return [self._known[m] for m in self.record.value.models if m in self._known]

    @property
    def reference(self) -> Release | None:
        stored = self.record.value.reference
        return self._known.get(stored) if stored else None

    @property
    def can_serve(self) -> bool:
        return any(map(self.serving.machine.is_usable, self.held))

    @property
    def recheck_seconds(self) -> float:
        return RECHECK_SECONDS if self.serving.shown.model else RETRY_WHEN_BLIND

    async def run(self) -> None:
        """A read can fail once, so a release that seemed damaged is looked at again."""
        await self.changed.until(lambda: self.record.is_read)
        while True:
            await self.examine()
            await self.changed.until(lambda: any(each.error for each in self.held))
            await asyncio.sleep(self.recheck_seconds)

    async def examine(self) -> None:
        for stored in self.record.value.models:
            if stored not in self._known or self._known[stored].error:
                self._known[stored] = await on_disk(self.files.examine, stored)
        self.is_examined = True
        self.line_up()
        await self.prune()

    def line_up(self) -> None:
        """Tell the serving machine what to serve."""
        held = [] if self.is_paused else self.held
        releases = [self.stand_in, *held] if self.stand_in else held
        is_empty = self.is_examined and not (self.held or self.local_path)
        missing = NO_MODEL if is_empty else self.missing
        reference = self.reference if held == releases else None
        self.serving.tell(events.Held(releases, missing, reference, self.record.value.may_assume))

    def unpause(self) -> None:
        if self.is_paused:
            self.is_paused = False
            self.line_up()

    def promoting(self, release: Release, is_new: bool, uncompared: bool = False) -> dict[str, Any]:
        """Return the record's fields that make a release active. Going back keeps no previous."""
        record, machine = self.record.value, self.serving.machine
        self._known = {each.stored: each for each in (*self.held, release)}
        if release.stored == record.active:
            return {}
        others = [h for h in self.held if is_new and h.stored.key != release.stored.key]
        others.sort(key=lambda h: (not machine.is_usable(h), h.stored != machine.last_worked))
        previous = others[0].stored if others else None  # the likeliest to work
        # One that was never compared may itself be blind, so the last that was trusted stays.
        reference = (record.reference or previous) if uncompared else None
        if reference and reference.key == release.stored.key:
            reference = None
        orders = record.orders | ({record.bundle: record.in_force} if record.bundle else {})
        keys = [each.key for each in (previous, reference) if each]
        orders = {key: orders[key] for key in keys if orders.get(key)}
        return {
            "active": release.stored,
            "previous": previous,
            "reference": reference,
            "orders": orders,
        }

    async def copy_local(self) -> Release:
        if not self.local_path:
            raise ModelError("the device's settings name no model to go back to")
        try:
            path = await pull.obtain(self.local_path, self.settings.state_dir)
            return await on_disk(self.files.copy, path)
        except BackendError as error:
            raise ModelError(str(error)) from None

    async def prune(self) -> None:
        """Delete unused models, but only while a complete record is on the disk."""
        await self.record.flush()
        record, machine = self.record.value, self.serving.machine
        if record.incomplete or not self.record.is_saved:
            return
        is_being_fetched = any(each.error for each in self.held[:1]) and record.bundle
        if is_being_fetched or (record.job and not record.job.finished):
            return
        if not all(self.arriving.values()):  # whichever order is last to end will prune
            return
        in_worker = [each.release for each in (machine.serving, machine.loading) if each]
        in_use = [each.stored for each in (*self.arriving.values(), *in_worker) if each]
        await on_disk(self._delete_all_but, {each.key for each in (*record.models, *in_use)})

    def _delete_all_but(self, keys: Collection[str]) -> None:
        with contextlib.suppress(OSError):
            self.files.store.prune(keys)
            self.files.store.clear_downloads()
