"""The files of the model in the settings: watching them, and copying them into the store."""

import asyncio
from pathlib import Path

from agent.config.settings import Settings
from agent.errors import AgentError, ModelError
from agent.models import pull
from agent.models.discovery import (
    combined_digest,
    find_candidates,
    is_code,
    is_server,
    model_files,
    text_digest,
)
from agent.models.record import Stored
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.serving import events
from agent.supervisor.serving.driver import ServingDriver, Tell
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.release import Release
from agent.system.logs import log
from agent.system.tasks import backoff, first_of
from backends.contract import BackendError
from backends.hailo.board import default_model

LOOK_SECONDS = 1
SETTLED_LOOKS = 2


class LocalFiles:
    def __init__(
        self, settings: Settings, installed: InstalledModels, name: str = DEFAULT_MODEL
    ) -> None:
        self._settings, self._installed = settings.narrowed_to(name), installed
        on_hailo = name == DEFAULT_MODEL and settings.backend in ("auto", "hailo")
        self._given = settings.model_paths[name] or str((on_hailo and default_model()) or "")

    @property
    def source(self) -> str | None:
        """The model's path. It is empty until the model is pulled, and None if there is none."""
        return str(pull.find(self._given, self._settings.state_dir) or "") if self._given else None

    async def watch(self, serving: ServingDriver) -> None:
        """While the model is in use, and no deployed one wins over them."""

        def are_wanted() -> bool:
            state = serving.shown.state
            return bool(self._given and serving.shown.wanted and state and not state["bundle"])

        while await serving.changed.until(are_wanted):
            await first_of(
                self._watch(serving.tell), serving.changed.until(lambda: not are_wanted())
            )

    async def copy(self) -> Release:
        if not self._given:
            raise ModelError("the device's settings name no model to go back to")
        path = await pull.obtain(self._given, self._settings.state_dir)
        return await self._installed.submit(self._copy, path)

    async def _watch(self, tell: Tell) -> None:
        path, last, unchanged = await self._pull(tell), None, 0
        while True:
            fingerprint = await asyncio.to_thread(_fingerprint, path)
            last, unchanged = fingerprint, unchanged + 1 if fingerprint == last else 0
            if unchanged in (0, SETTLED_LOOKS):
                tell(events.LocalFilesSeen(str(path), fingerprint, settled=unchanged > 0))
            await asyncio.sleep(LOOK_SECONDS)

    async def _pull(self, tell: Tell) -> Path:
        waits = backoff(8, 600)
        while True:
            try:
                return await pull.obtain(self._given, self._settings.state_dir)
            except (AgentError, BackendError) as error:
                tell(events.LocalFilesMissing(str(error)))
                await asyncio.sleep(next(waits))

    def _copy(self, path: Path) -> Release:
        backend, digests = self._settings.backend, None
        best = find_candidates(path, backend, digest=lambda file: "")[0]
        # A framework's checkpoint may be a whole tree of files that we know nothing of.
        if is_server(path) or is_code(best.file.name):
            key = text_digest("".join(each.digest for each in find_candidates(path, backend)))
        else:
            files = {file.relative_to(best.root).as_posix(): file for file in model_files(path)}
            try:
                digests = self._installed.store.copy(files)
                key = combined_digest(digests)
            except OSError as error:
                log.warning("serving the model in place", cause=error.strerror)
                key = _fingerprint(path)
        model = Stored(
            key=key, contents=key, name=best.name, source=str(path), copied=bool(digests)
        )
        return self._installed.examine(model, digests)


def _fingerprint(path: Path) -> str:
    """Changes whenever the files do, without reading them."""
    try:
        stats = [(file, file.stat()) for file in model_files(path)]
    except (ModelError, OSError) as error:
        return text_digest(str(error))
    return text_digest(repr([(file, s.st_ino, s.st_size, s.st_ctime_ns) for file, s in stats]))
