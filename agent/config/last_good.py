"""The settings file as it was last accepted, to start with when it is wrong or missing.

The copy is in the state directory. If the file itself chooses that directory, a link in the default
one leads to it. Variables and flags are not copied, as each start is given its own.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from agent.config import defaults
from agent.config.fields import locate
from agent.config.load import LocalSettings, as_read_from
from agent.config.textfiles import TextFileError, read_text
from agent.system import disk, records

FILE = "last-good-settings.json"


class Copy(BaseModel, defer_build=True):
    format: Literal[1] = 1
    file: str
    content: dict[str, Any]


def keep(file: Path, accepted: LocalSettings, state_dir: Path) -> None:
    """Store the accepted settings, if they have changed. Raises OSError."""
    records.mend(state_dir / FILE, Copy(file=_name(file), content=dict(accepted.file)))
    link = defaults.state_dir_link(file)
    # If the root is read-only, `recall` finds the folder in the file's text instead.
    with contextlib.suppress(OSError):
        if link.is_symlink() and link.readlink() != state_dir:
            link.unlink()
        if not (link.is_symlink() or _given_state_dir(accepted) or state_dir == link.parent):
            disk.make_folder(link.parent)
            link.symlink_to(state_dir)
            disk.sync(link.parent)


def recall(file: Path, flags: Mapping[str, Any]) -> LocalSettings | None:
    """Return the last accepted copy of this settings file, or None if there is none."""
    given = LocalSettings.read(None, flags)
    for folder in _state_dirs(file, given):
        with contextlib.suppress(OSError, records.DamagedRecordError):
            if (copy := records.read(folder / FILE, Copy)) and copy.file == _name(file):
                return LocalSettings(
                    as_read_from(file, copy.content), given.environment, given.flags
                )
    return None


def _state_dirs(file: Path, given: LocalSettings) -> Iterator[Path]:
    if folder := _given_state_dir(given):
        yield locate(folder)
        return
    yield defaults.state_dir_link(file)
    with contextlib.suppress(TextFileError):  # The text is searched, since it may not parse.
        if named := re.search(defaults.STATE_DIR_LINE, read_text(file)):
            yield locate(as_read_from(file, named[1]))
    yield defaults.state_dir()


def _given_state_dir(settings: LocalSettings) -> Any:
    return settings.flags.get("state_dir") or settings.environment.get("state_dir")


def _name(file: Path) -> str:
    """Links are not followed, since one that is pointed at a new version names the same file."""
    return os.path.normpath(file.absolute())
