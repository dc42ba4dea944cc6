"""The signed order on `keys/desired`, and the chain of all earlier ones that travels beside it.

A chain starts from the keys in the device's own file. Each order names the one before it, and is
signed by a key that was in force after that one. So a device can catch up from any point.
"""

import functools
import hashlib
import json
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from agent.errors import AgentError
from agent.signing import orders
from agent.signing.key_lists import KeyLists, ListName
from agent.signing.minisign import PublicKey
from agent.signing.orders import Digest, OrderError

MAX_KEYS = 32  # in a list


class KeysOrder(orders.Addressed):
    MAX_BYTES: ClassVar[int] = 60_000  # with its chain

    action: Literal["add_key", "remove_key"]
    key_list: ListName
    key: Annotated[str, Field(max_length=100)]  # as in a .pub file
    only: Literal[True] | None = None  # every other key leaves the list
    after: Digest  # of the order before it, or else of the device's own keys
    # New signatures for orders that the removed key had signed, by the digests of their texts.
    signatures: dict[Digest, str] | None = None
    expires: None = None  # An expiry could strand a board whose clock is wrong.


@dataclass(frozen=True)
class Chain:
    keys: KeyLists
    digests: tuple[str, ...]  # of the device's own keys, and then of each order
    links: tuple[dict[str, Any], ...] = ()  # each order with its signature
    recovered_at: int = -1  # the serial of the last one that a recovery key signed
    # Each pair is a list's name and a former key.
    removed: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def start(cls, own: KeyLists, prefix: str, device: str) -> "Chain":
        text = json.dumps([prefix, device, own.as_text()], sort_keys=True)
        return cls(own, (hashlib.sha256(text.encode()).hexdigest(),))

    def signers(self, key_list: ListName) -> tuple[PublicKey, ...]:
        """Return the keys that may change a list. An upgrade key runs code, so it may always."""
        keys = self.keys
        return (*keys.recovery, *keys.upgrade, *(keys.trusted if key_list == "trusted" else ()))

    def changed_by(self, order: KeysOrder, signer: PublicKey) -> KeyLists:
        """Raises OrderError. The key that signs must stay, so no mistake can lock a device out."""
        key, before = _read_key(order), self.keys.named(order.key_list)
        if signer not in self.signers(order.key_list):
            who = "a trusted, an upgrade" if order.key_list == "trusted" else "an upgrade"
            raise OrderError(f"the {order.key_list} keys take {who} or a recovery key")
        if order.action == "remove_key" and key in self.keys.recovery and key not in before:
            raise OrderError("a recovery key cannot be removed from afar")
        after = [each for each in before if each.id != key.id and not order.only]
        after += [key] if order.action == "add_key" else []
        if signer in before and signer not in after and signer not in self.keys.recovery:
            raise OrderError(f"the key {signer.id} would remove itself; sign with one that stays")
        if len(after) > MAX_KEYS:
            raise OrderError(f"a list holds {MAX_KEYS} keys at most; remove one first")
        return replace(self.keys, **{order.key_list: tuple(after)})

    def then(self, link: Any) -> "Chain":
        """Raises OrderError."""
        payload = json.dumps(link).encode()
        if orders.claimed_as(KeysOrder, payload).after != self.digests[-1]:
            raise OrderError("the order was built on other keys than the device's; run it again")
        signers = self.signers("trusted")
        order, key_id = orders.verify_as(KeysOrder, payload, signers)
        signer = next(each for each in signers if each.id == key_id)
        keys, name = self.changed_by(order, signer), order.key_list
        listed = {(name, each.text) for each in keys.named(name)}
        return Chain(
            keys,
            (*self.digests, orders.digest(payload)),
            (*self.links, {name: link[name] for name in ("order", "signature")}),
            order.serial if signer in self.keys.recovery else self.recovered_at,
            (self.removed | {(name, each.text) for each in self.keys.named(name)}) - listed,
        )


@functools.lru_cache(maxsize=4)
def walk(own: KeyLists, prefix: str, device: str, payload: bytes) -> Chain:
    """Apply an order's `earlier` orders and then the order itself. Raises OrderError."""
    chain = Chain.start(own, prefix, device)
    if not payload:
        return chain
    orders.split(payload, KeysOrder)
    last = json.loads(payload)
    earlier = last.pop("earlier", [])
    for link in [*earlier, last] if isinstance(earlier, list) else [last]:
        chain = chain.then(link)
    return chain


def _read_key(order: KeysOrder) -> PublicKey:
    try:
        return PublicKey.parse(order.key, "the order's `key`")
    except AgentError as error:
        raise OrderError(str(error)) from None
