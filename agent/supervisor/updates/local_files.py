"""The model in the settings: served from a copy, and swapped once changed files have settled."""

import asyncio
from pathlib import Path

from agent.config.settings import Settings
from agent.errors import AgentError, ModelError
from agent.logs import log
from agent.models import pull
from agent.models.discovery import find_candidates, is_code, is_server, model_files, text_digest
from agent.models.record import Stored, Suspect
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.lineup import Lineup, Release
from agent.supervisor.serving.trial import MAX_ATTEMPTS, FailedTrialError, Terms, Trials
from agent.tasks import backoff, first_of
from backends.contract import BackendError
from backends.hailo.board import default_model

LOOK_SECONDS = 1
SETTLED_LOOKS = 2


class LocalModel:
    def __init__(
        self,
        settings: Settings,
        releases: InstalledModels,
        trials: Trials,
        lineup: Lineup,
        status: Status,
    ) -> None:
        self._settings = settings
        self._releases, self._trials = releases, trials
        self._lineup, self._status = lineup, status
        on_hailo = settings.backend in ("auto", "hailo")
        self._given = settings.model or str((on_hailo and default_model()) or "")

    async def run(self) -> None:
        releases = self._releases
        to_fetch = pull.find(self._given, self._settings.state_dir) is None
        if (
            releases.bundle
            or not self._given
            or self._is_held()
            or (to_fetch and releases.record.active)
        ):
            releases.line_up()
        while await releases.changed.until(lambda: self._given and not releases.bundle):
            await first_of(self._follow(), releases.changed.until(lambda: releases.bundle))
            self._status.clear("local model")

    async def take_in(self) -> Stored:
        """Copy the files as they are now into the store. Call it with `turn` held."""
        if not self._given:
            raise ModelError("the device's settings name no model to go back to")
        path = await pull.obtain(self._given, self._settings.state_dir)
        return await self._releases.on_disk(self._copy, path)

    def _is_held(self) -> bool:
        active, path = (
            self._releases.record.active,
            pull.find(self._given, self._settings.state_dir),
        )
        return active is not None and active.source == str(path)

    async def _follow(self) -> None:
        path = await self._fetch()
        fingerprint = await asyncio.to_thread(_fingerprint, path)
        if self._is_held():  # there is no hurry, and the files may be half copied
            fingerprint = await _settled(path)
        while True:
            # A change at any point makes what is being tried out of date.
            await first_of(self._take(fingerprint), _changed(path, fingerprint))
            fingerprint = await _settled(path)

    async def _fetch(self) -> Path:
        waits = backoff(8, 600)
        while True:
            try:
                return await pull.obtain(self._given, self._settings.state_dir)
            except (AgentError, BackendError) as error:
                self._lead_with_error(error)
                await asyncio.sleep(next(waits))

    async def _take(self, fingerprint: str) -> None:
        """Never returns."""
        self._status.clear("local model")
        if held := self._is_held():
            self._releases.line_up()
        if held and await self._trials.recovered():
            await self._try_beside(fingerprint)
        else:
            await self._serve_unproven()
        await asyncio.Future()

    async def _serve_unproven(self) -> None:
        """With nothing to lose, every file gets the patience that a serving model has."""
        releases = self._releases
        async with releases.turn:
            try:
                model = await self.take_in()
            except ModelError as error:
                self._lead_with_error(error)
                return
            releases.line_up(release := await releases.release(model))
            await releases.prune()
        await self._lineup.changed.until(lambda: self._trials.is_serving(release))
        async with releases.turn:
            await releases.release(model)  # pruning forgot it, as it was not yet recorded
            await releases.promote(model)
            await releases.prune()

    async def _try_beside(self, fingerprint: str) -> None:
        releases = self._releases
        async with releases.turn:
            try:
                model = await self.take_in()
                if model != releases.record.active:
                    await self._try(model, fingerprint)
                else:  # taking it in has mended the copy, if that was damaged
                    await releases.release(model)
                    releases.line_up()
            except (ModelError, FailedTrialError) as error:
                message = f"{error}; the model from before keeps serving"
                self._status.report("local model", "model_rejected", message)
            await releases.prune()

    async def _try(self, model: Stored, fingerprint: str) -> None:
        releases, before = self._releases, self._releases.record.suspect
        attempts = before.attempts if before and before.fingerprint == fingerprint else 0
        if before and attempts >= MAX_ATTEMPTS:
            raise ModelError(before.reason)
        reason = f"trying {model.source} was cut short {MAX_ATTEMPTS} times"
        await releases.remember(
            suspect=Suspect(fingerprint=fingerprint, attempts=attempts + 1, reason=reason)
        )
        release = await releases.release(model)
        try:
            async with self._trials.passed(release, Terms(self._settings.updates.probation)):
                await releases.promote(model, suspect=None)
        except FailedTrialError as error:
            for_good = Suspect(fingerprint=fingerprint, attempts=MAX_ATTEMPTS, reason=str(error))
            await releases.remember(suspect=for_good if error.crashed else None)
            raise

    def _lead_with_error(self, error: Exception) -> None:
        self._releases.line_up(Release([], Path(), "", error=str(error)))

    def _copy(self, path: Path) -> Stored:
        candidates = find_candidates(path, self._settings.backend)
        best, copied = candidates[0], False
        key = text_digest("".join(candidate.digest for candidate in candidates))
        # A framework's checkpoint may be a whole tree of files that we know nothing of.
        if not (is_server(path) or is_code(best.file.name)):
            files = {file.relative_to(best.root).as_posix(): file for file in model_files(path)}
            try:
                key, copied = self._releases.store.copy(files), True
            except OSError as error:
                log.warning("serving the model in place", cause=error.strerror)
                key = _fingerprint(path)
        return Stored(key=key, contents=key, name=best.name, source=str(path), copied=copied)


async def _changed(path: Path, fingerprint: str) -> None:
    while await asyncio.to_thread(_fingerprint, path) == fingerprint:
        await asyncio.sleep(LOOK_SECONDS)


async def _settled(path: Path) -> str:
    looks: list[str] = []
    while True:
        looks = [*looks[-SETTLED_LOOKS:], await asyncio.to_thread(_fingerprint, path)]
        if looks.count(looks[-1]) > SETTLED_LOOKS:
            return looks[-1]
        await asyncio.sleep(LOOK_SECONDS)


def _fingerprint(path: Path) -> str:
    """Changes whenever the files do, without reading them."""
    try:
        stats = [(file, file.stat()) for file in model_files(path)]
    except (ModelError, OSError) as error:
        return text_digest(str(error))
    return text_digest(repr([(file, s.st_ino, s.st_size, s.st_ctime_ns) for file, s in stats]))
