"""`edge-agent config get`, `set`, `unset` and `reset`"""

import asyncio
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli import options
from agent.cli.help import App
from agent.cli.keygen import existing_password
from agent.errors import AgentError, SettingsError

if TYPE_CHECKING:
    from agent.fleet.orders.settings.edit import Edit

commands = App(help="Read and change devices' settings from afar.")


@commands.command()
def get(
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="KEY", help="Only these, such as detect.")
    ] = None,
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show the settings in force, and which of them came from afar."""
    from agent.cli import config_output
    from agent.config.load import load_settings
    from agent.fleet.orders.settings.read import read

    names = options.chosen_names(device, devices, group)
    answers = asyncio.run(read(load_settings(config, {"mqtt.url": broker}).mqtt, names, group))
    config_output.print_settings(answers, keys or [], as_json)
    if failures := [f"{n}: {a}" for n, a in answers.items() if isinstance(a, AgentError)]:
        raise AgentError(config_output.plain_lines(failures))


def _send(
    edit: "Edit",
    *,
    device: options.Device = None,
    devices: options.Devices = None,
    group: options.Group = None,
    key: options.Key = None,
    trust_key: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also build on settings that this key signed."),
    ] = None,
    stages: options.Stages = None,
    max_failures: options.MaxFailures = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show each device's difference.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop a change that a device has yet to finish.")
    ] = False,
    send_password: Annotated[
        bool, typer.Option("--send-password", help="Send a URL that may hold a password.")
    ] = False,
    timeout: options.Timeout = 900,
    expires: options.Expires = None,
    ignore_clock: options.IgnoreClock = False,
    broker: options.Broker = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    from agent.cli import config_output, deploy_output
    from agent.config.load import load_settings
    from agent.fleet.orders.settings import change
    from agent.signing.minisign import PublicKey, SecretKey

    edit.check(send_password)
    names = options.chosen_names(device, devices, group)
    if not (key or dry_run):
        raise SettingsError("give the key that signs the orders, with --key")
    if not 0 <= timeout < math.inf:
        raise SettingsError("--timeout must be 0 or more seconds")
    job = change.Change(
        load_settings(config, {"mqtt.url": broker}).mqtt,
        names,
        group,
        edit,
        *options.read_stages(stages, max_failures),
        timeout=timeout,
        expires=options.read_expiry(expires),
        trusted=[PublicKey.read(file) for file in trust_key or ()],
        replace=replace,
        send_password=send_password,
        check_clock=not ignore_clock,
    )
    secret = SecretKey.read(key, lambda: existing_password(key)) if key else None
    try:
        if secret and not dry_run:
            asyncio.run(change.carry_out(job, secret, deploy_output.Printer(as_json)))
            return
        found = asyncio.run(change.dry_run(job, secret.public if secret else None))
    except KeyboardInterrupt:
        raise AgentError("interrupted; orders already sent stand. Run again to go on") from None
    config_output.print_dry_run(found, job.stages is not None, as_json)
    if not found.differences:
        raise AgentError("no device can take it")


def _sending(name: str) -> Callable[[Callable[..., "Edit"]], None]:
    """Make a command of a function that returns an edit, adding the flags of `_send`."""

    def register(make_edit: Callable[..., "Edit"]) -> None:
        own = inspect.signature(make_edit).parameters
        _, *shared = inspect.signature(_send).parameters.values()

        def command(**given: Any) -> None:
            _send(make_edit(*(given.pop(key) for key in own)), **given)

        parameters = [*own.values(), *shared]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        commands.command(name, help=make_edit.__doc__)(command)

    return register


@_sending("set")
def _set(
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as detect.conf=0.4. Values are YAML."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="Settings to merge in, as YAML.")
    ] = None,
) -> "Edit":
    """Change settings, and follow each device to its verdict. `null` removes a source or a rule."""
    from agent.fleet.orders.settings.edit import Edit

    return Edit.setting(settings or [], file)


@_sending("unset")
def _unset(
    keys: Annotated[list[str], typer.Argument(metavar="KEY", help="Such as detect.conf.")],
) -> "Edit":
    """Return these keys to what each device's own file says."""
    from agent.fleet.orders.settings.edit import Edit

    return Edit.unsetting(keys)


@_sending("reset")
def _reset() -> "Edit":
    """Drop all settings from afar, which leaves each device's own file."""
    from agent.fleet.orders.settings.edit import Edit

    return Edit(reset=True)
