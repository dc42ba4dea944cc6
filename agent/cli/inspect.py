"""`edge-agent model inspect`"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from agent.cli import options
from agent.cli.terminal import printable
from agent.errors import SettingsError, UnsettledError

SHOWN_LABELS = 6


def inspect(
    path: Annotated[str, typer.Argument(help="A model's file or folder.")],
    pictures: Annotated[
        list[Path] | None,
        typer.Argument(help="Pictures, a folder or a video, to try what is assumed on."),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Add what the pictures settle to metadata.yaml.")
    ] = False,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's tensors, head, labels and preprocessing, and how each is known."""
    from agent.workbench.inspection import inspect_model, write_metadata

    if write and not pictures:
        raise SettingsError("--write needs pictures to try the model on; name them after the model")
    report = inspect_model(path, backend or "auto", pictures or ())
    print(json.dumps(report) if as_json else "\n".join(_as_text(report)))
    if not write:
        return
    settled = [each for each in report["questions"] if each["settled"]]
    if lines := [line for each in settled for line in each["readings"][0]["lines"]]:
        file = write_metadata(Path(report["file"]), lines)
        print(f"added to {file}:", *lines, sep="\n", file=sys.stderr)
    elif not report["guesses"]:
        print("nothing is assumed, so nothing was written", file=sys.stderr)
    if report["guesses"] and (not settled or settled != report["questions"]):
        raise UnsettledError(
            "these pictures do not settle the readings marked `?`. Paste the lines of the one that "
            "is right into metadata.yaml, or try pictures with clear objects of the first label. "
            "A classifier's pictures must be in folders named for their classes"
        )


def _as_text(report: dict[str, Any]) -> Iterator[str]:
    yield "{name}, version {version}, on {backend}".format(**report["model"])
    yield report["file"]
    yield ""
    tensors = [("input", report["input"]), *(("output", spec) for spec in report["outputs"])]
    yield from _table([[role, *_describe(spec)] for role, spec in tensors])
    yield ""
    rows = []
    for key, fact in report["facts"].items():
        origin = f"read from {Path(fact['file']).name}" if "file" in fact else fact["origin"]
        rows.append([key, origin, _show(key, fact["value"])])
    yield from _table(rows)
    if report["questions"]:
        yield ""
        yield from _table([["", "reading", "score", "finds"], *_readings(report["questions"])])


def _readings(questions: list[dict[str, Any]]) -> Iterator[list[str]]:
    for question in questions:
        for number, reading in enumerate(question["readings"]):
            mark = "?" if not question["settled"] else "" if number else "*"
            yield [mark, "; ".join(reading["lines"]), f"{reading['score']:.1f}", reading["finds"]]
        yield [""] * 4


def _describe(spec: dict[str, Any]) -> list[str]:
    name = printable(spec["name"])
    quantised = (spec["scale"], spec["zero"]) != (1, 0)
    real = f"(raw - {spec['zero']:g}) * {spec['scale']:g}" if quantised else ""
    return [name, "x".join(map(str, spec["shape"])), spec["dtype"], spec["axes"] or "", real]


def _show(key: str, value: Any) -> str:
    if key == "names":
        more = ", ..." if len(value) > SHOWN_LABELS else ""
        return f"{len(value)}: {', '.join(value[:SHOWN_LABELS])}{more}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_show(key, item) for item in value)}]"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
