"""Signed orders for the agent's own release: to install wheels, to revert, or to reset.

An upgrade passes through the lifecycle twice. The old release fetches the new one, records a trial
and restarts. The new release finds the order unfinished, and takes it through its probation.
"""

import asyncio
import os
from typing import Any

from agent import __version__
from agent.config.settings import Settings
from agent.errors import AgentError
from agent.protocol.messages import OrderState
from agent.signing.orders import AgentOrder, claimed_as
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.download import BundleDownload
from agent.supervisor.orders.health import MAX_CONNECT_SECONDS, DeviceHealth
from agent.supervisor.orders.kind import (
    Change,
    OrderFailedError,
    Progress,
    RestartNeeded,
    SignedKind,
)
from agent.supervisor.orders.kinds.agent_files import AgentFiles
from agent.supervisor.orders.kinds.agent_record import AgentRecord, Launch, Release, Trial
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job, RecordKeeper, on_disk
from agent.system.tasks import first_of
from agent.upgrades import launcher
from agent.upgrades.state_dir import is_private
from backends.table import BACKENDS

NAME = "edge-agent"


class AgentUpgrades(SignedKind):
    topic, order_type, key_list = "agent", AgentOrder, "upgrade"

    def __init__(
        self, settings: Settings, health: DeviceHealth, connection: BrokerConnection, status: Status
    ) -> None:
        self.record = RecordKeeper(settings.state_dir / launcher.RECORD, AgentRecord, status)
        self.files = AgentFiles(settings.state_dir, settings.worker.load_timeout)
        self.launch = Launch.current()
        self.settings, self.health, self.connection = settings, health, connection
        self.changed, self._status = status.changed, status
        self.has_begun_trial = False

    @property
    def running(self) -> Release | None:
        """The upgrade that is in force. It is None in a trial, or if it could not be started."""
        active: Release | None = self.record.value.active
        return active if active and active.key == self.launch.key else None

    def first_state(self, order: AgentOrder) -> OrderState:
        return "downloading" if order.action == "install" else "checking"

    def change(self, job: Job) -> Change:
        if job.state != "probation":
            return _Preparation(job, self)
        if job.serial != self.launch.trial:
            raise OrderFailedError(self.launch.failure or "the launcher did not start it")
        return _Probation(job, self)

    def state(self) -> dict[str, Any]:
        saved = self.record.saved
        is_damaged = saved.active and not (self.running or self.launch.trial)
        return {
            "active": {"name": NAME, "version": __version__},
            "installed": self.launch.installed,
            "bundle": saved.active.key if saved.active and not is_damaged else None,
            **({"previous": saved.previous.key} if saved.previous else {}),
        }

    async def run(self, lifecycle: Lifecycle) -> None:
        await self.changed.until(lambda: self.record.is_read)
        if self.launch.trial:
            await self.changed.until(self._is_trial_over)
        else:
            self._check_active_release()
            await first_of(self.changed.until(lambda: self.has_begun_trial), self._prune(lifecycle))
        raise RestartNeeded

    def _is_trial_over(self) -> bool:
        job = self.record.saved.job
        return self.record.is_saved and not (job and job.state == "probation")

    def _check_active_release(self) -> None:
        active = self.record.value.active
        if active and launcher.is_outdated(active.model_dump(), self.launch.installed):
            self.record.change(active=None, previous=None, in_force=None)
        elif active and not self.running:
            cause = self.launch.damage or self.obstacle() or "its record could not be read"
            message = f"release {active.version} was not started, as {cause}; send it again"
            self._status.report("release", "release_not_started", message)

    def obstacle(self) -> str | None:
        """Why the launcher would not start a release from our state directory."""
        state_dir = self.settings.state_dir.resolve()
        if self.launch.state_dir != state_dir:
            return f"the launcher does not find {state_dir} (name it with --state-dir)"
        if os.path.lexists(state_dir) and not is_private(state_dir / launcher.RELEASES):
            return f"another user can write to {state_dir}, or to a folder above it"
        return None

    async def _prune(self, lifecycle: Lifecycle) -> None:
        while await self.changed.until(lambda: self.record.is_saved and not lifecycle.is_pending):
            record = self.record.value
            if record.job and (not record.incomplete or record.active):
                kept = [each.key for each in (record.active, record.previous) if each]
                await on_disk(self.files.prune, [self.launch.key, *kept])
            await self.changed.until(lambda: self.record.value.job is not record.job)  # noqa: B023


