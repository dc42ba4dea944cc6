"""`edge-agent keys add`, `remove` and `list`"""

import asyncio
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from agent.cli import options
from agent.cli.shared_flags import with_flags_of
from agent.errors import AgentError

commands = typer.Typer(
    help="Add, remove and list the keys that devices obey.", no_args_is_help=True
)


def _send(
    change: Mapping[str, Any],
    *,
    key: Annotated[Path, options.option("FILE", "A secret key that stays.")],
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    site: options.Site = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Change the upgrade keys.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the keys that each device would have.")
    ] = False,
    timeout: options.Timeout = 900,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    from agent.cli import orders
    from agent.fleet.orders.kinds.keys import KeysRequest

    names, scope = options.chosen(device, devices, group, site)
    orders.check_flags(key, dry_run, timeout)
    key_list: Literal["upgrade", "trusted"] = "upgrade" if upgrade else "trusted"
    signer = orders.read_key(key)
    assert signer
    request = KeysRequest(key_list=key_list, signer=signer, **change)
    job = orders.make_job(request, config, broker, names, scope, None, None, timeout, ignore_clock)
    if not dry_run:
        orders.send(job, signer, as_json)
        return
    found = orders.dry_run(job)
    _print({name: keys.as_ids() for name, keys in found.preview.items()}, found.skipped, as_json)


@commands.command("add")
@with_flags_of(_send)
def _add(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The key's .pub file.")],
    only: Annotated[bool, typer.Option("--only", help="Remove the list's other keys.")] = False,
) -> dict[str, Any]:
    """Let another key sign orders."""
    from agent.signing.minisign import PublicKey

    return {"action": "add_key", "key": PublicKey.read(file), "only": only}


@commands.command("remove")
@with_flags_of(_send)
def _remove(
    which: Annotated[str, typer.Argument(metavar="FILE", help="The key's .pub file, or its id.")],
    stolen: Annotated[
        bool, typer.Option("--stolen", help="Sign none of its orders again.")
    ] = False,
) -> dict[str, Any]:
    """Refuse a key from now on, and sign again what is in force under it."""
    from agent.signing.minisign import PublicKey

    is_id = re.fullmatch(r"[0-9A-Fa-f]{16}", which)
    key = which.upper() if is_id else PublicKey.read(Path(which))
    return {"action": "remove_key", "key": key, "signs_again": not stolen}


@commands.command("list")
def _list(
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    site: options.Site = None,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show the ids of the keys that devices last reported."""
    from agent.config.load import load_settings
    from agent.fleet.orders.kinds.keys import reported_keys

    names, scope = options.chosen(device, devices, group, site)
    mqtt = load_settings(config, {"mqtt.url": broker}).mqtt
    _print(*asyncio.run(reported_keys(mqtt, names, scope)), as_json)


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
