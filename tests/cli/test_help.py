"""Every command's help is in plain words."""

import re

from typer.main import get_command
from typer.testing import CliRunner

from agent.cli.app import _build_app


def paths(command, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from paths(each, (*path, name))


def test_every_option_names_what_it_takes():
    app = _build_app([])
    texts = {path: CliRunner().invoke(app, [*path, "--help"]) for path in paths(get_command(app))}
    assert "--accept-new-device-key  " in texts["config", "set"].output
    for path, result in texts.items():
        assert result.exit_code == 0 and "Usage:" in result.output, path
        assert not re.search(r"(?m)^ +-[-\w, ]+ <(str|path|int|float|list)", result.output), path
