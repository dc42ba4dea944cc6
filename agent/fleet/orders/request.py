"""What a kind of order supplies. All else is the same for every kind."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, ClassVar

from agent.fleet.devices import Device
from agent.fleet.order_topics import OrderTopics
from agent.fleet.watcher import FleetWatcher
from agent.signing.orders import Addressed

Lapse = datetime | timedelta | None  # a span starts when each order is signed


class Request(ABC):
    """A change that the operator wants, from which each device's order is built."""

    order_type: ClassVar[type[Addressed]]
    noun: ClassVar[str]  # as in "it runs this bundle already"
    must_reach_all: ClassVar[bool] = True  # If so, a skipped device fails the command.
    is_sent_again: ClassVar[bool] = False  # If so, an unstaged run skips no device that has it.

    topic: str  # A device's `desired`, `state` and `in_force` lie under this level.
    expires: Lapse = None
    backends: Collection[str] | None = None  # A device needs one of these.

    @abstractmethod
    def order(self, to: Device, **fields: Any) -> Addressed:
        """Build one device's order. `fields` are its address, its serial and its expiry."""

    @abstractmethod
    def is_held(self, device: Device) -> bool:
        """Tell whether the device has what is asked for, and would start with it."""

    @abstractmethod
    def is_met(self, device: Device) -> bool:
        """Tell whether the device holds it, is online, and has no other order in hand."""

    @abstractmethod
    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, Any]:
        """Return what a dry run shows of each device."""

    def title(self) -> str:
        """Name the rollout, with no setting's value. An empty title keeps it off the record."""
        return ""

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        """Learn what the orders depend on. Returns the devices that get none, and why."""
        return {}

    def undoing(self, sent: Mapping[str, Addressed]) -> "Request | None":
        """Return the request that takes back these orders, if that can be done."""
        return None

    async def forward(self, orders: Mapping[str, bytes]) -> None:
        """Publish these signed orders elsewhere, by topic, before their devices can hear them."""
        return

    def beside(self, to: Device) -> dict[str, Any]:
        """Return the fields that travel beside the order, unsigned."""
        return {}

    def obstacle(self, device: Device) -> str | None:
        """Say why the device must not be sent its order, now that its turn has come."""
        return None

    async def upload(self, watcher: FleetWatcher) -> None:
        """Put on the broker what devices will fetch from it. This is repeated now and then."""
        return

    async def clean_up(self, watcher: FleetWatcher) -> None:
        """Clear from the broker what no device needs any more."""
        return

    def topics_of(self, device: Device) -> OrderTopics:
        return device.under(self.topic)
