"""Which models the device holds, in what order it tries them, and remembering that."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from agent.config.settings import Settings
from agent.errors import ModelError
from agent.models.bundle import KNOWN_ANSWERS
from agent.models.discovery import find_candidates
from agent.models.record import Record, Stored
from agent.models.store import Store
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.lineup import Lineup, Release
from agent.tasks import Signal

RETRY_SECONDS = 10  # between attempts to write to a full or read-only disk

T = TypeVar("T")


class InstalledModels:
    """`record` changes at once and the disk follows, so a task may be cancelled anywhere."""

    def __init__(self, settings: Settings, lineup: Lineup, status: Status) -> None:
        self.store = Store(settings.state_dir)
        self.record = Record()
        self.unsaved: str | None = None  # why the disk is behind
        self.changed = Signal()
        self.turn = asyncio.Lock()  # held from putting a model in the store to its verdict
        self._backend = settings.backend
        self._lineup = lineup
        self._status = status
        self._known: dict[Stored, Release] = {}
        self._unproven: Release | None = None
        self._disk = _disk_thread(settings.state_dir)

    @property
    def bundle(self) -> str | None:
        """The SHA-256 of the deployed bundle that the device starts with."""
        active = self.record.active
        return active.key if active and active.deployed else None

    async def load(self) -> None:
        try:
            self.record = await self.on_disk(self.store.read)
        except (ModelError, OSError) as error:
            self._status.report_for_a_while("record", "state_damaged", str(error))
        for model in self._held():
            await self.release(model)

    async def keep_saved(self) -> None:
        while await self.changed.until(lambda: self.unsaved):
            await asyncio.sleep(RETRY_SECONDS)
            await self.remember()

    async def on_disk(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)

    async def release(self, model: Stored) -> Release:
        self._known[model] = await self.on_disk(self._examine, model)
        return self._known[model]

    async def whole_copy(self, key: str) -> Stored | None:
        """The model that is held under this key, unless its files are damaged."""
        for model in self._held():
            if model.key == key and await self.on_disk(self.store.is_whole, model):
                return model
        return None

    def line_up(self, unproven: Release | None = None) -> None:
        """`unproven` goes first without being recorded, as no model can be set against it."""
        self._unproven = unproven
        held = [self._known[model] for model in self._held()]
        self._lineup.set_releases([unproven, *held] if unproven else held)

    async def remember(self, **changes: Any) -> bool:
        """Change the record. False if that could not be written."""
        self.record = self.record.model_copy(update=changes)
        if "active" in changes:
            self.line_up()
        try:
            await self.on_disk(self.store.write, self.record)
        except OSError as error:
            self.unsaved = f"cannot write {self.store.record_file}: {error.strerror}"
            self._status.report("store", "state_unwritable", self.unsaved)
        else:
            self.unsaved = None
            self._status.clear("store")
        self.changed.fire()
        return self.unsaved is None

    async def promote(self, model: Stored, **changes: Any) -> None:
        """Make a model whose `release` has proven itself the one to start with."""
        others = [held for held in self._held() if held.key != model.key]
        changes = {"active": model, "previous": others[0] if others else None, **changes}
        await self.remember(**changes)

    async def prune(self) -> None:
        """Call it with `turn` held."""
        self._known = {model: self._known[model] for model in self._held()}
        keep = [self.store.folder(model.key) for model in self._known]
        keep += [self._unproven.folder] if self._unproven else []
        if not self.unsaved:
            with contextlib.suppress(OSError):
                await self.on_disk(self.store.prune, keep)

    def _held(self) -> list[Stored]:
        return [model for model in (self.record.active, self.record.previous) if model]

    def _examine(self, model: Stored) -> Release:
        source = Path(model.source or model.name)
        folder = self.store.folder(model.key) if model.copied else source
        # A model given as a file is named without its suffix, and its copy stands for its folder.
        shown_as = str(source.parent if model.copied and source.name != model.name else source)
        # Two releases of one bundle are then different candidates.
        name = f"{model.name} {model.version}" if model.deployed else model.name
        try:
            if model.copied and not self.store.is_whole(model):
                raise ModelError(f"the stored copy of {name} is damaged; check the card")
            candidates = find_candidates(folder, self._backend, name)
        except ModelError as error:
            return Release([], folder, shown_as, error=str(error).replace(str(folder), shown_as))
        if not model.deployed:
            return Release(candidates, folder, shown_as)
        answers = folder / KNOWN_ANSWERS
        return Release(
            candidates,
            folder,
            shown_as,
            model.name,
            model.version,
            answers if answers.is_dir() else None,
        )


@functools.cache
def _disk_thread(state_dir: Path) -> ThreadPoolExecutor:
    """One thread keeps writes in order, even those that a reload leaves unfinished."""
    return ThreadPoolExecutor(1, "store")
