"""The `edge-agent` command. Each module here parses and prints for one command."""

import os
import sys


def main() -> None:
    """Only the daemon may be an upgraded release. Other commands are often run by root."""
    if sys.argv[1:2] == ["run"]:
        from agent.upgrades import launcher

        launcher.launch()
    else:
        command()


def command() -> None:
    """Run this very release. The launchers of all earlier ones call it by this name."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # finding them reads every package
    if sys.argv[1:2] == ["run"] and "--rehearse" not in sys.argv:
        from agent.supervisor.worker import launch

        launch.head_start()
    from agent.cli import app

    app.main()
