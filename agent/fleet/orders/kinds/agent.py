"""Orders to install a release of the agent, or to go back from one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agent.fleet.devices import Device
from agent.fleet.orders.bundles.packing import Release
from agent.fleet.orders.kinds.bundle import BundleRequest
from agent.models.discovery import sha256
from agent.signing.orders import Addressed, AgentOrder, BundleRef
from agent.upgrades import wheels


class AgentRequest(BundleRequest):
    order_type = AgentOrder
    topic = "agent"
    noun, deployed = "this release", "upgrade"

    def pack(self, files: Sequence[Path], scratch: Path, url: str | None) -> Release:
        """Make the bundle that this request installs."""
        version = wheels.pack(files, archive := scratch / "wheels.zip")
        size, digest = archive.stat().st_size, sha256(archive)
        bundle = BundleRef(name="edge-agent", version=version, size=size, sha256=digest)
        self.use(release := Release(archive, bundle, backends=frozenset()), url)
        return release

    def title(self) -> str:
        return "Reset to the installed release" if self.action == "reset" else super().title()

    def order(self, to: Device, **fields: Any) -> AgentOrder:
        bundle = self.bundle or self.leaving.get(to.name)
        return AgentOrder(action=self.action, software="edge-agent", bundle=bundle, **fields)

    def obstacle(self, device: Device) -> str | None:
        if device.status and not device.status.get("remote_upgrades"):
            return "it takes no upgrades; set updates.upgrade_keys in its file, on 0.3 or later"
        return None

    def undoing(self, sent: Mapping[str, Addressed]) -> "AgentRequest":
        return AgentRequest("revert", self.bundle)

    def running(self, device: Device) -> str:
        return f"edge-agent {device.status['version'] if device.status else 'of no known release'}"
