"""`edge-agent demo`"""

import asyncio
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agent.errors import AgentError

STREET_SECONDS = 20
REAL_MODEL = "yolox-nano"


def demo(
    seconds: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            min=0,
            help=f"Default: until Ctrl-C; {STREET_SECONDS} off a terminal, on the street.",
        ),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="URL", help="A camera, stream or file of your own.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="PATH", help=f"Default with --source: {REAL_MODEL}.")
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only write the street's clip and its detector there."),
    ] = None,
) -> None:
    """Run a broker, the daemon and the dashboard in one go, on a generated street."""
    if save:
        _save(save)
        return
    from agent.config.load import load_settings, read_source
    from agent.demo.tour import Tour
    from agent.models import pull

    if source:
        source, model = read_source(source).url, model or REAL_MODEL
    waits = seconds is None and sys.stdout.isatty()
    is_cut_short = seconds is None and not (waits or source)
    if model:
        settings = load_settings(flags={"model": model})
        model = str(asyncio.run(pull.obtain(str(settings.model), settings.state_dir)))
    with tempfile.TemporaryDirectory(prefix="edge-agent-demo-") as folder:
        tour = Tour(Path(folder), partial(print, flush=True), waits)
        asyncio.run(tour.run(source, model, STREET_SECONDS if is_cut_short else seconds))
    if is_cut_short:
        print(f"\nOff a terminal, the demo ends after {STREET_SECONDS} s; --seconds changes that.")
    print(f"\n{tour.viewer.summary()}")
    if not tour.viewer.findings:
        raise AgentError("no detections arrived")


def _save(folder: Path) -> None:
    from agent.demo import DETECTOR, film_the_street

    for path in (folder / "street.mp4", folder / DETECTOR.name):
        if path.exists():
            raise AgentError(f"{path} exists already; name another folder")
    try:
        print(shutil.copytree(DETECTOR, folder / DETECTOR.name))
        print(film_the_street(folder))
    except OSError as error:
        raise AgentError(f"cannot write to {folder}: {error.strerror}") from None
