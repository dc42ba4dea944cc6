"""Choosing which release `edge-agent run` starts. It uses only the standard library.

The launcher that runs is always that of the installed release, which no upgrade changes. So every
later release must keep to these three things:

- The launcher reads `job`, `active` and `trial` in the record `agent.json`.
- It calls `agent.cli.command()`, and says in the variable `EDGE_LAUNCH` what it has started.
- A release on probation exits with the status `RESTART` once its verdict is on the disk.
"""

import contextlib
import hashlib
import importlib
import json
import os
import re
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from agent import __version__
from agent.upgrades import state_dir as state_dirs

RECORD, RELEASES = "agent.json", "releases"  # in the state directory
FACTS = "EDGE_LAUNCH"
RESTART = 75
KEY = r"[0-9a-f]{64}"  # the SHA-256 of a release's wheels, which names its folder

Fields = dict[str, Any]


def launch() -> None:
    """Become the release that the record asks for."""
    damage = json.loads(os.environ.get(FACTS, "{}")).get("damage")
    state_dir = state_dirs.find(sys.argv[2:])
    facts: Fields = {"state_dir": str(state_dir), "installed": __version__, "damage": damage}
    # The record is read after a failure too, as the release may have stored its verdict first.
    while (trial := trial_in(record := read_record(state_dir))) and not facts.get("failure"):
        from agent.upgrades.probation import supervise

        serial = record["job"]["serial"]
        start = partial(_start, state_dir, trial["release"], facts | {"trial": serial})
        facts["failure"] = supervise(start, trial, serial, state_dir / RELEASES)
        facts["damage"] = None
    active = None if facts["damage"] else active_in(record)
    try:
        _start(state_dir, active, facts)
    except Exception as error:  # A daemon that has started turns every error into an exit status.
        if not active:
            raise
        restart(damage=explain(error))


def read_record(state_dir: Path) -> Fields:
    """Return the record, or {} if there is none or another user could have written it."""
    record = state_dir / RECORD
    for file in (record, record.with_suffix(".copy")):
        with contextlib.suppress(OSError, ValueError, KeyError, AttributeError, TypeError):
            fields: Fields = json.loads(file.read_bytes())
            if fields.pop("checksum") == hashlib.sha256(json.dumps(fields).encode()).hexdigest():
                return fields if state_dirs.is_private(state_dir / RELEASES) else {}
    return {}


def trial_in(record: Fields) -> Fields | None:
    is_on_probation = (record.get("job") or {}).get("state") == "probation"
    trial = record.get("trial") if is_on_probation else None
    return None if trial and trial["release"] and is_outdated(trial["release"]) else trial


def active_in(record: Fields) -> Fields | None:
    active: Fields | None = record.get("active")
    return None if active and is_outdated(active) else active


def is_outdated(release: Fields, installed: str = __version__) -> bool:
    """Whether a release that is at least as new has since been installed by hand."""

    def number(version: str) -> list[int]:
        return [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]

    return installed != release["installed"] and number(installed) >= number(release["version"])


def _start(state_dir: Path, release: Fields | None, facts: Fields) -> None:
    key = release and release["key"]
    os.environ[FACTS] = json.dumps(facts | {"key": key})
    enter(state_dir / RELEASES / key if key else None)


def enter(folder: Path | None) -> None:
    """Run the command line with the release in this folder, or else with the installed one."""
    if folder and not (folder / "agent" / "__init__.py").is_file():
        raise ImportError("its files are missing")
    path = [str(folder), *installed_path()] if folder else installed_path()
    if path != sys.path:
        sys.path[:] = path
        for name in [name for name in sys.modules if name.partition(".")[0] == "agent"]:
            del sys.modules[name]
    importlib.import_module("agent.cli").command()


def installed_path() -> list[str]:
    return [folder for folder in sys.path if not re.search(f"/{RELEASES}/{KEY}$", folder)]


def restart(damage: str | None = None) -> NoReturn:
    """Hand this process back to the launcher. `damage` says why the release cannot start."""
    if json.loads(os.environ.get(FACTS, "{}")).get("trial"):
        os._exit(RESTART)
    os.environ[FACTS] = json.dumps({"damage": damage})
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A reload must not end it while it starts.
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def explain(error: BaseException) -> str:
    """Say why a release ended. An unexpected error's text is left out: it may hold a secret."""
    cause = error.__context__ if isinstance(error, SystemExit) else error
    if isinstance(cause, ImportError | SyntaxError):
        return f"it cannot be imported: {cause}"
    if code := getattr(cause, "exit_code", None):
        return f"it refuses the settings: {cause}" if code == 2 else f"it stopped: {cause}"
    if cause is None or cause.__traceback__ is None:
        return f"it exited with status {getattr(error, 'code', None)}"
    place = cause.__traceback__
    while place.tb_next:
        place = place.tb_next
    file = Path(place.tb_frame.f_code.co_filename).name
    return f"it crashed with {type(cause).__name__} in {file}, line {place.tb_lineno}"


def main() -> None:
    """Start a rehearsal. The first argument is a release's folder, or empty for the installed."""
    folder = sys.argv.pop(1)
    try:
        enter(Path(folder) if folder else None)
    except BaseException as error:
        print(explain(error))
        sys.exit(1)
