"""Earlier releases, installed from this repository's history as a user would install them."""

import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tests.support.needs import need_program, skip_or_fail

RELEASES = ("66a1cc0", "6432f23")  # commits, the oldest first
PROJECT = Path(__file__).resolve().parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")


@dataclass(frozen=True)
class Release:
    source: Path
    venv: Path

    @classmethod
    def install(cls, commit, folder):
        """It gets the libraries that we have, at the same versions, so only our code differs."""
        folder.mkdir(exist_ok=True)
        git, archive = [need_program("git"), "-C", PROJECT], folder / "source.tar"
        if subprocess.run([*git, "archive", "--output", archive, commit]).returncode:
            skip_or_fail(f"commit {commit} is not in this copy's history; clone it whole")
        release = cls(folder / "source", folder / "venv")
        release.source.mkdir()
        subprocess.run(["tar", "-xf", archive, "-C", release.source], check=True)
        subprocess.run([*UV, "venv", "--python", sys.executable, release.venv], check=True)
        ours = [found for found in metadata.distributions() if found.name != "edge-vision-agent"]
        versions = folder / "constraints.txt"
        versions.write_text("".join(f"{found.name}=={found.version}\n" for found in ours))
        release._pip_install(release.source, "--constraints", versions)
        return release

    @property
    def command(self):
        return self.venv / "bin" / "edge-agent"

    def upgrade(self):
        """Install the working tree over it."""
        self._pip_install(PROJECT, "--reinstall-package", "edge-vision-agent")

    def _pip_install(self, *arguments):
        subprocess.run([*UV, "pip", "install", "--python", self.venv, *arguments], check=True)
