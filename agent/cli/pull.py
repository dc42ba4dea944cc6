"""`edge-agent model pull`"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.progress import progress_bar
from agent.config.catalog import CATALOG


def pull(
    name: Annotated[str, typer.Argument(help=f"{', '.join(CATALOG)}, or hf:OWNER/NAME.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Its directory is made in here.")
    ] = Path("models"),
) -> None:
    """Download a model, and print its directory."""
    from agent.models import pull

    with progress_bar(name, CATALOG[name].size if name in CATALOG else None) as show:
        folder = asyncio.run(pull.pull(name, output, show))
    if name in CATALOG:
        print(f"{name} is under the licence {CATALOG[name].licence}", file=sys.stderr)
    print(folder)
