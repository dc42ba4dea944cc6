"""The keys that a device obeys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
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

    def as_text(self) -> dict[str, list[str]]:
        return {name: sorted(key.text for key in keys) for name, keys in vars(self).items()}

    def as_ids(self) -> dict[str, list[str]]:
        return {name: sorted(key.id for key in keys) for name, keys in vars(self).items()}

    @classmethod
    def from_text(cls, lists: Mapping[str, Sequence[str]]) -> "KeyLists":
        """Raises SettingsError."""
        texts = (lists.get(each.name, ()) for each in fields(cls))
        return cls(*(tuple(PublicKey.parse(key, "a key") for key in each) for each in texts))
