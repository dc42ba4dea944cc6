"""`edge-agent doctor`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import options
from backends.contract import Finding

SUBJECT_WIDTH = 12


def doctor(
    as_json: options.Json = False,
    config: options.Config = None,
    broker: options.Broker = None,
    backend: options.Backend = None,
    self_test: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Run this model on each backend, for a report."),
    ] = None,
    pictures: Annotated[
        list[Path] | None,
        typer.Option(
            "--picture",
            exists=True,
            dir_okay=False,
            metavar="FILE",
            help="A picture for --self-test.",
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=3600, metavar="SECONDS", help="The limit on each check.")
    ] = 60,
) -> None:
    """Show what this board can run and, for each thing that it cannot, the cause and the fix."""
    from agent.config.load import LocalSettings
    from agent.doctor.report import Report
    from agent.models.discovery import find_candidates

    if pictures and not self_test:
        raise typer.BadParameter("--picture needs --self-test MODEL")
    settings = LocalSettings.read(config, {"mqtt.url": broker, "backend": backend}).resolve()
    candidates = find_candidates(self_test, settings.backend) if self_test else []
    report = Report(settings, timeout, show=(lambda *_: None) if as_json else _print_section)
    report.examine_board()
    if not as_json:
        _print("not on this board")
        for name, verdict in report.backends.items():
            if verdict.absent:
                _print(f"  -     {name:{SUBJECT_WIDTH}} {verdict.absent}")
    if self_test:
        report.self_test(candidates, pictures or [])
    else:
        report.examine_settings()
    print(json.dumps(report.as_json()) if as_json else f"\nProblems: {report.problems or 'none'}")
    raise typer.Exit(1 if report.problems else 0)


def _print_section(title: str, findings: Sequence[Finding]) -> None:
    _print(title)
    for subject, ok, detail, fix in findings:
        _print(f"  {'ok  ' if ok else 'FAIL'}  {subject:{SUBJECT_WIDTH}} {detail}")
        if fix:
            _print(f"        {'':{SUBJECT_WIDTH}} fix: {fix}")


def _print(line: str) -> None:
    """Print a line without control characters, as its text may come from a driver or a file."""
    print("".join(char if char.isprintable() else " " for char in line), flush=True)
