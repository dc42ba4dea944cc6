"""Finding the state directory before any settings are parsed, and judging who can write to it."""

import contextlib
import os
import re
import stat
from itertools import pairwise
from pathlib import Path

from agent.config import defaults


def find(arguments: list[str]) -> Path:
    """Find the state directory. If this is wrong, the daemon takes no upgrade."""
    given = _flag(arguments, "--state-dir") or os.environ.get("EDGE_AGENT_STATE_DIR")
    config = _flag(arguments, "--config") or os.environ.get("EDGE_AGENT_CONFIG")
    if config and not given:
        given = _named_in(Path(config))
    return Path(os.path.realpath(os.path.expanduser(given or defaults.state_dir())))  # noqa: PTH111


def is_private(folder: Path) -> bool:
    """Tell whether no other user can put code there. Root trusts no group. Raises OSError."""
    user = os.geteuid()
    open_to = stat.S_IWOTH | (0 if user else stat.S_IWGRP)
    for each in (folder, *folder.parents) if os.path.lexists(folder) else folder.parents:
        found = each.lstat()
        is_shared_safely = found.st_mode & stat.S_ISVTX and each not in (folder, folder.parent)
        if found.st_uid not in (0, user) or (found.st_mode & open_to and not is_shared_safely):
            return False
    return True


def _flag(arguments: list[str], name: str) -> str | None:
    words = [part for word in arguments for part in _split(word)]
    values = [value for word, value in pairwise(words) if word == name]
    return values[-1] if values else None


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _named_in(config: Path) -> str | None:
    """Read `state_dir` from the settings, or else follow the link that the daemon left."""
    text = ""
    with contextlib.suppress(OSError):
        text = config.read_text("utf-8", "replace")
    if named := re.search(defaults.STATE_DIR_LINE, text):
        return str(config.parent / os.path.expanduser(named[1]))  # noqa: PTH111
    link = defaults.state_dir_link(config)
    return str(link) if os.path.lexists(link) else None
