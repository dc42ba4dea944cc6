"""`edge-agent config get`, `set`, `unset` and `reset`"""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import options
from agent.cli.shared_flags import DeviceFlags, RolloutFlags, with_shared_flags
from agent.errors import AgentError

if TYPE_CHECKING:
    from agent.fleet.orders.settings.edit import Edit

commands = typer.Typer(help="Read and change devices' settings from afar.", no_args_is_help=True)


@dataclass(kw_only=True)
class EditFlags(RolloutFlags):
    trust_key: options.TrustKey = None
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop a change that a device has yet to finish.")
    ] = False
    accept_new_device_key: Annotated[
        bool, typer.Option("--accept-new-device-key", help="Seal secrets to a replaced board.")
    ] = False
    new_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The desk's login on the new broker.")
    ] = None


@commands.command()
@with_shared_flags
def get(
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="KEY", help="Only these, such as detect.")
    ] = None,
    *,
    flags: DeviceFlags,
) -> None:
    """Show the settings in force, and which of them came from afar."""
    from agent.cli import config_output
    from agent.fleet.orders.settings.read import read

    answers = asyncio.run(read(flags.mqtt, flags.names, flags.scope))
    config_output.print_settings(answers, keys or [], flags.as_json)
    if failures := [f"{n}: {a}" for n, a in answers.items() if isinstance(a, AgentError)]:
        raise AgentError(config_output.plain_lines(failures))


def send_edit(edit: "Edit", flags: EditFlags) -> None:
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
    lapse, secret = options.read_expiry(flags.expires), orders.read_key(flags.key)
    sealer = Sealer(flags.key, secret, flags.accept_new_device_key)
    if connection:
        new_broker = load_settings(flags.new_config).mqtt if flags.new_config else None
        request: Request = ConnectionRequest(connection, sealer, lapse, flags.replace, new_broker)
    else:
        keys = [*([secret.public] if secret else []), *map(PublicKey.read, flags.trust_key or ())]
        request = SettingsRequest(edit, keys, lapse, flags.replace, flags.is_staged, sealer)
    job = orders.make_job(request, flags)
    if secret and not flags.dry_run:
        orders.send(job, secret, flags.as_json)
        return
    found = orders.dry_run(job)
    config_output.print_dry_run(found, flags.is_staged, flags.as_json)
    if not found.preview:
        raise AgentError("no device can take it")


@commands.command("set")
@with_shared_flags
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
    *,
    flags: EditFlags,
) -> None:
    """Change settings, and follow each device to its verdict. `null` removes a source or a rule."""
    from agent.fleet.orders.settings.edit import Edit

    send_edit(Edit.setting(settings or [], file, secret or [], ca), flags)


@commands.command("unset")
@with_shared_flags
def _unset(
    keys: Annotated[list[str], typer.Argument(metavar="KEY", help="Such as detect.conf.")],
    flags: EditFlags,
) -> None:
    """Return these keys to what each device's own file says."""
    from agent.fleet.orders.settings.edit import Edit

    send_edit(Edit.unsetting(keys), flags)


@commands.command("reset")
@with_shared_flags
def _reset(flags: EditFlags) -> None:
    """Drop all settings from afar, which leaves each device's own file."""
    from agent.fleet.orders.settings.edit import Edit

    send_edit(Edit(reset=True), flags)
