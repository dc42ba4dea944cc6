"""One order to some devices, all at once."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from agent import mqtt
from agent.errors import AgentError
from agent.fleet.deploy import chunks
from agent.fleet.deploy.outcomes import Outcome, has_verdict
from agent.fleet.deploy.sender import OrderSender, Request
from agent.fleet.devices import Device, is_device_id
from agent.fleet.watcher import FleetWatcher
from agent.logs import log
from agent.signing.orders import BundleRef, OrderError, claimed


def choose(watcher: FleetWatcher, group: str | None) -> list[Device]:
    devices = [device for device in watcher.devices.values() if is_device_id(device.name)]
    if chosen := [device for device in devices if group in (None, device.group)]:
        return chosen
    groups = sorted({d.group for d in devices if d.group and is_device_id(d.group)})
    raise AgentError(
        f"no device under {watcher.settings.prefix}/ on {watcher.settings.name()} is in the group "
        f"{group}; known groups: {', '.join(groups[:20]) or 'none (try --devices FILE)'}"
    )


async def deliver(sender: OrderSender, names: Sequence[str], request: Request) -> None:
    """Offline devices are waited for only while no other has answered."""
    requests = dict.fromkeys(names, request)
    if request.action == "revert" and request.bundle is None:
        requests = await _name_what_to_leave(sender, names, request)
    ordered = list(requests)

    def enough() -> bool:
        states = {sender.outcomes[name].state for name in ordered}
        return states != {"offline"} and not sender.awaits(ordered)

    await sender.send(requests)
    await sender.follow(ordered, enough)


def succeeded(outcomes: Mapping[str, Outcome]) -> bool:
    """Every device that answered took it, and one did."""
    taken = any(outcome.state == "active" for outcome in outcomes.values())
    return taken and not any(outcome.failed for outcome in outcomes.values())


async def tidy_up(watcher: FleetWatcher) -> None:
    try:
        await chunks.sweep(watcher.settings)
    except mqtt.BrokerError as error:
        log.warning("old chunks stay on the broker until the next deploy", cause=str(error))


async def _name_what_to_leave(
    sender: OrderSender, names: Sequence[str], request: Request
) -> dict[str, Request]:
    standing, requests = await sender.standing_orders(names), {}
    for name in names:
        if bundle := _to_leave(sender.device(name), standing.get(name, b"")):
            requests[name] = replace(request, bundle=bundle)
        else:
            sender.note(name, Outcome("skipped", "it reports no deployed model to revert"))
    return requests


def _to_leave(device: Device, standing: bytes) -> BundleRef | None:
    """A revert is repeated, not taken a step further; an unfinished install is withdrawn."""
    state = device.model_state
    with contextlib.suppress(OrderError):
        order = claimed(standing)
        finished = has_verdict(state, order, standing)
        if order.bundle and (order.action == "revert" or not finished):
            return order.bundle.model_copy(update={"url": None})
    if state and state["bundle"]:
        model = state["active"]
        name, version = (model["name"], model["version"]) if model else ("unknown", "unknown")
        with contextlib.suppress(ValidationError):
            return BundleRef(name=name, version=version, size=0, sha256=state["bundle"])
    return None
