"""`edge-agent model optimise`"""

import json
import os
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from agent.cli import options
from agent.cli.terminal import printable
from backends.library import Library, chatter_to_stderr, how_to_install

if TYPE_CHECKING:
    from agent.workbench.optimise.search import Outcome, Trial

ONNX = Library("ONNX", ("onnx",), how_to_install("optimise"))
HEADING = f"{'step':21}{'runtime':12}{'ms':>7}{'speed':>8}{'loss':>8}"


def optimise(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file, or its folder.")],
    pictures: Annotated[
        Path,
        typer.Argument(metavar="PICTURES", help="A folder of the site's pictures, or a video."),
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new model's folder.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Labelled pictures to measure the loss on.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, metavar="0..1", help="How far mAP50-95 may fall.")
    ] = 0.02,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only for onnxruntime, openvino or tensorrt.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Make a model faster on this kind of CPU, within a loss of accuracy. Exits 1 if it cannot."""
    ONNX.load()
    from agent.workbench.optimise import search

    # Rows appear as they are measured, which takes minutes, and apart from the runtimes' chatter.
    table = sys.stderr if as_json else sys.stdout
    with os.fdopen(os.dup(table.fileno()), "w") as rows, chatter_to_stderr():
        show = partial(_print_row, rows)
        outcome = search.optimise(model, pictures, output, data, tolerance, backend, show)
    if as_json:
        print(json.dumps(_as_json(outcome, output, tolerance)))
    else:
        _print_summary(outcome, output, tolerance)
    if not outcome.best:
        raise typer.Exit(1)


def _print_row(out: TextIO, trial: "Trial") -> None:
    if trial.step == "original":
        print(HEADING, file=out)
    figures = f"{trial.ms:7.1f}{trial.speed:7.2f}x{trial.loss:8.3f}"
    figures += "" if trial.within_tolerance else "  loses too much"
    result = f"skipped: {trial.skipped}" if trial.skipped else figures
    print(f"{trial.step:21}{trial.backend:12}{printable(result)}", file=out, flush=True)


def _print_summary(outcome: "Outcome", output: Path, tolerance: float) -> None:
    how = "measured with labels" if outcome.labelled else "estimated from agreement"
    print(f"\nCalibrated on {outcome.calibrating} pictures.", end=" ")
    print(f"The loss of mAP50-95 is {how}, on {outcome.judging} others.")
    if not (best := outcome.best):
        print(f"Nothing helps within a loss of {tolerance:g}, so nothing was written.")
        return
    print(f"Wrote {output}: {', '.join(best.steps)}.")
    print(
        f"It is {best.speed:.1f} times as fast on this kind of machine, and loses {best.loss:.3f}."
    )
    if best.backend != "onnxruntime":
        print(f"Devices need {best.backend} to run it. If they lack it, add --backend onnxruntime.")
    elif best.step.startswith("8 bits"):
        print("TensorRT cannot read these 8 bits. For a Jetson, add --backend tensorrt.")


def _as_json(outcome: "Outcome", output: Path, tolerance: float) -> dict[str, Any]:
    def describe(trial: "Trial") -> dict[str, Any]:
        keys = (
            ("step", "backend", "skipped") if trial.skipped else asdict(trial).keys() - {"folder"}
        )
        return {key: value for key, value in asdict(trial).items() if key in keys}

    return {
        "schema": 1,
        "output": str(output) if outcome.best else None,
        "best": describe(outcome.best) if outcome.best else None,
        "tolerance": tolerance,
        "labelled": outcome.labelled,
        "pictures": {"calibrating": outcome.calibrating, "judging": outcome.judging},
        "trials": list(map(describe, outcome.trials)),
    }
