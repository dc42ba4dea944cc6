"""`edge-agent config get`, `set`, `unset` and `reset`"""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.cli.shared_flags import with_flags_of
from agent.errors import AgentError

if TYPE_CHECKING:
    from agent.fleet.orders.settings.edit import Edit

commands = typer.Typer(help="Read and change devices' settings from afar.", no_args_is_help=True)


@commands.command()
def get(
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="KEY", help="Only these, such as detect.")
    ] = None,
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    site: options.Site = None,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show the settings in force, and which of them came from afar."""
    from agent.cli import config_output
    from agent.config.load import load_settings
    from agent.fleet.orders.settings.read import read

    names, scope = options.chosen(device, devices, group, site)
    answers = asyncio.run(read(load_settings(config, {"mqtt.url": broker}).mqtt, names, scope))
    config_output.print_settings(answers, keys or [], as_json)
    if failures := [f"{n}: {a}" for n, a in answers.items() if isinstance(a, AgentError)]:
        raise AgentError(config_output.plain_lines(failures))


def send_edit(
    edit: "Edit",
    *,
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    site: options.Site = None,
    key: options.Key = None,
    trust_key: options.TrustKey = None,
    stages: options.Stages = None,
    max_failures: options.MaxFailures = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show each device's difference.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop a change that a device has yet to finish.")
    ] = False,
    accept_new_device_key: Annotated[
        bool, typer.Option("--accept-new-device-key", help="Seal secrets to a replaced board.")
    ] = False,
    new_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The desk's login on the new broker.")
    ] = None,
    timeout: options.Timeout = 900,
    expires: options.Expires = None,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    from agent.cli import config_output, orders
    from agent.config.load import load_settings
    from agent.fleet.orders.kinds.connection import ConnectionRequest
    from agent.fleet.orders.kinds.settings import SettingsRequest
    from agent.fleet.orders.request import Request
    from agent.fleet.orders.sealer import Sealer
    from agent.fleet.orders.settings.connection_edit import ConnectionEdit
    from agent.signing.minisign import PublicKey

    if not (connection := ConnectionEdit.of(edit)):
        edit.check()
    names, scope = options.chosen(device, devices, group, site)
    orders.check_flags(key, dry_run, timeout)
    staged, lapse = stages is not None or max_failures is not None, options.read_expiry(expires)
    secret = orders.read_key(key)
    sealer = Sealer(key, secret, accept_new_device_key)
    if connection:
        new_broker = load_settings(new_config).mqtt if new_config else None
        request: Request = ConnectionRequest(connection, sealer, lapse, replace, new_broker)
    else:
        keys = [*([secret.public] if secret else []), *map(PublicKey.read, trust_key or ())]
        request = SettingsRequest(edit, keys, lapse, replace, staged, sealer)
    job = orders.make_job(
        request, config, broker, names, scope, stages, max_failures, timeout, ignore_clock
    )
    if secret and not dry_run:
        orders.send(job, secret, as_json)
        return
    found = orders.dry_run(job)
    config_output.print_dry_run(found, staged, as_json)
    if not found.preview:
        raise AgentError("no device can take it")


@commands.command("set")
@with_flags_of(send_edit)
def _set(
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as detect.conf=0.4. Values are YAML."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="Settings to merge in, as YAML.")
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=FILE", help="Seal a password or a URL. {device} is each id."),
    ] = None,
    ca: Annotated[
        Path | None, typer.Option("--ca", metavar="FILE", help="The broker's new authority.")
    ] = None,
) -> "Edit":
    """Change settings, and follow each device to its verdict. `null` removes a source or a rule."""
    from agent.fleet.orders.settings.edit import Edit

    return Edit.setting(settings or [], file, secret or [], ca)


@commands.command("unset")
@with_flags_of(send_edit)
def _unset(
    keys: Annotated[list[str], typer.Argument(metavar="KEY", help="Such as detect.conf.")],
) -> "Edit":
    """Return these keys to what each device's own file says."""
    from agent.fleet.orders.settings.edit import Edit

    return Edit.unsetting(keys)


@commands.command("reset")
@with_flags_of(send_edit)
def _reset() -> "Edit":
    """Drop all settings from afar, which leaves each device's own file."""
    from agent.fleet.orders.settings.edit import Edit

    return Edit(reset=True)
