"""What is asked of devices. The sender and the rollout treat a model and settings alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

from agent.fleet.devices import Device
from agent.fleet.orders.outcomes import Report
from agent.protocol.topics import DEFAULT_MODEL, model_levels
from agent.signing.orders import Action, Addressed, BundleRef, Order

Lapse = datetime | timedelta | None  # a span starts when each order is signed


class AnyRequest(Protocol):
    """Orders, but for their devices and serials."""

    @property
    def topic(self) -> str:
        """Of a device: the one that `desired` and `state` lie under."""

    @property
    def noun(self) -> str: ...

    @property
    def expires(self) -> Lapse: ...

    def order(self, to: Device, **fields: Any) -> Addressed:
        """`fields` are its address, its serial and its expiry."""

    def report(self, device: Device) -> Report | None:
        """What the device says on `state`."""

    def standing(self, device: Device) -> Addressed | None:
        """What `desired` claims."""

    def obstacle(self, device: Device) -> str | None:
        """Why the device must not be sent its order now."""

    def is_held(self, device: Device) -> bool:
        """Whether the device has what is asked for, and would start with it."""

    def is_met(self, device: Device) -> bool:
        """Whether it is also online, and has no other order in hand."""

    def undoing(self, sent: Mapping[str, Addressed]) -> "AnyRequest":
        """The request that takes back these orders."""


@dataclass(frozen=True)
class Request:
    """For a model."""

    action: Action
    bundle: BundleRef | None = None
    expires: Lapse = None
    min_fps: float | None = None
    compare: bool = True  # whether the device compares the model with the one that it serves
    model: str = DEFAULT_MODEL  # the watcher must follow the same one

    noun = "this bundle"

    @property
    def topic(self) -> str:
        return model_levels(self.model)

    @property
    def is_named(self) -> bool:
        return self.model != DEFAULT_MODEL

    def order(self, to: Device, **fields: Any) -> Order:
        compare: Any = None if self.compare or _never_compares(to) else False
        fields["model"] = self.model if self.is_named else None
        return Order(
            action=self.action, bundle=self.bundle, min_fps=self.min_fps, compare=compare, **fields
        )

    def report(self, device: Device) -> Report | None:
        return device.model_state

    def standing(self, device: Device) -> Order | None:
        return device.order

    def obstacle(self, device: Device) -> str | None:
        status = device.status
        if not (self.is_named and status) or device.model_state:
            return None
        starting = any(problem["code"] == "starting" for problem in status["problems"])
        if "models" in status and (starting or not device.reachable):
            return None  # it may yet report one
        if self.model in status.get("models", {}):
            return f"it reports nothing on {self.topic}/state; check the broker's ACL"
        return f"it has no model named {self.model}; add that to `models` in its settings"

    def is_held(self, device: Device) -> bool:
        state = self.report(device)
        return bool(state and self.bundle and state["bundle"] == self.bundle.sha256)

    def is_met(self, device: Device) -> bool:
        state, bundle = self.report(device), self.bundle if self.action == "install" else None
        if not (bundle and device.reachable and state and (model := state["active"])):
            return False
        reported = state["state"], state["bundle"], model["name"], model["version"]
        return reported == ("active", bundle.sha256, bundle.name, bundle.version)

    def undoing(self, sent: Mapping[str, Addressed]) -> "Request":
        return Request("revert", self.bundle, model=self.model)


def _never_compares(device: Device) -> bool:
    """Release 0.1 does not, and would refuse an order with the field."""
    return device.status is not None and device.status["version"].startswith("0.1.")
