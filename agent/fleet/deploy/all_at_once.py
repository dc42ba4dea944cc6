"""One order to some devices, all at once."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from agent.fleet.deploy.outcomes import Outcome, has_verdict
from agent.fleet.deploy.sender import OrderSender, Request
from agent.fleet.devices import Device
from agent.signing.orders import BundleRef, OrderError, claimed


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
