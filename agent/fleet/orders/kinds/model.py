"""Orders to install a model, or to go back from one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.fleet.devices import Device
from agent.fleet.orders.bundles import chunks, revert
from agent.fleet.orders.bundles.packing import Release
from agent.fleet.orders.outcomes import NEVER_HEARD_OF
from agent.fleet.orders.request import Lapse, Request
from agent.fleet.table import plain
from agent.fleet.watcher import FleetWatcher
from agent.protocol.topics import DEFAULT_MODEL, model_levels
from agent.signing.orders import Action, Addressed, BundleRef, Order


@dataclass
class ModelRequest(Request):
    action: Action
    bundle: BundleRef | None = None  # the one to install, or to leave
    model: str = DEFAULT_MODEL
    expires: Lapse = None
    min_fps: float | None = None
    compare: bool = True  # whether the device compares the model with the one that it serves
    from_version: str | None = None  # that a revert with no bundle leaves; else the newest
    leaving: dict[str, BundleRef] = field(default_factory=dict)  # by device, in such a revert
    upload_from: chunks.ChunkTopics | None = None

    order_type = Order
    noun = "this bundle"
    must_reach_all = False
    is_sent_again = True

    def __post_init__(self) -> None:
        self.topic, self.is_named = model_levels(self.model), self.model != DEFAULT_MODEL

    def use(self, release: Release, url: str | None) -> None:
        """Devices fetch it from the URL, or else from the broker."""
        self.bundle, self.backends = release.ref.model_copy(update={"url": url}), release.backends
        if self.action == "install" and not url:
            self.upload_from = chunks.ChunkTopics(release.ref, release.archive, self.is_named)

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        if self.action != "revert" or self.bundle:
            return {}
        held = {device.name: self.topics_of(device) for device in devices}
        self.leaving = revert.choose(held, self.from_version)
        return {d.name: self._why_left_alone(d) for d in devices if d.name not in self.leaving}

    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        return {device.name: self._running(device) for device in devices if device.known}

    def order(self, to: Device, **fields: Any) -> Order:
        return Order(
            action=self.action,
            model=self.model if self.is_named else None,
            bundle=self.bundle or self.leaving.get(to.name),
            min_fps=self.min_fps,
            compare=None if self.compare else False,
            **fields,
        )

    def obstacle(self, device: Device) -> str | None:
        status = device.status
        if not (self.is_named and status) or self.topics_of(device).state:
            return None
        starting = any(problem["code"] == "starting" for problem in status["problems"])
        if "models" in status and (starting or not device.reachable):
            return None  # it may yet report one
        if self.model in status.get("models", {}):
            return f"it reports nothing on {self.topic}/state; check the broker's ACL"
        return f"it has no model named {self.model}; add that to `models` in its settings"

    def is_held(self, device: Device) -> bool:
        state = self.topics_of(device).state
        return bool(state and self.bundle and state["bundle"] == self.bundle.sha256)

    def is_met(self, device: Device) -> bool:
        state = self.topics_of(device).state
        bundle = self.bundle if self.action == "install" else None
        if not (bundle and device.reachable and state and (model := state["active"])):
            return False
        reported = state["state"], state["bundle"], model["name"], model["version"]
        wanted = "active", bundle.sha256, bundle.name, bundle.version
        return reported == wanted and not state.get("comparing")

    def undoing(self, sent: Mapping[str, Addressed]) -> "ModelRequest":
        return ModelRequest("revert", self.bundle, self.model)

    async def upload(self, watcher: FleetWatcher) -> None:
        if self.upload_from:
            await self.upload_from.upload(watcher.settings)

    async def clean_up(self, watcher: FleetWatcher) -> None:
        await chunks.sweep(watcher.settings, self.is_named)

    def _why_left_alone(self, device: Device) -> str:
        if not device.known:
            return NEVER_HEARD_OF
        if not (self.topics_of(device).state or {}).get("bundle"):
            return "left alone: it reports no deployed model to revert"
        return f"left alone: it runs {self._running(device)}"

    def _running(self, device: Device) -> str:
        """The name and version of the model that it last reported."""
        state, status = self.topics_of(device).state, device.status
        model = (state and state["active"]) or (status and not self.is_named and status["model"])
        return plain(f"{model['name']} {model['version']}", 200) if model else "no known model"
