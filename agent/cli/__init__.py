"""The `edge-agent` command. Each module here parses and prints for one command."""

import os
import sys


def main() -> None:
    """Run a command. Only `run` may use an upgraded release, as root often runs the others."""
    if sys.argv[1:2] == ["run"]:
        from agent.upgrades import launcher

        launcher.launch()
    else:
        command()


def command() -> None:
    """Run this release itself. Every launcher calls this function, so its name must stay."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # finding them reads every package
    if sys.argv[1:2] == ["run"] and "--rehearse" not in sys.argv:
        from agent.supervisor.worker import launch

        launch.start_early()
    from agent.cli import app

    app.main()
