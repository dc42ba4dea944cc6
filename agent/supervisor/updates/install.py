"""Carrying out one verified order: steps two to five."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent.config.settings import Updates
from agent.errors import AgentError, ModelError
from agent.logs import log
from agent.messages import OrderState
from agent.models.record import Job, Stored
from agent.signing.orders import BundleRef, Order
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.trial import MAX_ATTEMPTS, FailedTrialError, Terms, Trials
from agent.supervisor.updates.download import BundleDownload
from agent.supervisor.updates.local_files import LocalModel
from backends.contract import BackendError

MAX_REASON_LENGTH = 1000
PROGRESS_STEPS = 20  # each costs a message

Show = Callable[[Job, float | None], None]  # with the progress of a download


class OrderInstaller:
    """A verdict is on disk before it is shown, in the same write as the model that it names."""

    _job: Job

    def __init__(
        self,
        settings: Updates,
        connection: BrokerConnection,
        releases: InstalledModels,
        trials: Trials,
        local: LocalModel,
        show: Show,
    ) -> None:
        self._settings, self._connection, self._show = settings, connection, show
        self._releases, self._trials, self._local = releases, trials, local

    async def run(self, order: Order, job: Job, serials: dict[str, int]) -> None:
        releases, self._job = self._releases, job
        try:
            await self._must_remember(job=job, serials=serials)
            if job.attempts >= MAX_ATTEMPTS:
                raise ModelError(f"the device went down {MAX_ATTEMPTS} times while trying it")
            if order.action == "install" and order.bundle:
                await self._install(order.bundle, order.min_fps)
            else:
                await self._go_back(order)
        except FailedTrialError as error:
            await releases.remember(job=self._advance(error.verdict, str(error)))
            await self._trials.recovered()
        except (AgentError, BackendError) as error:
            await releases.remember(job=self._advance("rejected", str(error)))
        except OSError as error:
            reason = f"cannot store the model: {error.strerror}"
            await releases.remember(job=self._advance("rejected", reason))
        except Exception as error:  # the order is on disk, and would end every later start too
            log.exception("an update failed")
            reason = f"an error in edge-agent, {type(error).__name__}; see the device's log"
            await releases.remember(job=self._advance("rejected", reason))
        await self.tidy_up()
        self._show(self._job, None)

    async def tidy_up(self) -> None:
        releases = self._releases
        async with releases.turn:
            await releases.prune()
        with contextlib.suppress(OSError):
            await releases.on_disk(releases.store.clear_downloads)

    async def _install(self, bundle: BundleRef, min_fps: float | None) -> None:
        releases = self._releases
        named = {"name": bundle.name, "version": bundle.version}
        held = await releases.whole_copy(bundle.sha256)
        archive = None if held else await self._fetch(bundle)
        self._show(self._advance("checking"), None)
        async with releases.turn:
            if held:
                model = held.model_copy(update=named)
            else:
                contents = await releases.on_disk(releases.store.unpack, archive, bundle.sha256)
                model = Stored(key=bundle.sha256, contents=contents, **named)  # type: ignore[arg-type]
            await self._try(model, self._settings.probation, min_fps)

    async def _go_back(self, order: Order) -> None:
        releases = self._releases
        async with releases.turn:
            previous, leaving = releases.record.previous, releases.bundle
            if leaving is None or (order.bundle and order.bundle.sha256 != leaving):
                reason = "nothing to do, as it does not run that deployed model"
                await releases.remember(job=self._advance("active", reason))
                await self._trials.recovered()
            elif order.action == "revert" and previous:
                # It has had its probation, and the model that is left is no fallback.
                await self._try(previous, 0, None, previous=None)
            else:
                model = await self._local.take_in()
                await self._try(model, self._settings.probation, order.min_fps, previous=None)

    async def _fetch(self, bundle: BundleRef) -> Path:
        def show_progress(share: float) -> None:
            self._show(self._job, int(share * PROGRESS_STEPS) / PROGRESS_STEPS)

        releases = self._releases
        file = await releases.on_disk(releases.store.download_file, bundle.sha256, bundle.size)
        await BundleDownload(bundle, file, self._connection).run(
            self._settings.stall_timeout, show_progress
        )
        return file

    async def _try(
        self, model: Stored, seconds: float, min_fps: float | None, **changes: Any
    ) -> None:
        releases = self._releases
        release = await releases.release(model)
        if model == releases.record.active and self._trials.is_serving(release):
            await releases.remember(job=self._advance("active"))
            return
        self._job = self._job.model_copy(update={"attempts": self._job.attempts + 1})
        await self._must_remember(job=self._job)
        terms = Terms(
            seconds, min_fps, lambda note: self._show(self._advance("probation", note), None)
        )
        async with self._trials.passed(release, terms):
            await releases.promote(model, job=self._advance("active", self._job.reason), **changes)

    async def _must_remember(self, **changes: Any) -> None:
        if not await self._releases.remember(**changes):
            raise ModelError(self._releases.unsaved)

    def _advance(self, state: OrderState, reason: str | None = None) -> Job:
        reason = reason and reason[:MAX_REASON_LENGTH].encode(errors="replace").decode()
        self._job = self._job.model_copy(update={"state": state, "reason": reason})
        return self._job
