"""Reading settings. In rising order of rank: the file, settings from afar, variables and flags."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agent.config import overlay as overlays
from agent.config.fields import FileText, unknown
from agent.config.mistakes import explain
from agent.config.overlay import KeyPath, Overlay
from agent.config.settings import Settings
from agent.config.sources import Source
from agent.config.textfiles import TextFileError, read_yaml
from agent.errors import SettingsError

ENVIRONMENT_PREFIX = "EDGE_AGENT_"


@dataclass(frozen=True)
class LocalSettings:
    """The device's own file, variables and flags, as they were when they were read."""

    file: Mapping[str, Any]
    environment: Mapping[str, Any] = field(default_factory=dict)
    flags: Mapping[str, Any] = field(default_factory=dict)  # by dotted key; each replaces it whole
    added_models: Sequence[str] = ()  # the names that were deployed, and that the file lacks

    @classmethod
    def read(cls, file: Path | None, flags: Mapping[str, Any]) -> "LocalSettings":
        """Read the file and the variables. A flag whose value is None was not given."""
        given = {key: value for key, value in flags.items() if value is not None}
        return cls(_from_file(file) if file else {}, _from_environment(), given)

    def resolve(self, overlay: Overlay | None = None) -> Settings:
        """Lay the remote settings over the file, and validate them. Raises SettingsError."""
        own = self._under_flags(self.file)
        if not overlay:
            settings = _validate(own)
            overlays.check_locks(settings.updates.locked, self.file, self.environment)
            return settings
        overlay, file = overlays.expanded(overlay), overlays.expanded(self.file)
        overlays.check_allowed(overlay)
        locked = _validate({"updates": own.get("updates")}).updates.locked
        overlays.check_unlocked(overlay, file, locked)
        given = self._under_flags(overlays.laid_over(file, overlay))
        sources = given["sources"] if isinstance(given.get("sources"), dict) else {}
        for name, source in sources.items():
            if isinstance(source, dict):
                before = overlays.look_up(own, ["sources", name]) or {}
                if not before and "url" not in source:
                    mistake = unknown("source", name, [n for n in sources if n != name])
                    raise SettingsError(f"sources: a new source needs a `url`; else {mistake}")
                sent_password = overlays.look_up(overlay, ["sources", name, "password"])
                sources[name] = overlays.without_local_login(source, before, sent_password)
        return _validate(given)

    def resolve_what_fits(self, overlay: Overlay) -> tuple[Settings, list[str]]:
        """Apply the parts of an overlay that still fit the file, and say why the rest do not."""
        settings, left_out = self.resolve(), []  # the overlay must not hide a mistake in the file
        with contextlib.suppress(SettingsError):
            return self.resolve(overlay) if overlay else settings, []
        kept: Overlay = {}
        for part in overlays.parts(overlay):
            try:
                settings = self.resolve(overlays.merged(kept, part))
                kept = overlays.merged(kept, part)
            except SettingsError as error:
                left_out.append(str(error))
        return _without_unsafe_pictures(settings, overlay, kept), left_out

    def overrides(self, overlay: Overlay) -> list[KeyPath]:
        """List the overlay's keys that have no effect, since a flag or a variable sets them."""
        variables = overlays.expanded(self.environment)
        return [
            path
            for path, _ in overlays.leaves(overlays.expanded(overlay))
            if self.flags.get(path[0]) is not None or overlays.look_up(variables, path) is not None
        ]

    def _under_flags(self, file: Mapping[str, Any]) -> dict[str, Any]:
        given = overlays.merged(overlays.expanded(file), overlays.expanded(self.environment))
        for key, value in self.flags.items():
            given = _assign(given, key.split("."), value)
        for name in self.added_models:
            given = _assign(given, ["models", name], None)
        return overlays.expanded(given)


def _without_unsafe_pictures(settings: Settings, overlay: Overlay, kept: Overlay) -> Settings:
    """Turn off a source's pictures if settings about them, or about its masks, were left out."""
    picture_keys = {"privacy", "snapshots", "snapshots_full", "audit"}
    sources = dict(settings.sources)
    for name, source in settings.sources.items():
        sent, applied = (overlays.look_up(each, ["sources", name]) for each in (overlay, kept))
        if sent != applied and picture_keys.intersection(sent or ()):
            sources[name] = source.without_pictures()
    return settings.model_copy(update={"sources": sources})


def check_overlay(overlay: Overlay) -> None:
    """Raise SettingsError for a mistake that no device's own file could mend."""
    overlays.check_allowed(overlay)
    try:
        Settings.model_validate(overlay)
    except ValidationError as error:
        if wrong := [mistake for mistake in error.errors() if not _file_may_mend(mistake)]:
            raise SettingsError(explain(wrong)) from None


def _file_may_mend(mistake: ErrorDetails) -> bool:
    """Tell whether a device's own file could supply what this mistake says is missing."""
    if not mistake["loc"] or mistake["input"] is None:
        return True
    if mistake["type"] == "value_error" and mistake["loc"][:-1] == ("sources",):
        # Any other mistake here is one between a source's keys, which the file adds to.
        return "unknown key" not in mistake["msg"]
    return mistake["type"] == "missing" and isinstance(mistake["loc"][-1], str)


def _validate(given: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        raise SettingsError(explain(error.errors())) from None


def load_settings(file: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Load the settings for a one-off command, which fails if a broker's file is missing."""
    settings = LocalSettings.read(file, flags or {}).resolve()
    settings.mqtt.check_files()
    return settings


def read_source(url: str) -> Source:
    try:
        return Source(url=url)
    except ValidationError as error:
        raise SettingsError(f"a source's {explain(error.errors())}") from None


def as_read_from(file: Path, value: Any) -> Any:
    """Mark each text with its file, so that a relative path starts at that file's folder."""
    if isinstance(value, dict):
        return {key: as_read_from(file, item) for key, item in value.items()}
    if isinstance(value, list) and not (value and isinstance(value[0], list)):  # not points
        return [as_read_from(file, item) for item in value]
    if isinstance(value, str):
        value = FileText(value)
        value.folder = file.absolute().parent
    return value


def _from_file(file: Path) -> dict[str, Any]:
    try:
        return dict(as_read_from(file, read_yaml(file)))
    except TextFileError as error:
        raise SettingsError(str(error)) from None


def _from_environment() -> dict[str, Any]:
    if not any(name.startswith(ENVIRONMENT_PREFIX) for name in os.environ):
        return {}
    import pydantic_settings

    class Environment(Settings, pydantic_settings.BaseSettings):  # type: ignore[misc]
        pass

    try:
        return pydantic_settings.EnvSettingsSource(
            Environment,
            env_prefix=ENVIRONMENT_PREFIX,
            env_nested_delimiter="__",
            env_ignore_empty=True,
        )()
    except ValueError as error:
        hint = 'write a list or a group as JSON, such as ["a", "b"]'
        raise SettingsError(f"{ENVIRONMENT_PREFIX}* variables: {error}; {hint}") from None


def _assign(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    section = section if isinstance(section, dict) else {}
    return section | {path[0]: _assign(section.get(path[0]), path[1:], value)}
