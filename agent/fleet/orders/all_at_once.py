"""Orders to some devices, all at once."""

from collections.abc import Mapping

from agent.fleet.orders.request import AnyRequest
from agent.fleet.orders.sender import OrderSender


async def deliver(sender: OrderSender, requests: Mapping[str, AnyRequest]) -> None:
    """Offline devices are waited for only while no other has answered."""
    names = list(requests)

    def enough() -> bool:
        states = {sender.outcomes[name].state for name in names}
        return states - {"skipped"} != {"offline"} and not sender.awaits(names)

    await sender.send(requests)
    await sender.follow(names, enough)
