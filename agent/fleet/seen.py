"""The devices that this desk has seen, in a file, since a broker may forget the dead ones."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

from agent.config import defaults
from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.devices import Device
from agent.system import records


class SeenDevice(BaseModel):
    """The messages are as the device sent them, so they are read with `parse.read`."""

    status: dict[str, Any]
    retained_at: dict[str, str] = {}
    # These are kept only of an absent device, as they tell what it was like before it went.
    last_status: dict[str, Any] | None = None
    last_telemetry: dict[str, Any] | None = None
    heard_at: float | None = None

    def as_lost(self, name: str) -> Device | None:
        """The device counts as lost until the broker gives a status for it."""
        device = Device(name, heard_at=self.heard_at, retained_at=self.retained_at)
        if not device.take("status", to_json(self.status)):
            return None
        device.lost = True
        return device


class _File(BaseModel):
    version: Literal[1] = 1
    devices: dict[str, SeenDevice]


def file_for(mqtt: Mqtt) -> Path:
    """Each broker and prefix has its own."""
    digest = hashlib.sha256(f"{mqtt.name()} {mqtt.prefix}".encode()).hexdigest()[:16]
    return defaults.state_dir() / f"seen-{digest}.json"


def read(file: Path) -> dict[str, SeenDevice]:
    """Raises AgentError if the file is there, and cannot be read."""
    try:
        found = records.read(file, _File)
    except OSError as error:
        raise AgentError(f"cannot read {file}: {error.strerror}") from None
    return found.devices if found else {}


def write(file: Path, devices: Mapping[str, SeenDevice]) -> None:
    """Raises AgentError."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        records.write(file, _File(devices=dict(devices)))
    except OSError as error:
        raise AgentError(f"cannot write {file}: {error.strerror}") from None


def recall_site_boards(
    file: Path, devices: dict[str, Device], names: Sequence[str] | None = None
) -> None:
    """Add the sites' boards that the broker has forgotten, and note those that it knows.

    A site would otherwise lose a door without a word. Raises AgentError.
    """
    before = read(file)
    present = {name: device for name, device in devices.items() if device.status}
    for name in (before.keys() - present.keys()) & set(names or before):
        if (device := before[name].as_lost(name)) and device.site_name:
            devices[name] = device
    changed = {
        name: SeenDevice(status=dict(device.status or {}))
        for name, device in present.items()
        if device.site != (before[name].status.get("site") if name in before else None)
    }
    if changed:
        write(file, before | changed)
