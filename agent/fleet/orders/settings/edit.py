"""What an operator wants changed, and what that makes of a device's settings from afar."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agent.config import locks
from agent.config import overlay as overlays
from agent.config.load import check_overlay
from agent.config.overlay import KeyPath, Overlay
from agent.config.textfiles import TextFileError, parse_yaml, read_text, read_yaml
from agent.config.urls import is_url
from agent.errors import SettingsError
from agent.fleet.orders.sealer import read_secret_for

SWITCHES = ("summaries", "motion", "health", "site")  # Any key in such a group turns it on.
DEFINING_KEYS = {
    "sources": "url",
    "lines": "points",
    "routes": "from",
    "zones": "polygon",
    "ignore": "polygon",
    "privacy": "polygon",
    "classify": "model",
}


@dataclass(frozen=True)
class Edit:
    patch: Overlay = field(default_factory=dict, repr=False)  # shaped as a settings file
    unset: Sequence[KeyPath] = ()  # These keys go back to the device's own file.
    reset: bool = False  # If so, every key does.
    secrets: Mapping[KeyPath, str] = field(default_factory=dict)  # the file that holds each

    @classmethod
    def setting(
        cls,
        assignments: Sequence[str],
        file: Path | None = None,
        secrets: Sequence[str] = (),
        ca: Path | None = None,
    ) -> "Edit":
        """Merge a YAML file, then each `dotted.key=YAML`, and then each `dotted.key=FILE`."""
        try:
            patch = overlays.expanded(read_yaml(file)) if file else {}
            for assignment in assignments:
                patch = _patched(patch, _read_assignment(assignment))
            if ca:
                patch = _patched(patch, {"mqtt": {"ca": read_text(ca)}})
        except TextFileError as error:
            raise SettingsError(str(error)) from None
        if not (patch or secrets):
            raise SettingsError("say what to set, as KEY=VALUE, with --file or with --secret")
        return cls(patch, secrets=dict(map(_read_secret_flag, secrets)))

    @classmethod
    def unsetting(cls, keys: Sequence[str]) -> "Edit":
        if any("=" in key for key in keys):
            raise SettingsError("`unset` takes keys alone, with no value")
        return cls(unset=[_read_key(key) for key in keys])

    def check(self) -> None:
        """Raises SettingsError for what no device would take."""
        check_overlay(locks.split(self.patch)[0])
        for path in self.unset:
            if path == locks.LOCKED[: len(path)]:
                raise SettingsError("a lock cannot be removed from afar")
            check_overlay(overlays.nested(path, None))

    def for_device(self, name: str) -> "Edit":
        """Return the edit with this device's secrets in its patch. Raises SettingsError."""
        patch = self.patch
        for path, file in self.secrets.items():
            patch = _patched(patch, overlays.nested(path, read_secret_for(name, file)))
        if self.secrets:
            check_overlay(locks.split(patch)[0])
        return replace(self, patch=patch)

    def applied_to(self, overlay: Overlay) -> dict[str, Any]:
        """Raises SettingsError."""
        if self.reset:
            return {}
        for path in self.unset:
            overlay = overlays.without(overlay, path)
        return _patched(overlay, self.patch)


def _patched(overlay: Overlay, patch: Overlay) -> dict[str, Any]:
    """Merge the patch in, but refuse a key that would bring back a group that was removed."""
    patch = overlays.expanded(patch)
    for path, value in overlays.leaves(overlay):
        group = overlays.look_up(patch, path)
        if value is None and isinstance(group, Mapping) and not _adds_again(path, group):
            key = overlays.dotted(path)
            raise SettingsError(
                f"`{key}` is removed from afar, and a key inside it would bring back all that the "
                f"device's file has there; if that is meant, run `config unset {key}` first"
            )
    return dict(overlays.merged(overlay, patch))


def _adds_again(path: KeyPath, group: Overlay) -> bool:
    return path[-1] in SWITCHES or (len(path) > 1 and DEFINING_KEYS.get(path[-2]) in group)


def _read_assignment(text: str) -> Any:
    key, equals, value = text.partition("=")
    if not equals or ":" in key:  # the text is not quoted, as it may hold a password
        raise SettingsError("write each setting as KEY=VALUE, such as detect.conf=0.4")
    path = _read_key(key)
    if not value.strip():
        raise SettingsError(f"{overlays.dotted(path)}: give a value, or `null` to remove it")
    # These are taken as typed. YAML would cut a URL at a ` #`, and read `{device}` as a group.
    if is_url(value) or (path == ("mqtt", "username") and "{device}" in value):
        return overlays.nested(path, value)
    return overlays.nested(path, parse_yaml(value, overlays.dotted(path)))


def _read_secret_flag(text: str) -> tuple[KeyPath, str]:
    key, _, file = text.partition("=")
    if not (file and re.fullmatch(r"sources\.[\w-]+\.(password|url)|mqtt\.password", key)):
        raise SettingsError(
            "write --secret KEY=FILE, where KEY is sources.NAME.password, sources.NAME.url "
            "or mqtt.password"
        )
    return _read_key(key), file


def _read_key(text: str) -> KeyPath:
    path = tuple(text.strip().split("."))
    if not all(path) or len(path) > 16:
        raise SettingsError("a key is names joined by dots, such as sources.door.max_fps")
    return path
