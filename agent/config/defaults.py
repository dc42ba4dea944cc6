"""Defaults that depend on the board."""

import os
from pathlib import Path

SERVICE_STATE_DIR = Path("/var/lib/edge-agent")


def state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    if os.geteuid() == 0 or os.access(SERVICE_STATE_DIR, os.W_OK):
        return SERVICE_STATE_DIR
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib raises for a user with no home)
    return Path(os.environ.get("XDG_STATE_HOME") or home / ".local/state", "edge-agent")
