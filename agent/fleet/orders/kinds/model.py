"""Orders to install a model, or to go back from one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent.fleet.devices import Device
from agent.fleet.orders.kinds.bundle import BundleRequest
from agent.protocol.topics import DEFAULT_MODEL, model_levels
from agent.signing.orders import Addressed, Order


@dataclass
class ModelRequest(BundleRequest):
    model: str = DEFAULT_MODEL
    min_fps: float | None = None
    compare: bool = True  # whether the device compares the model with the one that it serves

    order_type = Order
    noun, deployed = "this bundle", "deployed model"

    def __post_init__(self) -> None:
        self.topic, self.is_named = model_levels(self.model), self.model != DEFAULT_MODEL

    def title(self) -> str:
        return f"{self.model}: {super().title()}" if self.is_named else super().title()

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
            return None  # It may yet report a model of that name.
        if self.model in status.get("models", {}):
            return f"it reports nothing on {self.topic}/state; check the broker's ACL"
        if self.action == "install" and device.takes_settings and "fixed" in status:  # 0.3 or later
            return None  # The order itself adds the name.
        return f"it has no model named {self.model}; add that to `models` in its settings"

    def undoing(self, sent: Mapping[str, Addressed]) -> "ModelRequest":
        return ModelRequest("revert", self.bundle, model=self.model)

    def running(self, device: Device) -> str:
        state, status = self.topics_of(device).state, device.status
        model = (state and state["active"]) or (status and not self.is_named and status["model"])
        return f"{model['name']} {model['version']}" if model else "no known model"
