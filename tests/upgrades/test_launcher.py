"""The launcher starts the release that the record names, and only where that is safe."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agent import __version__
from agent.supervisor.orders.kinds.agent_record import AgentRecord, Release, Trial
from agent.supervisor.orders.record import Job
from agent.system import records
from agent.upgrades import launcher, state_dir

FIXTURE = Path(__file__).parents[1] / "fixtures" / "agent-1.json"
LIBRARIES = "[m for m in sys.modules.keys() - before if m.split('.')[0] not in known]"
# The installed release only says that it was started, and what it was told.
START = f"""
import os, sys
before, known = set(sys.modules), {{"agent", *sys.stdlib_module_names}}
import agent.cli
agent.cli.command = lambda: print("installed", os.environ.get("EDGE_LAUNCH"), {LIBRARIES})
agent.cli.main()
"""


class Board:
    def __init__(self, folder):
        self.folder = folder

    def release(self, code, version="9.0", installed=__version__):
        key = str(len(list(self.folder.glob("releases/*")))) * 64
        (package := self.folder / "releases" / key / "agent").mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "cli.py").write_text(f"import os, time\ndef command(): {code}")
        return Release(key=key, version=version, installed=installed)

    def keep(self, **fields):
        records.write(self.folder / launcher.RECORD, AgentRecord(**fields))

    def put_on_trial(self, code, patience=30, deadline=30):
        nothing = {"previous": None, "sources": [], "backends": {}, "fallbacks": []}
        trial = Trial(release=self.release(code), patience=patience, deadline=deadline, **nothing)
        self.keep(job=Job(payload="", serial=7, state="probation"), trial=trial)

    def start(self, command="run"):
        words = [sys.executable, "-c", START, command, "--state-dir", self.folder]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


def test_only_the_daemon_runs_an_upgrade(board):
    board.keep(active=board.release("print('upgraded')"))
    assert board.start() == "upgraded\n"
    assert board.start("doctor").startswith("installed")
    (board.folder / "agent.json").write_text("{")
    assert board.start() == "upgraded\n"


def test_no_code_is_loaded_that_another_user_could_have_written(board):
    board.keep(active=board.release("print('upgraded')"))
    board.folder.chmod(0o777)
    assert board.start().startswith("installed")
    board.folder.chmod(0o755)
    if os.geteuid() == 0:  # as with sudo, beside the service's own user
        os.chown(board.folder, 12345, -1)
        assert board.start().startswith("installed")


@pytest.mark.parametrize(("version", "starts"), [("0.2.5", "installed"), ("0.10", "upgraded")])
def test_an_older_upgrade_hides_no_release_that_was_installed_later(board, version, starts):
    board.keep(active=board.release("print('upgraded')", version, installed="0.2.1"))
    assert board.start().startswith(starts)


@pytest.mark.parametrize(
    ("code", "limits", "failure"),
    [
        ("os._exit(2)", {}, "it exited with status 2"),
        ("raise KeyError('secret')", {}, "it crashed with KeyError in cli.py, line 2"),
        ("time.sleep(60)", {"patience": 0.1}, "it hung for 0.1 s"),
        ("time.sleep(60)", {"deadline": 0.1}, "it had not shown after 0.1 s"),
        ("os._exit(75)", {}, "went down 3 times"),
    ],
)
def test_it_goes_back_and_says_why_with_the_standard_library_alone(board, code, limits, failure):
    board.put_on_trial(code, **limits)
    said = board.start()
    assert said.startswith("installed") and failure in said and said.endswith(" []\n")


def test_a_verdict_stands_although_the_release_then_crashes(board):
    board.keep(active=board.release("print('upgraded')"))
    record = board.folder / launcher.RECORD
    verdict = record.rename(board.folder / "verdict")
    board.put_on_trial(f"os.rename({str(verdict)!r}, {str(record)!r}); os._exit(1)")
    assert board.start() == "upgraded\n"


def test_the_first_format_of_the_record_is_still_read(tmp_path):
    file = shutil.copy(FIXTURE, tmp_path / launcher.RECORD)
    fields = launcher.read_record(tmp_path)
    assert launcher.trial_in(fields)["release"]["version"] == "9.1"
    assert launcher.active_in(fields)["version"] == "9.0"
    assert records.read(file, AgentRecord).trial.backends == {"default": "hailo"}


@pytest.mark.parametrize(
    "text", ["state_dir: here # a note", "\ufeffstate_dir: 'here'\r\n", '{"state_dir": "here"}']
)
def test_the_state_directory_is_found_without_parsing_the_settings(text, tmp_path):
    (file := tmp_path / "settings.yaml").write_bytes(text.encode())
    assert state_dir.find([f"--config={file}"]) == tmp_path / "here"
    assert state_dir.find(["--config", str(file), "--state-dir", "/there"]) == Path("/there")
