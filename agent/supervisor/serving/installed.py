"""The serving machine's work on the disk, all in one thread."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from agent.config.settings import NAMED, Settings
from agent.errors import ModelError
from agent.models.bundle import KNOWN_ANSWERS
from agent.models.discovery import combined_digest, find_candidates, sha256
from agent.models.record import Record, Stored
from agent.models.store import Digests, Store
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.serving import events
from agent.supervisor.serving.release import Release

T = TypeVar("T")


class InstalledModels:
    """Every method but `submit` blocks, and is meant to be given to it."""

    def __init__(self, settings: Settings, name: str = DEFAULT_MODEL) -> None:
        self.store = Store(settings.narrowed_to(name).state_dir)
        self._backend = settings.backend
        self._disk = disk_thread(settings.state_dir)

    def submit(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)

    def read(self, last_try: bool) -> events.RecordRead | events.ReadFailed:
        damage = None
        try:
            record = self.store.read(last_try)
        except ModelError as error:
            record, damage = Record(), str(error)
        except OSError as error:
            return events.ReadFailed(f"cannot read {self.store.record_file}: {error.strerror}")
        held = [self.examine(model) for model in (record.active, record.previous) if model]
        return events.RecordRead(record, held, damage)

    def save(self, record: Record) -> events.Saved | events.SaveFailed:
        try:
            self.store.write(record)
        except OSError as error:
            reason = f"cannot write {self.store.record_file}: {error.strerror}"
            return events.SaveFailed(record, reason)
        return events.Saved(record)

    def prune(self, keep: Collection[str]) -> events.Pruned:
        with contextlib.suppress(OSError):
            self.store.prune(keep)
            self.store.clear_downloads()
        return events.Pruned()

    def examine(self, model: Stored, digests: Digests | None = None) -> Release:
        """`digests` are those of a copy that was just made, and save reading it again."""
        source = Path(model.source or model.name)
        folder = self.store.folder(model.key) if model.copied else source
        # A model given as a file is named without its suffix, and its copy stands for its folder.
        shown_as = str(source.parent if model.copied and source.name != model.name else source)
        # Two releases of one bundle are then different candidates.
        name = f"{model.name} {model.version}" if model.deployed else model.name
        known = (digests or self.store.digests(model.key)) if model.copied else {}

        def digest(file: Path) -> str:
            return known[file.relative_to(folder).as_posix()] if known else sha256(file)

        try:
            if model.copied and combined_digest(known) != model.contents:
                raise ModelError(f"the stored copy of {name} is damaged; check the card")
            candidates = find_candidates(folder, self._backend, name, digest)
        except ModelError as error:
            reason = str(error).replace(str(folder), shown_as)
            return Release(model, [], folder, shown_as, error=reason)
        answers = folder / KNOWN_ANSWERS
        # From the listing that was verified, so that a failing card cannot hide them.
        has_answers = model.deployed and any(n.startswith(f"{KNOWN_ANSWERS}/") for n in known)
        return Release(model, candidates, folder, shown_as, answers if has_answers else None)


def retired_names(settings: Settings) -> set[str]:
    """Of the models that the device once served. Their files stay, in case they return."""
    return {
        record.parent.name for record in settings.state_dir.glob(f"{NAMED}/*/models.json")
    } - set(settings.models)


@functools.cache
def disk_thread(state_dir: Path) -> ThreadPoolExecutor:
    """One thread keeps writes in order, even those that a reload leaves unfinished."""
    return ThreadPoolExecutor(1, "store")
