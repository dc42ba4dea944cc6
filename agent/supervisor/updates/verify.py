"""Which orders on `model/desired` and `settings/desired` are to be obeyed."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Protocol

from agent.config.settings import Settings
from agent.errors import AgentError, SettingsError
from agent.protocol.topics import DEFAULT_MODEL
from agent.signing.minisign import PublicKey
from agent.signing.orders import Order, OrderError, OrderT, verify_as
from agent.system import clock

if TYPE_CHECKING:
    from agent.signing.settings_orders import SettingsOrder

DAY = 86_400_000  # in the milliseconds of a serial
MAX_SPENT = 64


class Serials(Protocol):
    """What a record holds of the orders that were taken."""

    @property
    def serials(self) -> Mapping[str, int]: ...

    @property
    def spent(self) -> Sequence[int]: ...


class OrderVerifier:
    def __init__(self, settings: Settings, model: str = DEFAULT_MODEL) -> None:
        self._model = model
        self._address = settings.mqtt.prefix, settings.device_id
        try:
            self._keys = [PublicKey.read(file) for file in settings.updates.trusted_keys]
        except AgentError as error:
            raise SettingsError(f"updates.trusted_keys: {error}") from None
        self.key_ids = [key.id for key in self._keys]

    def open(self, payload: bytes) -> tuple[Order, str]:
        order, key = self.open_as(Order, payload)
        if (model := order.model or DEFAULT_MODEL) != self._model:
            raise OrderError(f"the order is for another model, {model}", order.serial)
        return order, key

    def open_as(self, kind: type[OrderT], payload: bytes) -> tuple[OrderT, str]:
        """An order that a trusted key signed for this device, and that key's id."""
        order, key = verify_as(kind, payload, self._keys)
        if (order.prefix, order.device) != self._address:
            reason = f"the order is for another device, {order.prefix}/{order.device}"
            raise OrderError(reason, order.serial)
        return order, key

    def spend(self, order: "Order | SettingsOrder", key: str, record: Serials) -> dict[str, Any]:
        now = datetime.now(timezone.utc)
        milliseconds = int(now.timestamp() * 1000)
        # A clock that agrees with the signer's is set, even if no time service has said so.
        is_set = clock.is_synced() or abs(order.serial - milliseconds) <= DAY
        known_time = milliseconds if is_set else None
        changes = spend_serial(order.serial, key, self.key_ids, record, known_time)
        # A clock that is not set yet lags, and so lets everything through.
        if order.expires and order.expires < now:
            reason = f"the order expired at {order.expires.isoformat(timespec='seconds')}"
            raise OrderError(f"{reason}; deploy again", order.serial)
        return changes


def spend_serial(
    serial: int, key: str, trusted: Sequence[str], record: Serials, now: int | None
) -> dict[str, Any]:
    """The record's `serials` and `spent` with this one added. `now` is None if no clock is set."""
    serials = dict(record.serials)
    if now is not None:
        if serial > now + DAY:
            days = (serial - now) / DAY
            reason = f"the order is dated {days:.1f} days ahead; set the signer's clock"
            raise OrderError(reason, serial)
        # One from the future would lock the device out. What it hid is taken to be a day old.
        serials = {k: now - DAY if held > now + DAY else held for k, held in serials.items()}
    # Only trusted keys count, so dropping a stolen key also drops any serial that it forged.
    highest = max(serials.get(each, -1) for each in trusted)
    if serial <= highest:
        raise OrderError(
            "the order is replayed, or its signer's clock is behind: "
            f"serial {serial} is not above {highest}",
            serial,
        )
    spent = {*record.spent, *record.serials.values()}
    if serial in spent:
        raise OrderError(f"the order is replayed: serial {serial} was used before", serial)
    return {"serials": serials | {key: serial}, "spent": sorted(spent)[-MAX_SPENT:]}
