"""Defaults that depend on the board."""

import hashlib
import os
from pathlib import Path

SERVICE_STATE_DIR = Path("/var/lib/edge-agent")
# This finds the setting in a file that may not parse.
STATE_DIR_LINE = r"""(?m)^[^#\n]*?\bstate_dir["']?\s*:\s*["']?(.+?)\s*(?:["',}]| #|$)"""


def state_dir() -> Path:
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    if os.geteuid() == 0 or os.access(SERVICE_STATE_DIR, os.W_OK):
        return SERVICE_STATE_DIR
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib raises for a user with no home)
    return Path(os.environ.get("XDG_STATE_HOME") or home / ".local/state", "edge-agent")


def state_dir_link(file: Path) -> Path:
    """Return the path of the link that leads to this settings file's state directory."""
    digest = hashlib.sha256(os.fsencode(os.path.normpath(file.absolute()))).hexdigest()[:16]
    return state_dir() / f"state-of-{digest}"
