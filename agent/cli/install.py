"""`edge-agent install`"""

import contextlib
import enum
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from agent.errors import AgentError


class Init(enum.Enum):
    systemd = "systemd"
    busybox = "busybox"


def install(
    init: Annotated[
        Init | None,
        typer.Option(
            metavar="systemd|busybox",
            help="What starts it. The default is systemd, where installed.",
        ),
    ] = None,
) -> None:
    """Make the daemon a service of this board. Existing settings are kept."""
    from agent import installer

    system, command = installer.System(Path("/"), print), Path(sys.argv[0]).resolve()
    use_systemd = init is Init.systemd if init else installer.systemd.is_installed(system)
    with as_root(command, "install"):
        if use_systemd:
            code = Path(installer.__file__).parent
            installer.systemd.check_in_reach([command, Path(sys.executable), code])
        installer.install(system, command, use_systemd)


@contextlib.contextmanager
def as_root(command: Path, verb: str) -> Iterator[None]:
    if os.geteuid() != 0:
        raise AgentError(f"this needs root; run: sudo {command} {verb}")
    try:
        yield
    except OSError as error:
        raise AgentError(f"cannot {verb}: {error.strerror}: {error.filename}") from None
