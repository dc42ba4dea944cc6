"""What orders for a model and for the agent share: a bundle to install, or one to leave."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from agent.fleet.devices import Device
from agent.fleet.orders.bundles import chunks, revert
from agent.fleet.orders.bundles.packing import Release
from agent.fleet.orders.outcomes import NEVER_HEARD_OF
from agent.fleet.orders.request import Lapse, Request
from agent.fleet.table import plain
from agent.fleet.watcher import FleetWatcher
from agent.signing.orders import Action, BundleOrder, BundleRef


@dataclass
class BundleRequest(Request):
    action: Action
    bundle: BundleRef | None = None  # the one to install, or to leave
    expires: Lapse = None
    from_version: str | None = None  # A revert leaves this version, or else the newest.
    leaving: dict[str, BundleRef] = field(default_factory=dict)  # by device, in a revert
    upload_from: chunks.ChunkTopics | None = None

    order_type: ClassVar[type[BundleOrder]]
    deployed: ClassVar[str]  # as in "it reports no deployed model"
    must_reach_all = False
    is_sent_again = True
    is_named = False  # The chunks of named models have a topic of their own.

    @abstractmethod
    def running(self, device: Device) -> str:
        """Return the name and version of the release that the device last reported."""

    def title(self) -> str:
        if self.action == "reset":
            return "Reset to the local model"
        named = [self.bundle] if self.bundle else self.leaving.values()
        releases = ", ".join(sorted({revert.title(bundle) for bundle in named}))
        if self.action == "install":
            return releases
        return f"Revert from {releases}" if releases else "Revert"

    def use(self, release: Release, url: str | None) -> None:
        """Choose the release, which devices fetch from the URL or else from the broker."""
        self.bundle, self.backends = release.ref.model_copy(update={"url": url}), release.backends
        if self.action == "install" and not url:
            self.upload_from = chunks.ChunkTopics(release.ref, release.archive, self.is_named)

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        if self.action != "revert" or self.bundle:
            return {}
        held = {device.name: self.topics_of(device) for device in devices}
        self.leaving = revert.choose(held, self.from_version, self.order_type)
        return {d.name: self._why_left_alone(d) for d in devices if d.name not in self.leaving}

    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        return {device.name: plain(self.running(device), 200) for device in devices if device.known}

    def is_held(self, device: Device) -> bool:
        state = self.topics_of(device).state
        return bool(state and self.bundle and state["bundle"] == self.bundle.sha256)

    def is_met(self, device: Device) -> bool:
        state = self.topics_of(device).state
        bundle = self.bundle if self.action == "install" else None
        if not (bundle and device.reachable and state and (active := state["active"])):
            return False
        reported = state["state"], state["bundle"], active["name"], active["version"]
        wanted = "active", bundle.sha256, bundle.name, bundle.version
        return reported == wanted and not state.get("comparing")

    async def upload(self, watcher: FleetWatcher) -> None:
        if self.upload_from:
            await self.upload_from.upload(watcher.settings)

    async def clean_up(self, watcher: FleetWatcher) -> None:
        await chunks.sweep(watcher.settings, self.is_named)

    def _why_left_alone(self, device: Device) -> str:
        if not device.known:
            return NEVER_HEARD_OF
        if not (self.topics_of(device).state or {}).get("bundle"):
            return f"left alone: it reports no {self.deployed} to revert"
        return f"left alone: it runs {plain(self.running(device), 200)}"
