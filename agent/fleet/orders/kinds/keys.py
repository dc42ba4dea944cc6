"""Orders that add or remove a key, each at the end of its device's chain."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet import retained
from agent.fleet.devices import Device, Scope
from agent.fleet.order_topics import ORDER_ENDS
from agent.fleet.orders.outcomes import NEVER_HEARD_OF, has_verdict
from agent.fleet.orders.request import Request
from agent.fleet.orders.run import choose
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol import mqtt
from agent.signing import minisign, orders
from agent.signing.key_lists import KeyLists, ListName
from agent.signing.keys_orders import Chain, KeysOrder, walk
from agent.signing.minisign import PublicKey, SecretKey
from agent.signing.orders import SIGNATURE_BYTES, OrderError

SIGNED_BY_TRUSTED_KEYS = ["model", "models/+", "settings", "connection", "audit"]
FIXED = "its keys cannot be changed from afar; set updates.access in its file"


@dataclass
class KeysRequest(Request):
    action: Literal["add_key", "remove_key"]
    key: PublicKey | str  # A key to remove may be given by its id.
    key_list: ListName
    signer: SecretKey
    only: bool = False
    signs_again: bool = True  # The removed key's orders in force get a new signature.
    _chains: dict[str, Chain] = field(default_factory=dict)
    _keys: dict[str, PublicKey] = field(default_factory=dict)
    _signed_again: dict[str, dict[str, bytes]] = field(default_factory=dict)  # by device and topic
    _signatures: dict[str, dict[str, str]] = field(default_factory=dict)  # by device and digest
    _is_uploaded: bool = False

    order_type = KeysOrder
    topic = "keys"
    noun = "these keys"

    def title(self) -> str:
        return "Add a key" if self.action == "add_key" else "Remove a key"

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        skipped, prefix = {}, watcher.settings.prefix
        held = await self._retained_orders(watcher, devices)
        for device in devices:
            try:
                self._chains[device.name] = chain = latest_chain(device, prefix)
                self._keys[device.name] = self._key_in(chain)
                self._sign_again(device.name, held.get(device.name, {}))
                self._check(device, prefix)
            except AgentError as error:
                self._chains.pop(device.name, None)
                self._signed_again.pop(device.name, None)
                skipped[device.name] = str(error)
        return skipped

    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, Any]:
        prefix, ready = watcher.settings.prefix, [d for d in devices if d.name in self._chains]
        return {device.name: self._check(device, prefix) for device in ready}

    def order(self, to: Device, **fields: Any) -> KeysOrder:
        return KeysOrder(
            action=self.action,
            key_list=self.key_list,
            key=self._keys[to.name].text,
            only=True if self.only else None,
            after=self._chains[to.name].digests[-1],
            signatures=self._signatures[to.name] or None,
            **fields,
        )

    def beside(self, to: Device) -> dict[str, Any]:
        return {"earlier": self._chains[to.name].links}

    def is_held(self, device: Device) -> bool:
        state, key = self.topics_of(device).state, self._keys[device.name].text
        held = state["keys"].get(self.key_list, []) if state else []
        if self.action == "remove_key":
            return key not in held and not self._signed_again.get(device.name)
        return held == [key] if self.only else key in held

    def is_met(self, device: Device) -> bool:
        held = self.topics_of(device)
        standing = held.standing(KeysOrder)
        is_idle = not standing or has_verdict(held.state, standing, held.desired)
        return device.reachable and is_idle and self.is_held(device)

    async def upload(self, watcher: FleetWatcher) -> None:
        """Publish the orders that were signed again, for spare boards and offline ones."""
        if self._is_uploaded:  # Newer orders may have replaced these since.
            return
        for signed in self._signed_again.values():
            for topic, payload in signed.items():
                await watcher.publish(topic, payload, retain=True)
        self._is_uploaded = True

    def _key_in(self, chain: Chain) -> PublicKey:
        if isinstance(self.key, PublicKey):
            return self.key
        for key in (*chain.keys.named(self.key_list), *chain.keys.recovery):
            if key.id == self.key:
                return key
        raise AgentError(f"its {self.key_list} keys do not include {self.key}")

    def _check(self, device: Device, prefix: str) -> KeyLists:
        """Return the keys that it will have. An order that it would refuse must not be sent."""
        order = self.order(device, prefix=prefix, device=device.name, serial=0)
        size = len(json.dumps([order.model_dump_json(), self.beside(device)])) + SIGNATURE_BYTES
        if size > KeysOrder.MAX_BYTES:
            raise AgentError("its chain of keys is full; edit the keys in its file to start anew")
        return self._chains[device.name].changed_by(order, self.signer.public)

    async def _retained_orders(
        self, watcher: FleetWatcher, devices: Sequence[Device]
    ) -> dict[str, dict[str, bytes]]:
        """Fetch the orders that may have to be signed again, by device and topic."""
        if self.action != "remove_key" or not self.signs_again:
            return {}
        names = [device.name for device in devices] if watcher.listed else ["+"]
        kinds = ["agent"] if self.key_list == "upgrade" else SIGNED_BY_TRUSTED_KEYS
        filters = [watcher.topics(n)(k, end) for n in names for k in kinds for end in ORDER_ENDS]
        async with mqtt.connect(watcher.settings) as client:
            found = await retained.read(client, filters)
        held: dict[str, dict[str, bytes]] = {}
        for topic, payload in found.items():
            name = topic.removeprefix(f"{watcher.settings.prefix}/").partition("/")[0]
            held.setdefault(name, {})[topic] = payload
        return held

    def _sign_again(self, name: str, held: Mapping[str, bytes]) -> None:
        """Sign the removed key's orders. Their text stays, so that devices recognise them."""
        signed = self._signed_again[name] = {}
        signatures = self._signatures[name] = {}

        def sign(payload: bytes) -> bytes:
            with contextlib.suppress(AgentError):
                text, signature = orders.split(payload, KeysOrder)
                minisign.verify(text, signature, [self._keys[name]])
                signature = minisign.sign(text, self.signer, "edge-agent order, signed again")
                signatures[orders.digest(payload)] = signature
                return orders.with_signature(payload, signature)
            return payload

        for topic, payload in held.items():
            old = [payload, *orders.previous(payload)]
            if (new := [sign(each) for each in old]) != old:
                signed[topic] = orders.with_previous(new[0], new[1:])
        if signed and self.signer.public not in self._chains[name].keys.named(self.key_list):
            raise AgentError(
                f"only one of its {self.key_list} keys can sign again what is in force under "
                "that key; sign with one, or add --stolen to sign nothing again"
            )


