"""Orders for another broker, login or authority."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.config.broker import Mqtt
from agent.config.public import HIDDEN
from agent.errors import AgentError
from agent.fleet.devices import Device
from agent.fleet.orders import broker_copy
from agent.fleet.orders.outcomes import NEVER_HEARD_OF, has_verdict, read_outcome
from agent.fleet.orders.request import Lapse, Request
from agent.fleet.orders.sealer import Sealer
from agent.fleet.orders.settings.connection_edit import ConnectionEdit
from agent.fleet.orders.settings.difference import Difference
from agent.fleet.watcher import FleetWatcher
from agent.signing.connection_orders import ConnectionOrder

FIXED = "its broker cannot be changed from afar; set updates.access in its file"


@dataclass
class ConnectionRequest(Request):
    """A device that has proven its new connection keeps it, even if the rollout stops."""

    edit: ConnectionEdit
    sealer: Sealer
    expires: Lapse = None
    replaces: bool = False  # whether an order that has no verdict yet may be overridden
    new_broker: Mqtt | None = None  # the desk's own connection to it
    _orders: dict[str, ConnectionOrder] = field(default_factory=dict)
    _to_copy: list[str] = field(default_factory=list)  # the devices whose orders have yet to go

    order_type = ConnectionOrder
    topic = "connection"
    noun = "this connection"

    def title(self) -> str:
        return "Another broker" if self.edit.url else "The broker's login or authority"

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        skipped = {}
        for device in devices:
            try:
                self._orders[device.name] = self._build(device, watcher.settings.prefix)
                if obstacle := self.obstacle(device):
                    raise AgentError(obstacle)
            except AgentError as error:
                self._orders.pop(device.name, None)
                skipped[device.name] = str(error)
        if self.edit.url and self._orders:
            self.new_broker = self.new_broker or self.edit.with_login_of(watcher.settings)
            await broker_copy.check(self.new_broker)
            ready = [device for device in devices if device.name in self._orders]
            self._to_copy = [device.name for device in ready if not self.is_held(device)]
        return skipped

    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, Any]:
        return {d.name: self._differences(d) for d in devices if d.name in self._orders}

    def order(self, to: Device, **fields: Any) -> ConnectionOrder:
        return self._orders[to.name].model_copy(update=fields)

    def obstacle(self, device: Device) -> str | None:
        held = self.topics_of(device)
        standing = held.standing(ConnectionOrder)
        if self.replaces or not standing or standing.asks_the_same_as(self._orders[device.name]):
            return None
        if has_verdict(held.state, standing, held.desired):
            return None
        return "another change of its connection has no verdict; add --replace to drop that one"

    def is_held(self, device: Device) -> bool:
        held = self.topics_of(device)
        standing = held.standing(ConnectionOrder)
        if not (standing and standing.asks_the_same_as(self._orders[device.name])):
            return False
        outcome = read_outcome(held.state, standing, held.desired)
        return outcome is not None and outcome.state == "active"

    def is_met(self, device: Device) -> bool:
        """The device need not be online, since one that has moved is offline on this broker."""
        return self.is_held(device)

    async def upload(self, watcher: FleetWatcher) -> None:
        self.sealer.remember()
        if self.new_broker and self._to_copy:
            await broker_copy.copy_orders(watcher, self.new_broker, self._to_copy)
            self._to_copy = []

    async def forward(self, orders: Mapping[str, bytes]) -> None:
        """Put the orders on the new broker too, as a device stays only if it finds its own."""
        if self.new_broker:
            await broker_copy.retain(self.new_broker, orders)

    def _build(self, device: Device, prefix: str) -> ConnectionOrder:
        if not (state := self.topics_of(device).state):
            raise AgentError(FIXED if device.known else NEVER_HEARD_OF)
        edit = self.edit
        order = ConnectionOrder(
            prefix=prefix,
            device=device.name,
            serial=0,
            url=edit.url,
            username=edit.username and edit.username.replace("{device}", device.name),
            ca=edit.ca,
        )
        if (password := edit.password_for(device.name)) is None:
            return order
        context = order.password_context(state["broker"])
        sealed = self.sealer.seal(prefix, device, password, context)
        return order.model_copy(update={"password": sealed})

    def _differences(self, device: Device) -> list[Difference]:
        order, state = self._orders[device.name], self.topics_of(device).state or {}
        changes = [
            Difference("mqtt.url", state["broker"], order.url),
            Difference("mqtt.username", state["username"], order.username),
            Difference("mqtt.password", HIDDEN, order.password and HIDDEN),
            Difference("mqtt.ca", "(as it is)", order.ca and "(the new authority)"),
        ]
        return [change for change in changes if change.after]
