"""The settings from afar that a device has in force, on which its next order is built.

Anyone on the broker may have written what is read here. So that order is verified, and the new one
names it as its base: a device that has another in force refuses.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.config.overlay import Overlay
from agent.errors import AgentError
from agent.fleet.devices import Device
from agent.fleet.watcher import FleetWatcher
from agent.signing import settings_orders
from agent.signing.minisign import PublicKey
from agent.signing.orders import OrderError, digest

STATE_SECONDS = 2  # for a device to say again which settings it has


@dataclass(frozen=True)
class Base:
    digest: str | None = None
    overlay: Overlay = field(default_factory=dict, repr=False)
    is_known: bool = True

    @classmethod
    def of(cls, device: Device, prefix: str, keys: Sequence[PublicKey]) -> "Base":
        """Raises AgentError. With no keys nothing is verified, which suits only a dry run."""
        held = device.under("settings")
        if (named := held.state["in_force"] if held.state else None) is None:
            return cls()
        if digest(held.in_force) != named:
            raise AgentError("the broker does not hold the order that it has in force; try again")
        try:
            order = settings_orders.claimed(held.in_force)
            if keys:
                settings_orders.verify(held.in_force, keys)
        except OrderError:
            raise AgentError(
                "its settings from afar are not signed by your key; add a colleague's with "
                "--trust-key, or drop them with `config reset`"
            ) from None
        if (order.prefix, order.device) != (prefix, device.name):
            raise AgentError("the settings that it claims to have were signed for another device")
        return cls(named, order.overlay)


async def refresh(
    watcher: FleetWatcher, devices: Sequence[Device], keys: Sequence[PublicKey]
) -> None:
    """Ask again where the broker holds nothing sound of a device that may be there."""

    def is_sound(device: Device) -> bool:
        with contextlib.suppress(AgentError):
            Base.of(device, watcher.settings.prefix, keys)
            return device.under("settings").state is not None
        return False

    present = [d for d in devices if not d.status or (d.reachable and d.takes_settings)]
    doubtful = [device for device in present if not is_sound(device)]
    for device in doubtful:
        await watcher.requests.send(device.name, "settings")
    await watcher.until(lambda: all(map(is_sound, doubtful)), STATE_SECONDS)
