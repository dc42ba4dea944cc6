"""The device's own key, to which the desk seals secrets. It never leaves the card."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from agent.signing import secrets
from agent.signing.orders import Digest
from agent.system import records
from agent.system.logs import log

FILE = "device-key.json"


class DeviceKey(BaseModel):
    format: Literal[1] = 1
    secret: Annotated[Digest, Field(repr=False)]
    public: Digest


def public_key(state_dir: Path) -> str | None:
    """Return the key, which the first call makes. Return None if the card cannot store it."""
    try:
        with contextlib.suppress(records.DamagedRecordError):
            if key := records.read(state_dir / FILE, DeviceKey):
                with contextlib.suppress(OSError):
                    records.mend(state_dir / FILE, key)
                return key.public
        from agent.signing import sealing

        secret = os.urandom(sealing.KEY_BYTES)
        key = DeviceKey(secret=secret.hex(), public=sealing.public_key(secret).hex())
        records.write(state_dir / FILE, key)
    except OSError as error:
        log.warning("no secret can be sent, as the device cannot keep a key", cause=error.strerror)
        return None
    return key.public


def unseal(state_dir: Path, text: str, context: Any) -> str | None:
    with contextlib.suppress(OSError, records.DamagedRecordError):
        if key := records.read(state_dir / FILE, DeviceKey):
            return secrets.unseal(bytes.fromhex(key.secret), text, context)
    return None
