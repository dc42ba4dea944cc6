"""The `edge-agent` command. Each module here parses and prints for one command."""

import os
import sys


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # finding them reads every package
    if sys.argv[1:2] == ["run"]:
        from agent.supervisor.worker import launch

        launch.head_start()
    from agent.cli import app

    app.main()
