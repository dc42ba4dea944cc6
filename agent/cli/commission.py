"""`edge-agent commission`"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from agent.errors import SettingsError

QUESTION = (
    "May pictures leave these boards? Without them, lines are drawn on a blank grid.\n"
    "A yes can be locked from afar later. A no can be changed only on the board."
)
MAX_LISTED = 5


def commission(
    broker: Annotated[str, options.option("URL", "Such as mqtts://host:8883.")],
    trusted_key: Annotated[
        list[Path], options.option("FILE", "A .pub file, for models and settings. Repeatable.")
    ],
    upgrade_key: Annotated[
        list[Path] | None, options.option("FILE", "A .pub file, for releases. Repeatable.")
    ] = None,
    recovery_key: Annotated[
        list[Path] | None, options.option("FILE", "A .pub file, to replace lost keys. Repeatable.")
    ] = None,
    ca: Annotated[
        Path | None, typer.Option("--ca", metavar="FILE", help="The broker's authority.")
    ] = None,
    device: options.Device = None,
    devices: options.Devices = None,
    group: Annotated[str | None, options.option("NAME", "The group that they join.")] = None,
    site: Annotated[str | None, options.option("NAME", "The site that they are at.")] = None,
    pictures: Annotated[
        bool | None,
        typer.Option("--pictures/--no-pictures", help="Whether pictures may leave the boards."),
    ] = None,
    output: Annotated[Path, options.option("FOLDER", "The fleet's folder.")] = Path(),
) -> None:
    """Make each board's folder, with its id, login, authority, keys and settings."""
    from agent.config.broker import Mqtt
    from agent.config.textfiles import TextFileError, read_text
    from agent.fleet import commission as folders
    from agent.fleet.devices import named_devices
    from agent.signing.key_lists import KeyLists
    from agent.signing.minisign import PublicKey

    if not (names := named_devices(device or [], devices)):
        raise SettingsError("name the boards, with --device or --devices")
    try:
        mqtt = Mqtt().with_login({"url": broker, "ca": read_text(ca) if ca else None})
    except TextFileError as error:
        raise SettingsError(f"--ca: {error}") from None
    if ca and not mqtt.ca:
        raise SettingsError(f"--ca: {ca} is empty")
    files = trusted_key, upgrade_key or [], recovery_key or []
    keys = KeyLists(*(tuple(map(PublicKey.read, each)) for each in files))
    template = folders.Template(mqtt, keys, _ask() if pictures is None else pictures, group, site)
    settings = template.check()
    done = folders.commission(output, names, template)

    print(f"Made {len(done.made):,} of {len(names):,} folders in {output / 'devices'}.")
    if done.new_passwords:
        print(f"Send these boards their new passwords first: {_some(done.new_passwords)}.")
    give = "Only then give" if done.new_passwords else "Give"
    print(f"{give} {output / 'broker' / 'passwords'} to the broker.")
    if done.different:
        print(
            f"Kept, although different: {_some(done.different)}. Delete one to have it made anew."
        )
    if fixed := settings.updates.fixed():
        print(f"Not changeable from afar: {', '.join(fixed)}.")


def _ask() -> bool:
    if not sys.stdin.isatty():
        raise SettingsError("may pictures leave the boards? Give --pictures or --no-pictures")
    return typer.confirm(QUESTION, default=None)


def _some(items: Sequence[object]) -> str:
    more = f" and {len(items) - MAX_LISTED:,} more" if len(items) > MAX_LISTED else ""
    return ", ".join(map(str, items[:MAX_LISTED])) + more
