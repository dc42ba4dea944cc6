"""What the broker holds of one device's orders of one kind."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agent.fleet import parse
from agent.protocol.messages import (
    MAX_BYTES,
    AgentState,
    AuditState,
    ConnectionState,
    KeysState,
    ModelState,
    SettingsState,
)
from agent.signing.orders import OrderError, OrderT, claimed_as

Report = Mapping[str, Any]  # an OrderStatus, with the fields that its kind adds

ORDER_ENDS = ("in_force", "desired")  # These hold signed orders.
ENDS = (*ORDER_ENDS, "state")
# The message on `state`, by a pattern for the topic of each kind of order.
REPORTS: dict[str, Any] = {
    r"model|models/[\w-]{1,64}": ModelState,
    "settings": SettingsState,
    "keys": KeysState,
    "agent": AgentState,
    "connection": ConnectionState,
    "audit": AuditState,
}


@dataclass
class OrderTopics:
    """Anyone on the broker may have written these: nothing here verifies an order."""

    in_force: bytes = field(default=b"", repr=False)  # the order that the device starts with
    desired: bytes = field(default=b"", repr=False)  # the last one that was sent
    state: Report | None = None

    def standing(self, kind: type[OrderT]) -> OrderT | None:
        """The order that `desired` claims to be."""
        return claimed_or_none(kind, self.desired)

    def take(self, topic: str, end: str, payload: bytes) -> bool:
        """An empty payload clears a retained topic. Returns False for junk and other topics."""
        shape = next((shape for key, shape in REPORTS.items() if re.fullmatch(key, topic)), None)
        if shape is None or end not in ENDS:
            return False
        if end != "state":
            setattr(self, end, payload[:MAX_BYTES])
        elif (state := parse.read(shape, payload)) or not payload:
            self.state = state
        else:
            return False
        return True


def claimed_or_none(kind: type[OrderT], payload: bytes) -> OrderT | None:
    try:
        return claimed_as(kind, payload)
    except OrderError:
        return None
