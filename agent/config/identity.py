"""The default device id. It is chosen once for a board, and anew on a card cloned to another."""

import contextlib
import functools
import hashlib
import re
import socket
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agent.system import records
from backends import host

FILE = "identity.json"
MAX_REMEMBERED = 16


class Hardware(BaseModel, defer_build=True):
    """The identifiers that tell boards apart, from the most reliable to the least."""

    serial: list[str]
    built_in: list[str]  # the addresses of network chips
    removable: list[str]  # the addresses of USB adapters, and the serial numbers of cards
    machine_id: list[str]

    @classmethod
    def read(cls) -> "Hardware":
        chips = _network_chips()
        usb = [chip for chip in chips if re.search(r"/usb\d*/", str((chip / "device").resolve()))]
        cards = host.find("/sys/block/mmcblk?/device/cid")
        return cls(
            serial=_read("/sys/firmware/devicetree/base/serial-number"),
            built_in=_read(*(chip / "address" for chip in chips if chip not in usb)),
            removable=_read(*(chip / "address" for chip in usb), *cards),
            machine_id=_read("/etc/machine-id"),
        )

    def is_same_board(self, other: "Hardware") -> bool:
        """Compare only the identifiers that both have, as a driver may be late or a part gone."""
        fixed = [(self.serial, other.serial), (self.built_in, other.built_in)]
        parts = [(self.built_in + self.removable, other.built_in + other.removable)]
        for signs in (fixed, parts):
            if agreements := [
                bool({*ours} & {*theirs}) for ours, theirs in signs if ours and theirs
            ]:
                return all(agreements)
        return self.machine_id == other.machine_id

    def joined(self, other: "Hardware") -> "Hardware":
        both = {sign: dict.fromkeys(known + getattr(other, sign)) for sign, known in self}
        return Hardware(**{sign: list(known)[-MAX_REMEMBERED:] for sign, known in both.items()})


class Identity(BaseModel, defer_build=True):
    format: Literal[1] = 1
    device_id: str
    mark: str  # six characters that differ between boards
    hardware: Hardware  # It has the identifiers of every start so far.


@functools.cache  # The id must stay the same through reloads, even if it cannot be written.
def find(state_dir: Path) -> Identity:
    """Return this board's identity, without writing anything."""
    with contextlib.suppress(OSError):
        return _on_this_board(_stored(state_dir))
    return _on_this_board(None)


def keep(state_dir: Path) -> None:
    """Store this board's identity. Raises OSError, also if the stored one is unreadable."""
    records.mend(state_dir / FILE, _on_this_board(_stored(state_dir) or find(state_dir)))


def _stored(state_dir: Path) -> Identity | None:
    with contextlib.suppress(records.DamagedRecordError):
        return records.read(state_dir / FILE, Identity)
    return None


def _on_this_board(stored: Identity | None) -> Identity:
    now = Hardware.read()
    if stored and stored.hardware.is_same_board(now):
        return stored.model_copy(update={"hardware": stored.hardware.joined(now)})
    # Releases that kept no record took the first chip by name, and their devices keep that id.
    # A clone prefers a built-in one, as an adapter may have come along with the card.
    addresses = _read(*(chip / "address" for chip in _network_chips()))
    signs = [*now.serial, *(now.built_in if stored else []), *addresses, *now.machine_id, ""]
    mark = hashlib.sha256(signs[0].encode()).hexdigest()[:6]
    name = re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname())[:56]
    return Identity(device_id=f"{name}-{mark}", mark=mark, hardware=now)


def _network_chips() -> list[Path]:
    """Return the network adapters whose address is built in, and not random or borrowed."""
    chips = [link.parent for link in host.find("/sys/class/net/*/device")]
    return [chip for chip in chips if host.read(chip / "addr_assign_type") == "0"]


def _read(*files: Path | str) -> list[str]:
    return list(filter(None, map(host.read, files)))
