"""The tutorial's commands, typed into one shell, print what the page says that they will."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from agent import __version__
from agent.fleet.audit.folder import Folder
from agent.fleet.audit.truth import write_truth
from tests.support import wheels
from tests.support.daemon import COMMAND
from tests.support.needs import need_program
from tests.support.waiting import free_port, wait_for

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"
STEP = re.compile(r"```sh\n(.*?)```\n(?:```text\n(.*?)```)?", re.DOTALL)
REPEATABLE = ("edge-agent fleet", "edge-agent report")  # a reader who is early asks again
PATIENCE = 240


class Shell:
    def __init__(self, folder):
        folders = [COMMAND.parent, Path(need_program("mosquitto")).parent, os.environ["PATH"]]
        self._screen = folder / "screen"
        with self._screen.open("a") as screen:
            self.process = subprocess.Popen(
                ["bash", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=screen,
                stderr=screen,
                cwd=folder,
                env=os.environ | {"PATH": os.pathsep.join(map(str, folders))},
                text=True,
                start_new_session=True,
            )
        self._start = 0

    def output(self):
        """Since the last command was typed."""
        return self._screen.read_text()[self._start :]

    def run(self, commands):
        """Whether they all succeeded."""
        self._start += len(self.output())
        self.process.stdin.write(f"ok=1; trap ok=0 ERR; {{\n{commands}}} </dev/null; echo ok=$ok\n")
        self.process.stdin.flush()
        ended = wait_for(lambda: re.search(r"ok=(\d)\n", self.output()), PATIENCE, self.output)
        return ended[1] == "1"

    def shows(self, expected):
        """Each line is there, in this order. Columns may be of any width, and … is any text."""
        lines = (".*".join(map(re.escape, _squeezed(line).split("…"))) for line in expected)
        return re.search(r"(?:.*\n)+?".join(lines), _squeezed(self.output()))


def _squeezed(text):
    return re.sub(" +", " ", text)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    with shell.process:
        yield shell
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.process.pid, signal.SIGKILL)


def follow(shell, commands, expected):
    if commands.startswith(REPEATABLE):
        wait_for(lambda: shell.run(commands) and shell.shows(expected), explain=shell.output)
    else:
        assert shell.run(commands), shell.output()
        wait_for(lambda: shell.shows(expected), explain=shell.output)  # it may be in the background
    print(commands, shell.output())
    assert "Traceback" not in shell.output()


def count_the_clips(folder):
    """Stand in for the reader at the counting page, who agrees with the device."""
    write_truth(folder.truth, {clip.id: clip.counted() for clip in folder.read().clips})


@pytest.mark.operator
@pytest.mark.timeout(600)
def test_every_step_after_the_installation(shell, tmp_path):
    text = TUTORIAL.read_text("utf-8").replace("18830", str(free_port()))
    steps = STEP.findall(text[text.index("## 1.") :])
    assert len(steps) == text.count("```sh") - 1 > 10
    wheels.good(tmp_path, __version__)  # The installation builds this.

    for commands, expected in steps:
        if commands.startswith("edge-agent audit report"):
            count_the_clips(Folder(tmp_path / "audit"))
        follow(shell, commands, expected.splitlines())
    assert shell.run("wait\n")
    assert (tmp_path / "drawn" / "street.mp4").exists()
