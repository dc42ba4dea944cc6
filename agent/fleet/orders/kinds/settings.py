"""Orders for settings, each built on the signed order that its device has in force."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import partial
from typing import Any

from agent.config.overlay import Overlay, dotted
from agent.errors import AgentError
from agent.fleet.devices import Device
from agent.fleet.orders.outcomes import UNDER_WAY, has_verdict
from agent.fleet.orders.request import Lapse, Request
from agent.fleet.orders.sealer import Sealer
from agent.fleet.orders.settings.base import Base, refresh
from agent.fleet.orders.settings.difference import Difference, differences
from agent.fleet.orders.settings.edit import Edit
from agent.fleet.orders.settings.read import settings_of
from agent.fleet.requests import from_each
from agent.fleet.watcher import FleetWatcher
from agent.signing import secrets
from agent.signing.minisign import PublicKey
from agent.signing.orders import SIGNATURE_BYTES, Addressed
from agent.signing.settings_orders import SettingsOrder


@dataclass
class SettingsRequest(Request):
    edit: Edit
    keys: Sequence[PublicKey]  # It may build on settings that these have signed.
    expires: Lapse = None
    replaces: bool = False  # whether an order that has no verdict yet may be overridden
    staged: bool = False  # A staged reset names its base, so that it can be taken back.
    sealer: Sealer | None = None  # An edit that holds no secret needs none.
    overlays: dict[str, Overlay] = field(default_factory=dict, repr=False)  # new, by device
    bases: dict[str, Base] = field(default_factory=dict)  # Skipped devices have none.
    undoes: Mapping[str, Addressed] | None = None

    order_type = SettingsOrder
    topic = "settings"
    noun = "these settings"

    def title(self) -> str:
        edit = self.edit
        groups = sorted({*edit.patch, *(path[0] for path in [*edit.unset, *edit.secrets])})
        return f"Settings: {', '.join(groups)}" if groups else "Reset the settings"

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        await refresh(watcher, devices, self.keys)
        skipped = {}
        for device in devices:
            try:
                self.bases[device.name] = self._base(device, watcher.settings.prefix)
                self.overlays[device.name] = self._overlay(device, watcher.settings.prefix)
                self._check_sendable(device, watcher.settings.prefix)
            except AgentError as error:
                self.bases.pop(device.name, None)
                skipped[device.name] = str(error)
        return skipped

    async def preview(
        self, watcher: FleetWatcher, devices: Sequence[Device]
    ) -> dict[str, list[Difference]]:
        online = [d.name for d in devices if d.reachable and d.name in self.bases]
        answers = await from_each(online, partial(settings_of, watcher.requests, own=True))
        own = {name: answer for name, answer in answers.items() if isinstance(answer, list)}
        return {
            name: list(differences(base.overlay, self.overlays[name], own.get(name)))
            for name, base in self.bases.items()
        }

    def order(self, to: Device, **fields: Any) -> SettingsOrder:
        base = self.bases[to.name]
        if self.undoes is not None:
            fields |= {"overlay": base.overlay, "replaces": self.undoes[to.name].serial}
            return SettingsOrder(action="revert_settings", base=base.digest, **fields)
        if self.edit.reset and not (self.staged and base.is_known):
            return SettingsOrder(action="reset_settings", **fields)
        if self.replaces:
            fields["replaces"] = self._open_serial(to)
        overlay = dict(self.overlays[to.name])
        return SettingsOrder(action="set_settings", base=base.digest, overlay=overlay, **fields)

    def obstacle(self, device: Device) -> str | None:
        if self.undoes is not None:
            return None if self.bases[device.name].is_known else "what it had before is not known"
        if self.replaces or self._open_serial(device) is None:
            return None
        if standing := self.topics_of(device).standing(SettingsOrder):
            ours = self.order(device, prefix=standing.prefix, device=device.name, serial=0)
            if standing.asks_the_same_as(ours):  # from an earlier run
                return None
        how = "is under way" if device.reachable else "waits for its return"
        return f"another change {how}; add --replace to drop that one"

    def is_held(self, device: Device) -> bool:
        base = self.bases[device.name]
        return base.is_known and self.overlays[device.name] == base.overlay

    def is_met(self, device: Device) -> bool:
        """Tell whether the device has these settings. A reset is sent whatever it reports."""
        is_idle = device.reachable and self._open_serial(device) is None
        return is_idle and self.is_held(device) and not self.edit.reset

    def undoing(self, sent: Mapping[str, Addressed]) -> "SettingsRequest":
        return replace(self, undoes=sent, expires=None)

    async def upload(self, watcher: FleetWatcher) -> None:
        if self.sealer:
            self.sealer.remember()

    def _overlay(self, device: Device, prefix: str) -> Overlay:
        """Return the new overlay. Raises AgentError if it would break an earlier secret's seal."""
        old = self.bases[device.name].overlay
        new: Overlay = self.edit.for_device(device.name).applied_to(old)
        if self.sealer:
            new = secrets.sealed(new, partial(self.sealer.seal, prefix, device), self.edit.secrets)
        for path, _ in secrets.sealed_texts(old).items() & secrets.sealed_texts(new).items():
            if secrets.context_of(old, path) != secrets.context_of(new, path):
                raise AgentError(
                    f"{dotted(path)} is sealed for its present address and certificate check; "
                    "give it again with --secret, or remove it with `config unset`"
                )
        return new

    def _base(self, device: Device, prefix: str) -> Base:
        """Return the settings to build on. Raises AgentError if the device can take none."""
        if device.status and not device.takes_settings:
            raise AgentError("remote settings are off; set updates.settings in its file")
        if device.status and not self.topics_of(device).state:
            raise AgentError("the broker has no `settings/state` from it; check the ACL")
        try:
            return Base.of(device, prefix, self.keys)
        except AgentError:
            if self.edit.reset:
                return Base(is_known=False)
            raise

    def _check_sendable(self, device: Device, prefix: str) -> None:
        if obstacle := self.obstacle(device):
            raise AgentError(obstacle)
        order = self.order(device, prefix=prefix, device=device.name, serial=0)
        size = len(json.dumps(order.model_dump_json())) + SIGNATURE_BYTES
        if size > (limit := SettingsOrder.MAX_BYTES):
            raise AgentError(
                f"its settings from afar would take {size:,} bytes; the limit is {limit:,}"
            )

    def _open_serial(self, device: Device) -> int | None:
        """Return the serial of the latest order that the device is trying or may yet take."""
        held = self.topics_of(device)
        state, standing = held.state, held.standing(SettingsOrder)
        taken = (state and state["serial"]) or 0
        if standing and standing.serial > taken:
            lapsed = standing.expires and standing.expires < datetime.now(timezone.utc)
            if not (lapsed or has_verdict(state, standing, held.desired)):
                return standing.serial
        return taken if state and state["state"] in UNDER_WAY else None
