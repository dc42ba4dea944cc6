"""Orders for settings, each built on the signed order that its device has in force.

Anyone on the broker may have written what is read here. So that order is verified, and the new one
names it as its base: a device that has another in force refuses.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from agent.config.overlay import Overlay
from agent.errors import AgentError
from agent.fleet.devices import Device
from agent.fleet.orders.outcomes import UNDER_WAY, Report, has_verdict
from agent.fleet.orders.request import Lapse
from agent.fleet.orders.settings.edit import Edit
from agent.signing import settings_orders
from agent.signing.minisign import PublicKey
from agent.signing.orders import Addressed, OrderError
from agent.signing.settings_orders import SettingsOrder


@dataclass(frozen=True)
class Base:
    """A device's settings from afar, before the change."""

    digest: str | None = None
    overlay: Overlay = field(default_factory=dict, repr=False)
    is_known: bool = True

    @classmethod
    def of(cls, device: Device, prefix: str, keys: Sequence[PublicKey] | None) -> "Base":
        """Raises AgentError. With no keys nothing is verified, which suits only a dry run."""
        named = device.settings_state["in_force"] if device.settings_state else None
        if named is None:
            return cls()
        payload = device.settings_orders.get("settings/in_force", b"")
        if not payload or _digest(payload) != named:
            raise AgentError("the broker does not hold the order that it has in force; try again")
        try:
            order = settings_orders.claimed(payload)
            if keys is not None:
                settings_orders.verify(payload, keys)
        except OrderError:
            raise AgentError(
                "its settings from afar are not signed by your key; add a colleague's with "
                "--trust-key, or drop them with `config reset`"
            ) from None
        if (order.prefix, order.device) != (prefix, device.name):
            raise AgentError("the settings that it claims to have were signed for another device")
        return cls(named, order.overlay)


@dataclass(frozen=True)
class SettingsRequest:
    edit: Edit
    bases: Mapping[str, Base]
    expires: Lapse = None
    replaces: bool = False  # whether an order that has no verdict yet may be overridden
    staged: bool = False  # a reset then names its base too, so that it can be taken back
    undoes: Mapping[str, Addressed] | None = None

    topic = "settings"
    noun = "these settings"

    def order(self, to: Device, **fields: Any) -> SettingsOrder:
        base = self.bases[to.name]
        if self.undoes is not None:
            fields |= {"overlay": base.overlay, "replaces": self.undoes[to.name].serial}
            return SettingsOrder(action="revert_settings", base=base.digest, **fields)
        if self.edit.reset and not (self.staged and base.is_known):
            return SettingsOrder(action="reset_settings", **fields)
        if self.replaces:
            fields["replaces"] = self._open_serial(to)
        overlay = self.edit.applied_to(base.overlay)
        return SettingsOrder(action="set_settings", base=base.digest, overlay=overlay, **fields)

    def report(self, device: Device) -> Report | None:
        return device.settings_state

    def standing(self, device: Device) -> SettingsOrder | None:
        with contextlib.suppress(OrderError):
            return settings_orders.claimed(device.settings_orders.get("settings/desired", b""))
        return None

    def obstacle(self, device: Device) -> str | None:
        if self.undoes is not None:
            return None if self.bases[device.name].is_known else "what it had before is not known"
        if self.replaces or self._open_serial(device) is None:
            return None
        if standing := self.standing(device):
            ours = self.order(device, prefix=standing.prefix, device=device.name, serial=0)
            if standing.asks_the_same_as(ours):  # from an earlier run
                return None
        how = "is under way" if device.reachable else "waits for its return"
        return f"another change {how}; add --replace to drop that one"

    def is_held(self, device: Device) -> bool:
        overlay = self.bases[device.name].overlay
        return self.bases[device.name].is_known and self.edit.applied_to(overlay) == overlay

    def is_met(self, device: Device) -> bool:
        """Never so for a reset, which must not rest on what the broker says."""
        is_idle = device.reachable and self._open_serial(device) is None
        return is_idle and self.is_held(device) and not self.edit.reset

    def undoing(self, sent: Mapping[str, Addressed]) -> "SettingsRequest":
        return replace(self, undoes=sent, expires=None)

    def _open_serial(self, device: Device) -> int | None:
        """Of the latest order that the device may yet take, or is trying."""
        state, standing = device.settings_state, self.standing(device)
        taken = (state and state["serial"]) or 0
        if standing and standing.serial > taken:
            lapsed = standing.expires and standing.expires < datetime.now(timezone.utc)
            payload = device.settings_orders["settings/desired"]
            if not (lapsed or has_verdict(state, standing, payload)):
                return standing.serial
        return taken if state and state["state"] in UNDER_WAY else None


def _digest(payload: bytes) -> str | None:
    with contextlib.suppress(OrderError):
        return settings_orders.digest(payload)
    return None
