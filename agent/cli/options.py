"""Flags that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="EDGE_AGENT_CONFIG", help="A settings file.")
]
Broker = Annotated[
    str | None, typer.Option(metavar="URL", help="mqtt://host:1883 or mqtts://host:8883.")
]
Backend = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this backend, with no fallback.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def span_seconds(text: str) -> float | None:
    """Of a span such as 90s or 1.5h. None if the text is not one."""
    span = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd]?)", text.strip())
    return float(span[1]) * UNITS[span[2]] if span else None
