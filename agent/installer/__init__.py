"""Making the daemon a service of this board, and undoing that.

`files` is a link to the repository's systemd folder. A wheel holds a copy in its place.
"""

from pathlib import Path

from agent.config.load import load_settings
from agent.errors import SettingsError
from agent.installer import busybox, systemd
from agent.installer.system import SETTINGS, STATE, System, shipped
from agent.system import disk

__all__ = ["System", "install", "systemd", "uninstall"]


def install(system: System, command: Path, use_systemd: bool) -> None:
    """Install or reinstall the service, and restart it so that an upgrade takes effect."""
    settings = system.root / SETTINGS
    if settings.exists():
        _check(settings)
        system.say(f"kept {settings}")
    group = systemd.add_user(system) if use_systemd else None
    if not settings.exists():
        system.write(SETTINGS, shipped("settings.yaml"), 0o640)
    system.share_settings(group)
    (systemd if use_systemd else busybox).install(system, command)


def uninstall(system: System, purge: bool) -> None:
    systemd.uninstall(system)
    busybox.uninstall(system)
    for folder in (system.root / SETTINGS.parent, system.root / STATE):
        if folder.exists():
            if purge:
                disk.remove(folder)
            system.say(f"removed {folder}" if purge else f"kept {folder}; --purge removes it")
    if purge:
        systemd.remove_user(system)


def _check(settings: Path) -> None:
    """Refuse wrong settings, or the restart would stop a daemon that runs on older ones."""
    try:
        load_settings(settings)
    except SettingsError as error:
        raise SettingsError(f"{error}\nnothing was changed; mend {settings} first") from None