async def reported_keys(
    settings: Mqtt, names: Sequence[str] | None, scope: Scope
) -> tuple[dict[str, dict[str, list[str]]], dict[str, str]]:
    """Return the ids of each device's keys, and why the other devices report none."""
    async with follow(settings, names, orders="keys") as watcher:
        devices = choose(watcher, scope)
    states = {d.name: state for d in devices if (state := d.under("keys").state)}
    ids = {name: KeyLists.from_text(state["keys"]).as_ids() for name, state in states.items()}
    return ids, {d.name: _why_fixed(d) for d in devices if d.name not in states}


def _why_fixed(device: Device) -> str:
    return FIXED if device.known else NEVER_HEARD_OF


def latest_chain(device: Device, prefix: str) -> Chain:
    """Return the device's chain of keys, with any order that it has yet to take."""
    held = device.under("keys")
    if not (held.state and held.state["access"]):
        raise AgentError(_why_fixed(device))
    own = KeyLists.from_text(held.state["own_keys"])
    chain = Chain.start(own, prefix, device.name)
    with contextlib.suppress(OrderError):
        chain = walk(own, prefix, device.name, held.in_force)
    with contextlib.suppress(OrderError):
        waiting = walk(own, prefix, device.name, held.desired)
        order = orders.claimed_as(KeysOrder, held.desired)
        is_open = not has_verdict(held.state, order, held.desired)
        if is_open and chain.digests[-1] in waiting.digests:
            return waiting
    return chain
