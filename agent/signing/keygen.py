"""Making a key pair, as two new files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agent.errors import AgentError
from agent.signing.minisign import SecretKey


class KeyPair(NamedTuple):
    id: str
    secret_file: Path
    public_file: Path
    has_password: bool


def write_key_pair(prefix: str, ask_password: Callable[[], str]) -> KeyPair:
    secret, public = Path(f"{prefix}.key"), Path(f"{prefix}.pub")
    for file in (secret, public):
        if os.path.lexists(file):
            raise AgentError(f"{file} exists, and a key is never overwritten; choose another name")
    password, key = ask_password(), SecretKey.generate()
    key.write(secret, password)
    key.public.write(public)
    return KeyPair(key.public.id, secret, public, bool(password))
