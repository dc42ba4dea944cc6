"""`edge-agent predict`"""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from agent.cli import options
from agent.cli.progress import progress_bar
from agent.errors import SettingsError
from backends.library import chatter_to_stderr

if TYPE_CHECKING:
    from agent.config.sources import Source


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model directory or file.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE", help="Pictures, folders, videos, cameras or URLs."),
    ] = None,
    conf: Annotated[
        float | None, typer.Option(metavar="0..1", help="The lowest score. Default: 0.25.")
    ] = None,
    iou: Annotated[
        float | None, typer.Option(metavar="0..1", help="The overlap for NMS. Default: 0.7.")
    ] = None,
    backend: options.Backend = None,
    config: options.Config = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the results into here.")
    ] = None,
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each input and raw output here.")
    ] = None,
    events: Annotated[
        bool, typer.Option("--events", help="Print the zones' and lines' events, then totals.")
    ] = False,
) -> None:
    """Run a model with no broker, and print one result for each frame as JSON Lines."""
    from agent.config.load import load_settings
    from agent.workbench.offline import choose_sources, loaded_for
    from agent.workbench.prediction import EventPrediction, Prediction
    from agent.workbench.saved_pictures import ResultSaver

    flags = {"model": model, "backend": backend, "detect.conf": conf, "detect.iou": iou}
    settings = load_settings(config, flags)
    chosen = choose_sources(settings, sources or [])
    if events and not any(source.zones or source.lines for _, source in chosen):
        raise SettingsError("--events needs a zone or a line; give --config with one")
    with (
        os.fdopen(os.dup(1), "wb") as results,
        chatter_to_stderr(),
        loaded_for(settings, [source for _, source in chosen]) as models,
    ):
        saver = ResultSaver(save, (source for _, source in chosen)) if save else None
        prediction = (EventPrediction if events else Prediction)(
            models, settings.device_id, results, saver, dump, _print_problem
        )
        with _progress([source for _, source in chosen], results) as show:
            prediction.run(chosen, show)
    if prediction.failed:
        raise typer.Exit(1)


def _progress(
    sources: Sequence["Source"], results: BinaryIO
) -> contextlib.AbstractContextManager[Callable[[int], object]]:
    from agent.vision.sources.open import count_frames

    counts = [count_frames(source) for source in sources if sys.stderr.isatty()]
    total = None if None in counts else sum(filter(None, counts))
    # Results that scroll past on the terminal are progress enough.
    if results.isatty() or total == 1:
        return contextlib.nullcontext(id)
    return progress_bar("frames", total)


def _print_problem(message: str) -> None:
    print(f"edge-agent: {message}", file=sys.stderr)
