"""The files and programs of the system that is being set up."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent.errors import AgentError
from agent.system import disk

SETTINGS = Path("etc/edge-agent/settings.yaml")
STATE = Path("var/lib/edge-agent")
USUAL_COMMAND = "/opt/edge-agent/bin/edge-agent"  # as the shipped files name it


@dataclass(frozen=True)
class System:
    root: Path
    say: Callable[[str], None]

    def write(self, path: Path, text: str, mode: int) -> None:
        file = self.root / path
        disk.write_whole(file, text.encode())
        file.chmod(mode)
        self.say(f"wrote {file}")

    def remove(self, path: Path) -> None:
        (self.root / path).unlink()
        self.say(f"removed {self.root / path}")

    def share_settings(self, group: int | None) -> None:
        """Let only root and this group in. Files added later, such as a password, join it."""
        settings = self.root / SETTINGS
        if group is not None:
            for path in (settings.parent, settings):
                os.chown(path, -1, group)
            settings.chmod(settings.stat().st_mode | 0o040)
        settings.parent.chmod(0o2750)

    def groups(self) -> dict[str, int]:
        rows = (line.split(":") for line in (self.root / "etc/group").read_text().splitlines())
        return {row[0]: int(row[2]) for row in rows if len(row) > 2 and row[2].isdigit()}


def shipped(name: str) -> str:
    return (Path(__file__).parent / "files" / name).read_text()


def run(*command: str | Path) -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise AgentError(f"{command[0]} is not installed, or not on the PATH") from None
    if done.returncode:
        raise AgentError(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()}")
