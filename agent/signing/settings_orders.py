"""The signed order on `settings/desired`, which holds all of one device's settings from afar."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from agent.signing import orders
from agent.signing.minisign import PublicKey


class SettingsOrder(orders.Addressed):
    """Its actions differ from those of a model's order, so neither passes for the other."""

    MAX_BYTES: ClassVar[int] = 60_000

    action: Literal["set_settings", "revert_settings", "reset_settings"]
    overlay: dict[str, Any] = Field(default_factory=dict, repr=False)
    base: orders.Digest | None = None  # of the order in force, which this one was built on
    replaces: int | None = None  # the serial up to which it overrides an order that is under way
    expires: orders.Expiry = None

    @model_validator(mode="after")
    def _reset_holds_nothing(self) -> "SettingsOrder":
        if self.action == "reset_settings" and self.overlay:
            raise ValueError("a reset holds no settings")
        return self

    def takes_back(self, other: "SettingsOrder") -> bool:
        """Tell whether this order undoes `other`, by returning to the base of that order."""
        undone = self.action, self.replaces, self.base, other.action
        return undone == ("revert_settings", other.serial, other.base, "set_settings")


def claimed(payload: bytes) -> SettingsOrder:
    return orders.claimed_as(SettingsOrder, payload)


def verify(payload: bytes, keys: Sequence[PublicKey]) -> tuple[SettingsOrder, str]:
    return orders.verify_as(SettingsOrder, payload, keys)
