"""The certificates that `rtsps://` cameras have shown before."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Certificates:
    """The worker's copy of the known certificates. `on_accepted` has the supervisor save one."""

    known: dict[str, str] = field(default_factory=dict)  # SHA-256 fingerprints, by address
    on_accepted: Callable[[str, str], None] | None = None
    source: str = "NAME"  # A message about a changed certificate names the setting to change.

    def accept(self, address: str, fingerprint: str) -> None:
        self.known[address] = fingerprint
        if self.on_accepted:
            self.on_accepted(address, fingerprint)
