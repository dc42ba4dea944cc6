"""Reading settings. Flags win over the environment, which wins over the file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.config.fields import FileText
from agent.config.settings import Settings
from agent.config.sources import Source
from agent.config.textfiles import TextFileError, read_yaml
from agent.errors import SettingsError

ENVIRONMENT_PREFIX = "EDGE_AGENT_"
MAX_REPORTED = 5


@dataclass(frozen=True)
class LocalSettings:
    """All that the device itself was given, as it was when it was read."""

    file: Mapping[str, Any]
    environment: Mapping[str, Any] = field(default_factory=dict)
    flags: Mapping[str, Any] = field(default_factory=dict)  # by dotted key; each replaces it whole

    @classmethod
    def read(cls, file: Path | None, flags: Mapping[str, Any]) -> "LocalSettings":
        """A flag that is None was not given."""
        given = {key: value for key, value in flags.items() if value is not None}
        return cls(_from_file(file) if file else {}, _from_environment(), given)

    def resolve(self) -> Settings:
        given = _merge(self.file, self.environment)
        for key, value in self.flags.items():
            given = _assign(given, key.split("."), value)
        try:
            return Settings.model_validate(given)
        except ValidationError as error:
            raise SettingsError(_explain(error)) from None


def load_settings(file: Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    return LocalSettings.read(file, flags or {}).resolve()


def read_source(url: str) -> Source:
    try:
        return Source(url=url)
    except ValidationError as error:
        raise SettingsError(f"a source's {_explain(error)}") from None


def _from_file(file: Path) -> dict[str, Any]:
    def mark(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mark(item) for key, item in value.items()}
        if isinstance(value, list):
            return [mark(item) for item in value]
        if isinstance(value, str):
            value = FileText(value)
            value.folder = file.absolute().parent
        return value

    try:
        return dict(mark(read_yaml(file)))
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


def _merge(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merge(base.get(key), value) for key, value in over.items()}


def _assign(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    section = section if isinstance(section, dict) else {}
    return section | {path[0]: _assign(section.get(path[0]), path[1:], value)}


def _explain(error: ValidationError) -> str:
    """One line for each mistake. Values are never quoted, as one may be a password."""
    lines = []
    for mistake in error.errors()[:MAX_REPORTED]:
        key = ".".join(str(part)[:64] for part in mistake["loc"] if part != "[key]")
        if mistake["type"] in ("model_type", "dict_type"):
            problem = "should be a group of `key: value` lines"
        else:
            problem = mistake["msg"].removeprefix("Value error, ").removeprefix("Input ")
        lines.append(f"{key or 'settings'}: {problem}")
    return "\n".join(lines)
