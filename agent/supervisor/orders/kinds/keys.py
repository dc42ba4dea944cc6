"""Signed orders that add and remove keys. They have no probation, and are never undone."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent.config.settings import Settings
from agent.errors import AgentError
from agent.signing import orders
from agent.signing.key_lists import KeyLists
from agent.signing.keys_orders import Chain, KeysOrder, walk
from agent.signing.minisign import PublicKey
from agent.signing.orders import OrderError
from agent.supervisor.broker.status import Status
from agent.supervisor.orders.kind import Change, SignedKind
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job, Record, RecordKeeper, on_disk
from agent.supervisor.orders.verify import KEYS_LOST, OrderVerifier
from agent.system import disk, records


class KeysRecord(Record):
    own: dict[str, list[str]] | None = None  # the keys of the device's file, where the chain starts
    own_is_partial: bool = False  # One of their files could not be read at that time.


class Keys(SignedKind):
    """Beside the record lies an empty file, named after the chain's first and last digests.

    Damage seldom changes a name. So even if the record is lost, the device refuses a shorter
    chain, which could bring back a removed key.
    """

    topic = "keys"
    order_type = KeysOrder
    changes_keys = True

    def __init__(self, settings: Settings, verifier: OrderVerifier, status: Status) -> None:
        self._folder, self._is_allowed = settings.state_dir, settings.updates.access
        self._address = settings.mqtt.prefix, settings.device_id
        self._verifier, self._status = verifier, status
        self.record = RecordKeeper(self._folder / "keys.json", KeysRecord, status)
        self._at_start = KeysRecord()  # orders that were cut short are verified again at once
        with contextlib.suppress(OSError, AgentError):
            self._at_start = records.read(self._folder / "keys.json", KeysRecord) or self._at_start
        self._ends = dict(mark.stem.split("-")[1:] for mark in self._marks())
        verifier.keys_in_force = self._in_force

    def signers(self, keys: KeyLists, payload: bytes) -> Sequence[PublicKey]:
        if not self._is_allowed:
            raise OrderError("keys cannot be changed from afar; set updates.access on the device")
        ours, theirs = self._chain(), self._walk(payload)
        end = self._ends.get(ours.digests[0], "") if self._is_lost(ours) else ours.digests[-1]
        if end not in theirs.digests:
            self._check_recovery(ours, theirs, orders.claimed_as(KeysOrder, payload))
        return theirs.signers("trusted")

    def change(self, job: Job) -> Change:
        is_whole = self._own == self._verifier.own and not self._verifier.unreadable
        is_partial = not is_whole and (self._record.own_is_partial or not self._record.own)
        return _NewKeys(in_force=job.payload, own=self._own.as_text(), own_is_partial=is_partial)

    def state(self) -> dict[str, Any]:
        in_force = self._verifier.keys.as_text()
        return {"keys": in_force, "own_keys": self._own.as_text(), "access": self._is_allowed}

    async def run(self, lifecycle: Lifecycle) -> None:
        changed, members = self._status.changed, lifecycle.queue.members
        for each in members:
            await each.kind.record.looked_for()
        while await changed.until(lambda: self.record.is_saved):
            in_force, chain = self.record.saved.in_force, self._chain()
            if in_force and not chain.links:  # the keys in the device's file were edited
                lifecycle.accept(None, in_force=None)
            if self._is_lost(chain):
                self._status.report("key chain", "state_damaged", KEYS_LOST)
            else:
                self._status.clear("key chain")
                for each in members:
                    self._take_signatures(each, chain)
                await on_disk(self._mark, chain)
            await changed.until(lambda: self.record.saved.in_force != in_force)  # noqa: B023

    @property
    def _record(self) -> KeysRecord:
        record: KeysRecord = self.record.value if self.record.is_read else self._at_start
        return record

    @property
    def _own(self) -> KeyLists:
        """The keys that the chain starts from. A key file that goes or returns changes none."""
        remembered, now = self._record.own, self._verifier.own.as_text()
        if not remembered:
            return self._verifier.own
        has_only_grown = all(set(keys) <= set(now[name]) for name, keys in remembered.items())
        is_unedited = self._verifier.unreadable or (self._record.own_is_partial and has_only_grown)
        return KeyLists.from_text(remembered) if is_unedited else self._verifier.own

    def _walk(self, payload: bytes) -> Chain:
        return walk(self._own, *self._address, payload)

    def _chain(self) -> Chain:
        with contextlib.suppress(OrderError):
            return self._walk((self._record.in_force or "").encode())
        return self._walk(b"")

    def _is_lost(self, chain: Chain) -> bool:
        may_be_ours = chain.digests[0] in self._ends or (self._ends and self._verifier.unreadable)
        return not chain.links and bool(may_be_ours)

    def _in_force(self) -> KeyLists | None:
        return None if self._is_lost(chain := self._chain()) else chain.keys

    def _check_recovery(self, ours: Chain, theirs: Chain, order: KeysOrder) -> None:
        """Only a recovery key overrides the chain, and brings back no key that it does not name."""
        if theirs.recovered_at <= ours.recovered_at:
            raise OrderError("the order was built on other keys than those in force; run it again")
        listed = {(name, key) for name, keys in theirs.keys.as_text().items() for key in keys}
        if listed & ours.removed - {(order.key_list, order.key)}:
            raise OrderError("it would bring back a key that was removed; run it again")

    def _take_signatures(self, other: Lifecycle, chain: Chain) -> None:
        """Give the orders of a removed key their new signatures, and stop one that has none."""
        if not isinstance(kind := other.kind, SignedKind) or kind is self:
            return
        links = [KeysOrder.model_validate_json(link["order"]) for link in chain.links]
        signatures = {d: text for link in links for d, text in (link.signatures or {}).items()}

        def signed_again(payload: str) -> str:
            with contextlib.suppress(OrderError, KeyError):
                old = payload.encode()
                new = orders.with_signature(old, signatures[orders.digest(old)])
                self._verifier.open(kind, new)
                return new.decode()
            return payload

        record = kind.record.value
        if job := record.job:
            try:
                self._verifier.check_again(kind, job)
            except OrderError:
                other.interrupt()
            kind.record.change(job=job.model_copy(update={"payload": signed_again(job.payload)}))
        kind.record.change(
            in_force=record.in_force and signed_again(record.in_force),
            orders={key: signed_again(payload) for key, payload in record.orders.items()},
        )

    def _marks(self) -> list[Path]:
        return sorted(self._folder.glob("keys-*-*.mark"))

    def _mark(self, chain: Chain) -> None:
        mark = self._folder / f"keys-{chain.digests[0]}-{chain.digests[-1]}.mark"
        with contextlib.suppress(OSError):
            if chain.links and not mark.exists():
                disk.write_whole(mark, b"")
            for old in self._marks():
                if old != mark:
                    old.unlink()
        self._ends = {chain.digests[0]: chain.digests[-1]} if chain.links else {}


class _NewKeys(Change):
    is_needless = True  # the record is all that changes

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def kept(self) -> dict[str, Any]:
        return self._fields
