"""`edge-agent camera accept`"""

import asyncio
from dataclasses import replace
from typing import Annotated

import typer

from agent.cli import options
from agent.cli.config import EditFlags, send_edit

commands = typer.Typer(help="Accept a camera's new view.", no_args_is_help=True)


@commands.command()
def accept(
    device: Annotated[str, options.option("ID", "The device that has the camera.")],
    source: Annotated[str, options.option("NAME", "The camera's source.")],
    key: options.Key = None,
    trust_key: options.TrustKey = None,
    move_rules: Annotated[
        bool, typer.Option("--move-rules", help="Move the zones and lines with the view.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    timeout: options.Timeout = 900,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Take what a moved camera now sees as its usual view."""
    from agent.fleet.orders.settings.accept import accepting

    flags = EditFlags(
        device=[device],
        key=key,
        trust_key=trust_key,
        dry_run=dry_run,
        timeout=timeout,
        ignore_clock=ignore_clock,
        broker=broker,
        config=config,
        as_json=as_json,
    )
    edit = asyncio.run(accepting(flags.mqtt, device, source, move_rules))
    if move_rules and not (dry_run or as_json):
        send_edit(edit, replace(flags, dry_run=True))  # This shows the new points.
    send_edit(edit, flags)
