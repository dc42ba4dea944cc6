"""The keys that a device obeys."""

from dataclasses import dataclass
from typing import Literal

from agent.signing.minisign import PublicKey

ListName = Literal["trusted", "upgrade"]


@dataclass(frozen=True)
class KeyLists:
    trusted: tuple[PublicKey, ...] = ()  # for models and settings
    upgrade: tuple[PublicKey, ...] = ()  # for the agent's own code
    recovery: tuple[PublicKey, ...] = ()  # for the other two lists

    def __bool__(self) -> bool:
        return bool(self.trusted or self.upgrade or self.recovery)

    def named(self, name: ListName) -> tuple[PublicKey, ...]:
        return self.trusted if name == "trusted" else self.upgrade
