"""One change of settings, from choosing the devices to the last verdict."""

import asyncio
import contextlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.devices import SETTINGS_ORDERS, Device
from agent.fleet.orders import clock
from agent.fleet.orders.all_at_once import deliver
from agent.fleet.orders.kinds.settings import Base, SettingsRequest
from agent.fleet.orders.outcomes import Outcome, succeeded, tally
from agent.fleet.orders.request import Lapse
from agent.fleet.orders.rollout import Plan, Rollout, Share, make_plan
from agent.fleet.orders.run import Observer, choose
from agent.fleet.orders.sender import OrderSender
from agent.fleet.orders.settings.difference import Difference, differences
from agent.fleet.orders.settings.edit import Edit
from agent.fleet.orders.settings.read import settings_of
from agent.fleet.requests import RequestError, Requests, from_each
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol.messages import Setting
from agent.signing.minisign import PublicKey, SecretKey
from agent.signing.settings_orders import SettingsOrder

STATE_SECONDS = 2  # for a device to say again which settings it has
SIGNATURE_BYTES = 1000  # at most, with the JSON around the order


@dataclass(frozen=True)
class Change:
    mqtt: Mqtt
    names: list[str] | None
    group: str | None
    edit: Edit
    stages: list[Share] | None = None  # None: all at once, and each device for itself
    max_failures: Share | None = None
    timeout: float = 900
    expires: Lapse = None
    trusted: Sequence[PublicKey] = field(default_factory=list)  # colleagues' keys
    replace: bool = False
    send_password: bool = False
    check_clock: bool = True


class DryRun(NamedTuple):
    plan: Plan
    differences: dict[str, list[Difference]]
    skipped: dict[str, str]  # and why


async def dry_run(change: Change, key: PublicKey | None = None) -> DryRun:
    change.edit.check(change.send_password)
    async with follow(change.mqtt, change.names, retained=SETTINGS_ORDERS) as watcher:
        keys = [key, *change.trusted] if key else change.trusted or None
        request, devices, skipped = await _prepare(watcher, change, keys)
        requests, online = Requests(watcher), [d.name for d in devices if d.reachable]
        own = await from_each(online, lambda name: settings_of(requests, name, own=True))

    def of(name: str, answer: list[Setting] | RequestError | None) -> list[Difference]:
        old, known = request.bases[name].overlay, answer if isinstance(answer, list) else None
        return list(differences(old, change.edit.applied_to(old), known))

    plan = make_plan(devices, request, None, change.stages, change.max_failures)
    return DryRun(plan, {d.name: of(d.name, own.get(d.name)) for d in devices}, skipped)


async def carry_out(change: Change, key: SecretKey, observer: Observer) -> None:
    """Raises AgentError, after the observer has had the outcomes, unless it succeeded."""
    change.edit.check(change.send_password)
    async with follow(change.mqtt, change.names, retained=SETTINGS_ORDERS) as watcher:
        request, devices, skipped = await _prepare(watcher, change, [key.public, *change.trusted])
        if devices and change.check_clock:
            await clock.check(watcher)
        observer.started(len(devices) + len(skipped))
        sender, stopped = OrderSender(watcher, key, change.timeout, None, observer.changed), None
        for name, why in skipped.items():
            sender.note(name, Outcome("skipped", why))
        if devices and change.stages:
            plan = make_plan(devices, request, None, change.stages, change.max_failures)
            stopped = await Rollout(sender, request, plan).run()
        else:
            for device in filter(request.is_met, devices):
                sender.note(device.name, Outcome("active", f"it runs {request.noun} already"))
            await deliver(sender, {d.name: request for d in devices if not request.is_met(d)})
        observer.finished(sender.outcomes)
    if stopped:
        raise AgentError(f"the rollout stopped: {stopped}")
    if skipped or sender.obstructed or not succeeded(sender.outcomes):
        raise AgentError(f"not done: {tally(sender.outcomes)}")


async def _prepare(
    watcher: FleetWatcher, change: Change, keys: Sequence[PublicKey] | None
) -> tuple[SettingsRequest, list[Device], dict[str, str]]:
    """The request, the devices that can be sent it, and why each of the others cannot."""
    devices = sorted(choose(watcher, change.group), key=lambda device: device.name)
    await _refresh(watcher, devices, keys)
    skipped = {d.name: why for d in devices if (why := _why_unable(d))}
    bases: dict[str, Base] = {}
    request = SettingsRequest(
        change.edit, bases, change.expires, change.replace, bool(change.stages)
    )
    for device in devices:
        try:
            if device.name not in skipped:
                bases[device.name] = _base(device, change, keys)
                _check_sendable(request, device, change.mqtt.prefix)
        except AgentError as error:
            skipped[device.name] = str(error)
    return request, [device for device in devices if device.name not in skipped], skipped


def _base(device: Device, change: Change, keys: Sequence[PublicKey] | None) -> Base:
    try:
        return Base.of(device, change.mqtt.prefix, keys)
    except AgentError:
        if change.edit.reset:
            return Base(is_known=False)
        raise


def _check_sendable(request: SettingsRequest, device: Device, prefix: str) -> None:
    if obstacle := request.obstacle(device):
        raise AgentError(obstacle)
    order = request.order(device, prefix=prefix, device=device.name, serial=0)
    size, limit = (
        len(json.dumps(order.model_dump_json())) + SIGNATURE_BYTES,
        SettingsOrder.MAX_BYTES,
    )
    if size > limit:
        raise AgentError(
            f"its settings from afar would take {size:,} bytes; the limit is {limit:,}"
        )


def _takes_settings(device: Device) -> bool:
    return bool(device.status and device.status.get("remote_settings"))


async def _refresh(
    watcher: FleetWatcher, devices: Sequence[Device], keys: Sequence[PublicKey] | None
) -> None:
    """Ask again where the broker holds nothing sound of a device that may be there."""

    def is_sound(device: Device) -> bool:
        with contextlib.suppress(AgentError):
            return bool(device.settings_state and Base.of(device, watcher.settings.prefix, keys))
        return False

    present = [d for d in devices if not d.status or (d.reachable and _takes_settings(d))]
    doubtful, deadline = [d for d in present if not is_sound(d)], time.monotonic() + STATE_SECONDS
    for device in doubtful:
        await watcher.ask(device.name, "settings")
    while doubtful and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
        doubtful = [device for device in doubtful if not is_sound(device)]


def _why_unable(device: Device) -> str | None:
    """Why it would never answer an order. One that is not known yet may well."""
    if not device.status:
        return None
    if (version := device.status["version"]).startswith("0.1."):
        return f"its edge-agent ({version}) is too old for this; upgrade it"
    if not _takes_settings(device):
        return "remote settings are off; set updates.settings in its file"
    if not device.settings_state:
        return "the broker has no `settings/state` from it; check the ACL"
    return None
