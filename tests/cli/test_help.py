"""Every command's help is in plain words."""

import re

from typer.main import get_command
from typer.testing import CliRunner

from agent.cli.app import _build_app


def paths(command, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from paths(each, (*path, name))


def test_no_help_shows_pythons_types():
    app = _build_app([])
    texts = {path: CliRunner().invoke(app, [*path, "--help"]) for path in paths(get_command(app))}
    assert "--send-password  " in texts["config", "set"].output
    for path, result in texts.items():
        assert result.exit_code == 0 and "Usage:" in result.output, path
        assert not re.search(r"<(bool|str|path|int|float|list)|\[\]|\[\[", result.output), path
