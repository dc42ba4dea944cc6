"""Sealing secrets at the desk, to the key that each device had when it was first sent one."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from agent.config.textfiles import TextFileError, read_text
from agent.errors import AgentError, SettingsError
from agent.fleet.devices import Device
from agent.fleet.orders.outcomes import NEVER_HEARD_OF
from agent.signing import secrets
from agent.signing.minisign import SecretKey
from agent.system import disk

FILE = "device-keys.json"  # It lies beside the signing key.


class KnownKeys(BaseModel):
    format: Literal[1] = 1
    keys: dict[str, str] = {}  # by `<prefix>/<device>`


class Sealer:
    """Whoever can write to the broker can claim a key, so a person must accept a changed one."""

    def __init__(
        self, key_file: Path | None, signer: SecretKey | None, accepts_new: bool = False
    ) -> None:
        """Only a dry run may lack the signing key."""
        self._file = key_file and key_file.with_name(FILE)
        self._seed = signer.seed if signer else None  # A repeated command repeats its orders.
        self._accepts_new = accepts_new
        self._known: dict[str, str] | None = None
        self._new: dict[str, str] = {}

    def seal(self, prefix: str, device: Device, secret: str, context: Any) -> str:
        """Raises AgentError."""
        if not device.status:
            raise AgentError(f"a secret is sealed to the device's key, but {NEVER_HEARD_OF}")
        if not re.fullmatch("[0-9a-f]{64}", key := device.status.get("device_key", "")):
            raise AgentError("it has no key to seal a secret to; upgrade it, or see its log")
        if self._known is None:
            self._known = self._read()
        if self._known.get(address := f"{prefix}/{device.name}") != key:
            if address in self._known and not self._accepts_new:
                raise AgentError(
                    "its key has changed since it was last sent a secret; "
                    "if its board or its card was replaced, add --accept-new-device-key"
                )
            self._new[address] = key
        return secrets.seal(bytes.fromhex(key), self._seed, secret, context)

    def remember(self) -> None:
        """Store the devices' new keys. Call this before a secret is sent. Raises AgentError."""
        if not (self._file and self._new):
            return
        known = KnownKeys(keys=dict(sorted((self._read() | self._new).items())))
        try:
            disk.write_whole(self._file, known.model_dump_json(indent=1).encode())
        except OSError as error:
            raise AgentError(f"cannot note devices' keys in {self._file}: {error}") from None
        self._known, self._new = known.keys, {}

    def _read(self) -> dict[str, str]:
        try:
            if self._file and self._file.exists():
                return KnownKeys.model_validate(json.loads(read_text(self._file))).keys
        except (TextFileError, ValueError, ValidationError):
            raise AgentError(f"{self._file} cannot be read; restore it, or delete it") from None
        return {}


def read_secret_for(device: str, file: str) -> str:
    """`{device}` in the file's name stands for the id."""
    try:
        secret = read_text(path := Path(file.replace("{device}", device))).strip("\n")
    except TextFileError as error:
        raise SettingsError(f"--secret: {error}") from None
    if not secret or "\n" in secret:
        raise SettingsError(f"--secret: {path} must hold one line")
    return secret
