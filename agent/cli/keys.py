"""`edge-agent keys add`, `remove` and `list`"""

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from agent.cli import options
from agent.cli.shared_flags import DeviceFlags, OrderFlags, with_shared_flags
from agent.errors import AgentError

commands = typer.Typer(
    help="Add, remove and list the keys that devices obey.", no_args_is_help=True
)


@dataclass(kw_only=True)
class KeysFlags(OrderFlags):
    key: Annotated[Path, options.option("FILE", "A secret key that stays.")] = field()  # required
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Change the upgrade keys.")] = False


@commands.command("add")
@with_shared_flags
def _add(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The key's .pub file.")],
    only: Annotated[bool, typer.Option("--only", help="Remove the list's other keys.")] = False,
    *,
    flags: KeysFlags,
) -> None:
    """Let another key sign orders."""
    from agent.signing.minisign import PublicKey

    _send(flags, action="add_key", key=PublicKey.read(file), only=only)


@commands.command("remove")
@with_shared_flags
def _remove(
    which: Annotated[str, typer.Argument(metavar="FILE", help="The key's .pub file, or its id.")],
    stolen: Annotated[
        bool, typer.Option("--stolen", help="Sign none of its orders again.")
    ] = False,
    *,
    flags: KeysFlags,
) -> None:
    """Refuse a key from now on, and sign again what is in force under it."""
    from agent.signing.minisign import PublicKey

    is_id = re.fullmatch(r"[0-9A-Fa-f]{16}", which)
    key = which.upper() if is_id else PublicKey.read(Path(which))
    _send(flags, action="remove_key", key=key, signs_again=not stolen)


@commands.command("list")
@with_shared_flags
def _list(flags: DeviceFlags) -> None:
    """Show the ids of the keys that devices last reported."""
    from agent.fleet.orders.kinds.keys import reported_keys

    _print(*asyncio.run(reported_keys(flags.mqtt, flags.names, flags.scope)), flags.as_json)


def _send(flags: KeysFlags, **change: Any) -> None:
    from agent.cli import orders
    from agent.fleet.orders.kinds.keys import KeysRequest

    key_list: Literal["upgrade", "trusted"] = "upgrade" if flags.upgrade else "trusted"
    signer = orders.read_key(flags.key)
    assert signer
    job = orders.make_job(KeysRequest(key_list=key_list, signer=signer, **change), flags)
    if flags.dry_run:
        found = orders.dry_run(job)
        ids = {name: keys.as_ids() for name, keys in found.preview.items()}
        _print(ids, found.skipped, flags.as_json)
    else:
        orders.send(job, signer, flags.as_json)


def _print(
    ids: Mapping[str, Mapping[str, list[str]]], skipped: Mapping[str, str], as_json: bool
) -> None:
    from agent.cli.config_output import plain_lines
    from agent.cli.order_output import print_line

    if as_json:
        print(json.dumps([{"device": name, **lists} for name, lists in ids.items()]))
    alike: dict[str, list[str]] = {}
    for name, lists in () if as_json else ids.items():
        text = "\n".join(f"  {title}: {' '.join(keys) or 'none'}" for title, keys in lists.items())
        alike.setdefault(text, []).append(name)
    for text, names in alike.items():
        print_line(f"{' '.join(names)}\n{text}")
    if skipped:
        raise AgentError(plain_lines([f"{name}: {why}" for name, why in skipped.items()]))
