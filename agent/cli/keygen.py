"""`edge-agent model keygen`"""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.errors import SettingsError

PASSWORD_VARIABLE = "EDGE_AGENT_KEY_PASSWORD"


def keygen(
    prefix: Annotated[str, typer.Argument(help="Writes PREFIX.key and PREFIX.pub.")],
    no_password: Annotated[
        bool, typer.Option("--no-password", "-W", help="Do not ask for a password.")
    ] = False,
) -> None:
    """Make a key pair for signing orders, in minisign's format."""
    from agent.signing.keygen import write_key_pair

    pair = write_key_pair(prefix, (lambda: "") if no_password else _new_password)
    note = "" if pair.has_password else " (it has no password)"
    print(f"{pair.secret_file}: signs orders; keep it secret{note}")
    print(f"{pair.public_file}: key {pair.id}; give it to devices, under `updates`")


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
