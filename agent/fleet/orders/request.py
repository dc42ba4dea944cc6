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
    """What is asked of devices: their orders, but for the addresses and serials."""

    order_type: ClassVar[type[Addressed]]
    noun: ClassVar[str]  # as in "it runs this bundle already"
    must_reach_all: ClassVar[bool] = True  # whether a device that cannot be sent it is a failure
    is_sent_again: ClassVar[bool] = False  # where there are no stages, to a device that has it

    topic: str  # of a device: the one that `desired`, `state` and `in_force` lie under
    expires: Lapse = None
    backends: Collection[str] | None = None  # a device needs one of these

    @abstractmethod
    def order(self, to: Device, **fields: Any) -> Addressed:
        """`fields` are its address, its serial and its expiry."""

    @abstractmethod
    def is_held(self, device: Device) -> bool:
        """Whether the device has what is asked for, and would start with it."""

    @abstractmethod
    def is_met(self, device: Device) -> bool:
        """Whether it is also online, and has no other order in hand."""

    @abstractmethod
    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, Any]:
        """What a dry run shows of each device."""

    def title(self) -> str:
        """A few words for the rollout's record, with no setting's value. Empty for no record."""
        return ""

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        """Learn what the orders depend on. Returns the devices that get none, and why."""
        return {}

    def undoing(self, sent: Mapping[str, Addressed]) -> "Request | None":
        """The request that takes back these orders, if that can be done."""
        return None

    async def forward(self, orders: Mapping[str, bytes]) -> None:
        """Publish these signed orders elsewhere, by topic, before their devices can hear them."""
        return

    def beside(self, to: Device) -> dict[str, Any]:
        """Fields that travel beside the order, unsigned."""
        return {}

    def obstacle(self, device: Device) -> str | None:
        """Why the device must not be sent its order, now that its turn has come."""
        return None

    async def upload(self, watcher: FleetWatcher) -> None:
        """Put on the broker what devices will fetch from it. This is repeated now and then."""
        return

    async def clean_up(self, watcher: FleetWatcher) -> None:
        """Clear from the broker what no device needs any more."""
        return

    def topics_of(self, device: Device) -> OrderTopics:
        return device.under(self.topic)
