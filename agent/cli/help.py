"""`--help` in plain words. Typer's own shows Python's types, such as `<list[str]>`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

F = TypeVar("F", bound=Callable[..., Any])


class App(typer.Typer):
    def __init__(self, **options: Any) -> None:
        super().__init__(cls=_Group, no_args_is_help=True, rich_markup_mode=None, **options)

    def command(self, *name: Any, **options: Any) -> Callable[[F], F]:
        return super().command(*name, cls=_Command, **options)


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(_usage, _shown(self.params, "argument"))]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


class _Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)
        rows = [
            (name, (each.help or "").partition("\n")[0]) for name, each in self.commands.items()
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


def _write_help(command: Any, ctx: Any, formatter: Any) -> None:
    command.format_usage(ctx, formatter)
    formatter.write_paragraph()
    formatter.write_text(inspect.cleandoc(command.help or ""))
    for kind, title in ("argument", "Arguments"), ("option", "Options"):
        if shown := _shown(command.get_params(ctx), kind):
            with formatter.section(title):
                formatter.write_dl([(_heading(each), _text(each)) for each in shown])


def _shown(parameters: Sequence[Any], kind: str) -> list[Any]:
    return [each for each in parameters if each.param_type_name == kind and not each.hidden]


def _placeholder(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper()).strip("[].")


def _usage(argument: Any) -> str:
    name = _placeholder(argument) + "..." * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


def _heading(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return _placeholder(parameter)
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {_placeholder(parameter)}"


def _text(parameter: Any) -> str:
    words, default = [parameter.help or ""], getattr(parameter.default, "value", parameter.default)
    if type(default) in (str, int, float):
        words.append(f"Default: {default}.")
    if parameter.envvar:
        words.append(f"Or set {parameter.envvar}.")
    if parameter.required and parameter.param_type_name == "option":
        words.append("Required.")
    return " ".join(words)
