"""`edge-agent model keygen`"""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.errors import AgentError, SettingsError

PASSWORD_VARIABLE = "EDGE_AGENT_KEY_PASSWORD"


def keygen(
    prefix: Annotated[str, typer.Argument(help="Writes PREFIX.key and PREFIX.pub.")],
    no_password: Annotated[
        bool, typer.Option("--no-password", "-W", help="Do not ask for a password.")
    ] = False,
) -> None:
    """Make a key pair for signing orders, in minisign's format."""
    from agent.signing.minisign import SecretKey

    secret, public = Path(f"{prefix}.key"), Path(f"{prefix}.pub")
    for file in (secret, public):
        if os.path.lexists(file):
            raise AgentError(f"{file} exists, and a key is never overwritten; choose another name")
    password = "" if no_password else _new_password()
    key = SecretKey.generate()
    key.write(secret, password)
    key.public.write(public)
    print(f"{secret}: signs orders; keep it secret{'' if password else ' (it has no password)'}")
    print(f"{public}: key {key.public.id}; give it to devices, in updates.trusted_keys")


def existing_password(key: Path) -> str:
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise SettingsError(f"{key} has a password; use a terminal, or set {PASSWORD_VARIABLE}")
    return getpass.getpass(f"Password for {key}: ")


def _new_password() -> str:
    if PASSWORD_VARIABLE in os.environ or not sys.stdin.isatty():
        return os.environ.get(PASSWORD_VARIABLE, "")
    password = getpass.getpass("Password for the new key, or Enter for none: ")
    if password and password != getpass.getpass("Once more: "):
        raise SettingsError("the two passwords differ; no key was written")
    return password
