"""The table of commands, and how their errors are shown."""

import importlib
import io
import os
import sys
from typing import Annotated

import typer

from agent import __version__
from agent.errors import AgentError
from agent.system import logs
from backends.contract import BackendError

# A command is the function of that name, in the module of that name.
COMMANDS = (
    "run",
    "predict",
    "demo",
    "doctor",
    "bench",
    "val",
    "sample",
    "commission",
    "deploy",
    "upgrade",
    "fleet",
    "logs",
    "report",
    "occupancy",
    "collect",
    "dashboard",
    "schema",
    "install",
    "uninstall",
)
GROUPS = ("config", "keys", "camera", "audit")  # each is the `commands` of the module of that name
MODEL_COMMANDS = ("inspect", "pull", "pack", "keygen", "optimise")
SPELLINGS = {"optimize": "optimise"}


def main() -> None:
    logs.load()  # The log loads before any thread starts, since it briefly hides the package rich.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    if sys.argv[1:2] == ["model"]:
        sys.argv[2:3] = [SPELLINGS.get(word, word) for word in sys.argv[2:3]]
    try:
        _build_app(sys.argv[1:3])()
    except (AgentError, BackendError) as error:
        print(f"edge-agent: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, AgentError) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _build_app(words: list[str]) -> typer.Typer:
    """Import only the command that was asked for, as each import costs time and memory."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    model = typer.Typer(help="Inspect, fetch, optimise and sign models.", no_args_is_help=True)
    app.add_typer(model, name="model")
    every: dict[tuple[str, ...], typer.Typer] = {(name,): app for name in COMMANDS}
    every |= {("model", name): model for name in MODEL_COMMANDS}
    chosen = {path: group for path, group in every.items() if list(path) == words[: len(path)]}
    for name in () if chosen else [word for word in words[:1] if word in GROUPS] or GROUPS:
        app.add_typer(importlib.import_module(f"agent.cli.{name}").commands, name=name)
    if words[:1] and words[0] in GROUPS:
        return app
    for path, group in (chosen or every).items():
        command = getattr(importlib.import_module(f"agent.cli.{path[-1]}"), path[-1])
        group.command(short_help=command.__doc__.partition("\n")[0])(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Camera to model to MQTT, for boards that nobody can walk to."""
