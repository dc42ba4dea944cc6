"""The service under systemd, and its user."""

import stat
from collections.abc import Iterable
from pathlib import Path

from agent.errors import AgentError
from agent.installer.system import STATE, USUAL_COMMAND, System, run, shipped

USER = "edge-agent"
UNIT = Path("etc/systemd/system/edge-agent.service")
DEVICE_GROUPS = ("video", "render", "apex", "plugdev")  # the last two own Coral's PCIe and USB
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # by ProtectHome and PrivateTmp


def is_installed(system: System) -> bool:
    return any((system.root / lib / "systemd/systemd").exists() for lib in ("lib", "usr/lib"))


def check_in_reach(paths: Iterable[Path]) -> None:
    """Refuse a program that the service cannot run, as systemd says only `status=203/EXEC`."""
    for path in (form for given in paths for form in (given, given.resolve())):
        if hidden := next(filter(path.is_relative_to, HIDDEN), None):
            raise AgentError(
                f"the service cannot see {hidden}, where {path} is; install edge-agent in "
                "/opt/edge-agent, with the system's Python and without --editable"
            )
        for step in (path, *path.parents):
            if not step.stat().st_mode & stat.S_IXOTH:
                raise AgentError(f"the service's user cannot use {step}; run: chmod -R o+rX {step}")


def add_user(system: System) -> int:
    """Make the service's user, and return the id of its group."""
    lines = [f'u {USER} - "edge-agent" /{STATE}']
    lines += [f"m {USER} {group}" for group in DEVICE_GROUPS if group in system.groups()]
    run("systemd-sysusers", f"--root={system.root}", "--inline", *lines)
    return system.groups()[USER]


def remove_user(system: System) -> None:
    if USER in system.groups():
        run("userdel", "--root", system.root, USER)
        if USER in system.groups():  # whether the group goes with its user depends on login.defs
            run("groupdel", "--root", system.root, USER)
        system.say(f"removed the user {USER}")


def install(system: System, command: Path) -> None:
    unit = shipped(UNIT.name).replace(USUAL_COMMAND, str(command).replace("%", "%%"))
    system.write(UNIT, unit, 0o644)
    run("systemctl", f"--root={system.root}", "enable", UNIT.name)
    if _is_running(system):
        run("systemctl", "daemon-reload")
        run("systemctl", "restart", UNIT.name)
        system.say("started edge-agent; after editing its settings: systemctl reload edge-agent")
    else:  # an image that is being prepared
        system.say("edge-agent will start at the next boot")


def uninstall(system: System) -> None:
    if not (system.root / UNIT).exists():
        return
    if _is_running(system):
        run("systemctl", "stop", UNIT.name)
    run("systemctl", f"--root={system.root}", "disable", UNIT.name)
    system.remove(UNIT)
    if _is_running(system):
        run("systemctl", "daemon-reload")


def _is_running(system: System) -> bool:
    return (system.root / "run/systemd/system").is_dir()
