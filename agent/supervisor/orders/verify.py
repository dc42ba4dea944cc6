"""Which signed orders are to be obeyed: their keys, their addresses, their serials and expiry."""

import time
from collections.abc import Callable, Collection
from typing import Any

from agent.config.settings import Settings
from agent.errors import AgentError
from agent.signing.key_lists import KeyLists
from agent.signing.minisign import PublicKey
from agent.signing.orders import OrderError, verify_as
from agent.supervisor.orders.kind import SignedKind
from agent.supervisor.orders.record import Job, Record
from agent.system import clock

DAY = 86_400_000  # in the milliseconds of a serial
MAX_SPENT = 64
KEYS_LOST = "the record of its keys is lost, so it waits for their chain or for a recovery key"


class OrderVerifier:
    """A key whose file cannot be read costs only the orders that it signed."""

    def __init__(self, settings: Settings) -> None:
        self.own = KeyLists()  # as the device's file names them
        self.unreadable: list[str] = []  # the reason for each such file
        # None if changes were made from afar, and are not known.
        self.keys_in_force: Callable[[], KeyLists | None] = lambda: self.own
        self._updates = settings.updates
        self._address = settings.mqtt.prefix, settings.device_id
        self.read_keys()

    @property
    def keys(self) -> KeyLists:
        return self.keys_in_force() or KeyLists(recovery=self.own.recovery)

    @property
    def why_incomplete(self) -> str | None:
        """Why `keys` may lack a key that the device should obey, or None if it lacks none."""
        return KEYS_LOST if self.keys_in_force() is None else next(iter(self.unreadable), None)

    def read_keys(self) -> None:
        self.unreadable = []
        self.own = KeyLists(*map(self._read, ("trusted_keys", "upgrade_keys", "recovery_keys")))

    def _read(self, setting: str) -> tuple[PublicKey, ...]:
        keys = []
        for file in getattr(self._updates, setting):
            try:
                keys.append(PublicKey.read(file))
            except AgentError as error:
                self.unreadable.append(f"updates.{setting}: {error}")
        return tuple(keys)

    def open(self, kind: SignedKind, payload: bytes) -> tuple[Any, str]:
        """Verify that an order was signed for this device, and return it with its key's id."""
        order, key = verify_as(kind.order_type, payload, kind.signers(self.keys, payload))
        if (order.prefix, order.device) != self._address:
            reason = f"the order is for another device, {order.prefix}/{order.device}"
            raise OrderError(reason, order.serial)
        kind.check_address(order)
        return order, key

    def check_again(self, kind: SignedKind, job: Job) -> None:
        """Verify an order again, since its key may have been dropped while the device was off."""
        if not self.why_incomplete:
            self.open(kind, job.payload.encode())

    def spend(self, kind: SignedKind, serial: int, key: str) -> dict[str, Any]:
        """Return the record's fields that mark this serial as used. Raises OrderError if it was."""
        record = kind.record.value
        trusted = [*record.serials] if self.why_incomplete else self.keys.as_ids()[kind.key_list]
        if kind.changes_keys:  # A stolen key's high serial must not block its own removal.
            trusted = [key]
        return spend_serial(
            serial, key, trusted, record, int(time.time() * 1000), clock.is_synced()
        )


def check_expiry(order: Any) -> None:
    """A clock that is not set yet lags, and so lets everything through."""
    if order.expires and order.expires.timestamp() < time.time():
        reason = f"the order expired at {order.expires.isoformat(timespec='seconds')}"
        raise OrderError(f"{reason}; deploy again", order.serial)


def spend_serial(
    serial: int, key: str, trusted: Collection[str], record: Record, now: int, is_synced: bool
) -> dict[str, Any]:
    serials = dict(record.serials)
    # A clock that agrees with the signer's is set, even if no time service has said so. But one
    # that has gone back is stale, whoever set it.
    if (is_synced or abs(serial - now) <= DAY) and now >= record.time_reached - DAY:
        if serial > now + DAY:
            days = (serial - now) / DAY
            reason = f"the order is dated {days:.1f} days ahead; set the signer's clock"
            raise OrderError(reason, serial)
        # A serial from the future would lock the device out, so it counts as a day old.
        serials = {k: now - DAY if held > now + DAY else held for k, held in serials.items()}
    # Only trusted keys count, so dropping a stolen key also drops any serial that it forged.
    highest = max((serials.get(each, -1) for each in trusted), default=-1)
    if serial <= highest:
        raise OrderError(
            "the order is replayed, or its signer's clock is behind: "
            f"serial {serial} is not above {highest}",
            serial,
        )
    spent = {*record.spent, *record.serials.values()}
    if serial in spent:
        raise OrderError(f"the order is replayed: serial {serial} was used before", serial)
    return {
        "serials": serials | {key: serial},
        "spent": sorted(spent)[-MAX_SPENT:],
        "time_reached": max(record.time_reached, min(serial, now)),
    }
