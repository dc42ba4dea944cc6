"""`edge-agent model inspect`"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from agent.cli import options

SHOWN_LABELS = 6


def inspect(
    path: Annotated[str, typer.Argument(help="A model's file or folder.")],
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's tensors, head, labels and preprocessing, and how each is known."""
    from agent.workbench.inspection import inspect_model

    report = inspect_model(path, backend or "auto")
    print(json.dumps(report) if as_json else "\n".join(_as_text(report)))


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


def _describe(spec: dict[str, Any]) -> list[str]:
    name = "".join(char if char.isprintable() else "?" for char in spec["name"])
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
