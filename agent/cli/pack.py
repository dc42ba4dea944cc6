"""`edge-agent model pack`"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent.errors import SettingsError

Version = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Names the release. Default: from the model.")
]
Canary = Annotated[
    list[Path] | None,
    typer.Option(metavar="PICTURE...", help="Pictures, or a folder, for known answers."),
]
Reference = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="Take the known answers from this model.")
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Where to write the bundle: NAME-VERSION.tar.gz."
    ),
]
NoCheck = Annotated[
    bool, typer.Option("--no-check", help="Go on with what looks broken from this machine.")
]
# An option takes one value, so the rest of `--canary a.jpg b.jpg` arrive as arguments.
MorePictures = Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="PICTURE")]


def pack(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model directory or file.")],
    more: MorePictures = None,
    output: Output = None,
    version: Version = None,
    canary: Canary = None,
    reference: Reference = None,
    no_check: NoCheck = False,
) -> None:
    """Pack a model into a bundle, and print the bundle's path."""
    from agent.fleet.orders.bundles.packing import Recipe, prepare

    recipe = Recipe(version, pictures(canary, more), reference, check=not no_check)
    with tempfile.TemporaryDirectory() as scratch:
        print(prepare(model, recipe, Path(scratch), lenient=True).save(output))


def pictures(canary: list[Path] | None, more: list[Path] | None) -> list[Path]:
    if more and not canary:
        raise SettingsError(f"unexpected argument {more[0]}; give one model, and repeat a flag")
    return [*(canary or ()), *(more or ())]