class _Preparation(Change):
    """The old release's part. If all goes well, it ends in a restart and not in a verdict."""

    def __init__(self, job: Job, kind: AgentUpgrades) -> None:
        self._job, self._kind, self._record = job, kind, kind.record
        self._order = claimed_as(AgentOrder, job.payload.encode())
        self._target: Release | None = None

    async def fetch(self, progress: Progress) -> None:
        kind, order, running = self._kind, self._order, self._kind.running
        if kind.launch.trial:  # This order has replaced the one on probation, so we restart first.
            await asyncio.Future()
        names_it = running and order.bundle and order.bundle.sha256 == running.key
        if order.action == "install":
            self.is_needless = bool(names_it)
        elif not (names_it if order.action == "revert" else running):
            self.is_needless, self.code = True, "nothing_to_do"
            self.note = "nothing to do, as it does not run that upgrade"
        if self.is_needless:
            return
        if obstacle := kind.obstacle():
            raise OrderFailedError(obstacle)
        self.is_waiting = True
        try:
            self._target = await self._obtain(progress)
        except OSError as error:
            raise OrderFailedError(f"cannot store the release: {error.strerror}") from None
        await kind.connection.catch_up()  # With no broker, the new release would have to fail.
        self.is_waiting = False

    async def _obtain(self, progress: Progress) -> Release | None:
        kind, bundle = self._kind, self._order.bundle
        if self._order.action != "install" or not bundle:
            return self._record.value.previous if self._order.action == "revert" else None
        progress(0)
        file = await on_disk(kind.files.download_file, bundle)
        download = BundleDownload(bundle, file, kind.connection)
        await download.run(kind.settings.updates.stall_timeout, progress)
        progress(None)
        version = await kind.files.unpack(file, bundle.sha256)
        return Release(key=bundle.sha256, version=version, installed=kind.launch.installed)

    async def apply(self) -> None:
        kind, target = self._kind, self._target
        await kind.files.rehearse(kind.launch.key, target.key if target else None)
        job = self._record.value.job.model_copy(update={"state": "probation"})
        self._record.change(job=job, trial=self._trial())
        if error := await self._record.flush():
            raise OrderFailedError(error)
        kind.has_begun_trial = True
        kind.changed.fire()
        await asyncio.Future()

    def _trial(self) -> Trial:
        health = self._kind.health
        now, patience = health.now(), health.start_seconds
        return Trial(
            release=self._target,
            patience=patience,
            # The release itself has given up on a model, a camera or the broker before this.
            deadline=health.probation_seconds + 3 * patience + min(patience, MAX_CONNECT_SECONDS),
            previous=self._kind.running if self._order.action == "install" else None,
            sources=sorted(now.working),
            backends={name: m.model["backend"] for name, m in now.models.items() if m.model},
            fallbacks=[name for name, shown in now.models.items() if shown.problem],
        )

    def kept(self) -> dict[str, Any]:
        if self._order.action == "reset":  # It also gives up a release that could not be started.
            return {"active": None, "previous": None, "orders": {}, "in_force": self._job.payload}
        return {"in_force": self._job.payload} if self._order.action == "install" else {}


class _Probation(Change):
    """The new release's part. Its verdict is published after the restart that follows."""

    is_urgent = True

    def __init__(self, job: Job, kind: AgentUpgrades) -> None:
        self._job, self._kind, self._connection = job, kind, kind.connection
        self._trial: Trial = kind.record.value.trial
        self.worked_before = self._trial.sources
        self._is_install = claimed_as(AgentOrder, job.payload.encode()).action == "install"
        self.has_probation = self._is_install
        self._is_echoed = False

    async def apply(self) -> None:
        """The launcher has done the switch. What is left is to check that orders still reach us."""
        kind, topic = self._kind, self._connection.topics("agent", "state")
        async with self._connection.listening([topic], self._hear_state):
            await kind.changed.until(lambda: not self._why_cut_off(), self._trial.patience)
        if reason := self._why_cut_off():
            raise OrderFailedError(reason)
        try:
            await kind.files.practise(kind.launch.key)
        except AgentError as error:
            raise OrderFailedError(f"it could not take the next upgrade: {error}") from None

    def _hear_state(self, topic: str, payload: bytes, retained: bool) -> None:
        """An acknowledgement would prove less, as MQTT 3.1.1 gives one to a refused message too."""
        self._is_echoed |= self._connection.boot.encode() in payload
        self._kind.changed.fire()

    def _why_cut_off(self) -> str | None:
        client, kind = self._connection.client, self._kind
        if not (client and self._is_echoed):
            cause = self._connection.failure or "agent/state did not come back; check the ACL"
            return f"it cannot reach the broker: {cause}"
        if client.limits.retain and not (kind.has_heard_order or self._job.inherited):
            return "it could not take the next upgrade, as it hears nothing on agent/desired"
        return None

    def is_proven(self) -> bool:
        """A model that has only fallen back to a slower backend is lost too."""
        if not self._is_install:
            return True
        models = self._kind.health.now().models
        for name, backend in self._trial.backends.items():
            if not ((shown := models.get(name)) and shown.wanted):
                continue
            if not (shown.model or shown.why_stopped):
                return False  # It is still being loaded.
            has_fallen_back = shown.problem and name not in self._trial.fallbacks
            if has_fallen_back or not shown.model or _rank(shown.model["backend"]) > _rank(backend):
                cause = f": {shown.problem['message']}" if shown.problem else ""
                raise OrderFailedError(f"the model {name} no longer runs on {backend}{cause}")
        return True

    def kept(self) -> dict[str, Any]:
        record = self._kind.record.value
        release, previous = self._trial.release, self._trial.previous
        returned_to = record.orders.get(release.key) if release and not self._is_install else None
        return {
            "active": release,
            "previous": previous,
            "in_force": returned_to or self._job.payload,
            "orders": {previous.key: record.in_force} if previous and record.in_force else {},
            "trial": None,
            "incomplete": False,
        }

    async def settle(self) -> None:
        """Unless it was only interrupted, the kind asks for a restart once the record is saved."""
        if self._kind.record.value.job.state != "probation":
            await asyncio.Future()


def _rank(backend: str) -> int:
    """Lower is better."""
    return next((rank for rank, name in enumerate(BACKENDS) if name == backend), len(BACKENDS))
