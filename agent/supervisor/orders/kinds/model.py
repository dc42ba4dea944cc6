"""Signed orders for one model: to install a bundle, to revert, or to return to the local files."""

import asyncio
import contextlib
from typing import Any

from agent.errors import AgentError
from agent.protocol.messages import OrderState
from agent.protocol.topics import DEFAULT_MODEL, model_levels
from agent.signing.orders import BundleRef, Order, OrderError, claimed_as
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.download import BundleDownload
from agent.supervisor.orders.kind import Change, Progress, SignedKind
from agent.supervisor.orders.kinds.model_change import ModelChange
from agent.supervisor.orders.kinds.model_releases import ModelReleases
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job, on_disk
from agent.supervisor.serving.models import about
from agent.supervisor.serving.release import Release
from agent.supervisor.settings.live import LiveSettings
from agent.system.tasks import first_of


class DeployedModel(SignedKind):
    order_type = Order

    def __init__(
        self,
        releases: ModelReleases,
        live: LiveSettings,
        connection: BrokerConnection,
        status: Status,
    ) -> None:
        self.topic, self.record = model_levels(releases.serving.name), releases.record
        self._releases, self._live = releases, live
        self._connection, self._status = connection, status

    def check_address(self, order: Order) -> None:
        if (model := order.model or DEFAULT_MODEL) != self._releases.serving.name:
            raise OrderError(f"the order is for another model, {model}", order.serial)

    def first_state(self, order: Order) -> OrderState:
        return "downloading" if order.action == "install" else "checking"

    def change(self, job: Job) -> Change:
        return _Deployment(job, self._releases, self._live, self._connection)

    def state(self) -> dict[str, Any]:
        saved = self._releases.record.saved
        state = {"active": self._releases.serving.shown.model, "bundle": saved.bundle}
        if saved.previous and saved.previous.deployed:
            state["previous"] = saved.previous.key
        return state | ({"comparing": True} if saved.reference else {})

    async def run(self, lifecycle: Lifecycle) -> None:
        await first_of(self._releases.run(), self._follow_comparisons(), self._mend(lifecycle))

    async def _mend(self, lifecycle: Lifecycle) -> None:
        """Fetch the active bundle again if its copy stays damaged, between orders."""
        releases = self._releases

        def is_due() -> bool:
            damaged = [each.stored.key for each in releases.held if each.error]
            return releases.record.value.bundle in damaged and not lifecycle.is_pending

        async def fetch_again() -> None:
            await asyncio.sleep(releases.recheck_seconds)
            with contextlib.suppress(AgentError, OSError):  # the damage is reported already
                record = releases.record.value
                bundle = claimed_as(Order, (record.in_force or "").encode()).bundle
                if bundle and bundle.sha256 == record.bundle:
                    await _download(bundle, releases, self._connection, lambda share: None)
                    await releases.examine()

        while await releases.changed.until(is_due):
            await first_of(fetch_again(), releases.changed.until(lambda: not is_due()))

    async def _follow_comparisons(self) -> None:
        """A release that could not be compared on probation still goes if it proves to be blind."""
        releases, machine = self._releases, self._releases.serving.machine

        def is_decided() -> bool:
            reference, compared = releases.reference, machine.compared
            if (
                not (reference and compared)
                or machine.trial
                or machine.held.releases != releases.held
            ):
                return False
            is_back = machine.serving and not machine.serves(releases.held[0])
            return bool(is_back or not (compared.blind and releases.can_serve))

        while await releases.changed.until(is_decided):
            assert machine.compared
            self._conclude_comparison(machine.compared.blind, machine.compared.note)
            releases.line_up()
            await releases.prune()

    def _conclude_comparison(self, blind: str | None, note: str | None) -> None:
        releases, record = self._releases, self._releases.record.value
        fields: dict[str, Any] = {"reference": None}
        if blind and (reference := releases.reference):
            fields |= releases.promoting(reference, is_new=False)
            fields["in_force"] = record.orders.get(reference.stored.key)
        slot, job = ("job", record.job) if record.bundle else ("local", record.local)
        if job and job.state == "active" and (slot == "local" or job.payload == record.in_force):
            verdict = {"state": "rolled_back", "reason": blind, "code": "blind"}
            fields[slot] = job.model_copy(update=verdict if blind else {"reason": note})
        elif blind:  # The state topic now tells of a later order, so this becomes a problem.
            name, message = releases.serving.name, f"{blind}; the model from before serves again"
            self._status.report_for_a_while(f"blind {name}", "model_rejected", about(name, message))
        releases.record.change(**fields)


class _Deployment(ModelChange):
    def __init__(
        self, job: Job, releases: ModelReleases, live: LiveSettings, connection: BrokerConnection
    ) -> None:
        self._job, self._connection = job, connection
        order = self._order = claimed_as(Order, job.payload.encode())
        super().__init__(releases, live)
        self._is_revert = order.action == "revert" and releases.record.value.previous is not None
        self.is_new = order.action == "install" and not job.inherited
        self.has_probation = not (self._is_revert or job.inherited)
        self.compare = order.compare is not False
        self.min_fps = order.min_fps if self.has_probation else None

    async def obtain(self, progress: Progress) -> Release | None:
        record, bundle = self._releases.record.value, self._order.bundle
        if self._order.action == "install" and bundle:
            self.is_waiting = True
            release = await self._stored(bundle)
            release = release or await _download(bundle, self._releases, self._connection, progress)
            self.is_waiting = False
            return release
        if record.bundle is None or (bundle and bundle.sha256 != record.bundle):
            self.note = "nothing to do, as it does not run that deployed model"
            self.code = "nothing_to_do"
            return None
        if self._is_revert and record.previous:
            return await on_disk(self._releases.files.examine, record.previous)
        return await self._releases.copy_local()

    def kept(self) -> dict[str, Any]:
        if self.release is None:
            return {}
        order = (
            self._releases.record.value.orders.get(self.release.stored.key)
            if self._is_revert
            else None
        )
        return super().kept() | {"in_force": order or self._job.payload, "incomplete": False}

    async def _stored(self, bundle: BundleRef) -> Release | None:
        """Return this bundle if it is on disk. With no record, trust its folder's name."""
        record, files = self._releases.record.value, self._releases.files
        held = [each.stored for each in self._releases.held if each.stored.key == bundle.sha256]
        if not (held or record.incomplete):
            return None
        digests = await on_disk(files.store.digests, bundle.sha256)
        release = await on_disk(files.examine_bundle, bundle, digests)
        is_whole = not held or release.stored.contents == held[0].contents
        return release if digests and is_whole and not release.error else None


async def _download(
    bundle: BundleRef, releases: ModelReleases, connection: BrokerConnection, progress: Progress
) -> Release:
    files, named = releases.files, releases.serving.name != DEFAULT_MODEL
    progress(0)
    file = await on_disk(files.store.download_file, bundle.sha256, bundle.size)
    download = BundleDownload(bundle, file, connection, named)
    await download.run(releases.settings.updates.stall_timeout, progress)
    progress(None)
    return await on_disk(files.unpack, file, bundle)
