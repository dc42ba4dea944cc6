"""Step one of an update: which orders on `model/desired` are to be obeyed."""

from collections.abc import Mapping
from datetime import datetime, timezone

from agent.config.settings import Settings
from agent.errors import AgentError, SettingsError
from agent.signing.minisign import PublicKey
from agent.signing.orders import Order, OrderError, verify


class OrderVerifier:
    def __init__(self, settings: Settings) -> None:
        self._address = settings.mqtt.prefix, settings.device_id
        try:
            self._keys = [PublicKey.read(file) for file in settings.updates.trusted_keys]
        except AgentError as error:
            raise SettingsError(f"updates.trusted_keys: {error}") from None

    def open(self, payload: bytes) -> tuple[Order, str]:
        """An order that a trusted key signed for this device, and that key's id."""
        order, key = verify(payload, self._keys)
        if (order.prefix, order.device) != self._address:
            reason = f"the order is for another device, {order.prefix}/{order.device}"
            raise OrderError(reason, order.serial)
        return order, key

    def check_fresh(self, order: Order, serials: Mapping[str, int]) -> None:
        # Only trusted keys count, so dropping a stolen key also drops any serial that it forged.
        highest = max(serials.get(key.id, -1) for key in self._keys)
        if order.serial <= highest:
            raise OrderError(
                f"the order is replayed, or its signer's clock is behind: serial {order.serial} "
                f"is not above {highest}",
                order.serial,
            )
        # A clock that is not set yet lags, and so lets everything through.
        if order.expires and order.expires < datetime.now(timezone.utc):
            reason = f"the order expired at {order.expires.isoformat(timespec='seconds')}"
            raise OrderError(f"{reason}; deploy again", order.serial)
