"""The settings of a device."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from agent.config import defaults, identity
from agent.config.broker import Mqtt
from agent.config.catalog import CATALOG
from agent.config.fields import (
    ONE_OR_MORE,
    Live,
    Located,
    Name,
    PerDevice,
    Seconds,
    Section,
    SelectsModels,
    locate,
    unknown,
)
from agent.config.hours import TimeOfDay, TimeZoneName
from agent.config.sources import Detect, Source
from agent.config.urls import is_url
from agent.protocol.topics import DEFAULT_MODEL
from backends.table import BACKENDS

MAX_SOURCES = 128
MAX_MODELS = 16
NAMED = "named"  # in the state directory: a folder for each named model


class Telemetry(Section):
    interval: Annotated[float, Field(ge=0.1, le=86_400)] = 30


class Memory(Section):
    budget_mb: Annotated[int, Field(ge=16)] | None = None  # None: 90% of the board's or cgroup's


class Worker(Section):
    hang_timeout: Annotated[float, Field(ge=1, le=86_400)] = 5  # A slow model is given longer.
    load_timeout: Seconds = 120


KeyFiles = Annotated[list[Located], ONE_OR_MORE, Field(max_length=32)]


class Updates(Section):
    trusted_keys: KeyFiles = Field(default_factory=list)  # for models and settings
    upgrade_keys: KeyFiles = Field(default_factory=list)  # for the agent's own code
    recovery_keys: KeyFiles = Field(default_factory=list)  # for the other keys
    access: bool = False  # whether the keys, the broker and its login may be changed from afar
    probation: Annotated[float, Field(ge=0, le=86_400)] = 30
    compare: bool = True  # a new model must find again what the serving one was sure of
    stall_timeout: Seconds = 120  # for a download, counted while the broker is connected
    settings: bool = False  # whether the trusted keys may change the live keys too
    locked: Annotated[list[str], ONE_OR_MORE, Field(max_length=64)] = Field(
        default_factory=lambda: ["snapshots"]
    )
    logs: bool = False  # whether `cmd/logs` is answered, as it also is with `settings`

    @property
    def takes_upgrades(self) -> bool:
        """Whether upgrades can ever be taken. A recovery key may add an upgrade key later."""
        return bool(self.upgrade_keys or (self.access and self.recovery_keys))

    def fixed(self) -> dict[str, str]:
        """Name what cannot be changed from afar, each with what the device's file would need."""
        recovers = self.access and self.recovery_keys
        signs = self.trusted_keys or recovers
        needs = {
            "models": not signs and "set updates.trusted_keys",
            "settings": not (signs and self.settings) and "set updates.settings and trusted_keys",
            "release": not self.takes_upgrades and "set updates.upgrade_keys",
            "broker": not (signs and self.access) and "set updates.access and trusted_keys",
            "keys": not (signs and self.access) and "set updates.access and trusted_keys",
            "lost keys": not recovers and "set updates.access and recovery_keys",
        }
        return {what: need for what, need in needs.items() if need}

    @field_validator("locked")
    @classmethod
    def _are_single_names(cls, names: list[str]) -> list[str]:
        if dotted := next((name for name in names if "." in name), None):
            last = dotted.rpartition(".")[2][:64]
            raise ValueError(f"a name matches at any depth, and has no dots; write `{last}`")
        return names


class Outbox(Section):
    max_mb: Annotated[float, Field(gt=0, le=100_000)] = 64
    rate: Annotated[float, Field(gt=0, le=100_000)] = 500  # events a second, at most


class Summaries(Section):
    every: Annotated[int, Field(ge=1)] = 900  # seconds
    keep_days: Annotated[float, Field(gt=0, le=3660)] = 35

    @field_validator("every")
    @classmethod
    def _fits_a_day(cls, seconds: int) -> int:
        if 86_400 % seconds:
            raise ValueError("must be seconds that divide a day, such as 60, 900 or 3600")
        return seconds


def site_name(text: str) -> str:
    """Normalise accents and no-break spaces, so that names which look the same are equal."""
    if not (name := re.sub(r"\s", " ", unicodedata.normalize("NFC", text)).strip()):
        raise ValueError("a site's name cannot be empty")
    return name


class Site(Section):
    name: Annotated[str, Field(max_length=200), AfterValidator(site_name)]
    empty_at: TimeOfDay = "00:00"


class HomeAssistant(Section):
    enabled: bool = False
    prefix: Name = "homeassistant"
    node_id: bool = False  # makes the device id a level of the topic, for Mosquitto 2.1's ACL
    off_delay: Annotated[int, Field(ge=0, le=86_400)] = 10


class Metrics(Section):
    port: Annotated[int, Field(ge=1, le=65_535)] | None = None  # None: off
    host: str = "127.0.0.1"


def _locate_model(given: Any) -> Any:
    if not isinstance(given, str | Path):
        return given
    text, path = str(given), locate(given)
    remote = ("hf:", "http:/", "https:/", "grpc:/")  # a URL that was a Path has one slash
    if is_url(text) or text.startswith(remote) or (text in CATALOG and not path.exists()):
        return text
    return str(path)


# An absolute path, a name to pull, or a server's URL. None: whatever is deployed.
ModelPath = Annotated[str | None, BeforeValidator(_locate_model)]


class Settings(Section):
    device_id: Name = Field(default_factory=str)  # by default, the one in the state directory
    group: Live[PerDevice[Name | None]] = None
    site: Live[PerDevice[Site | None]] = None
    timezone: Live[TimeZoneName | None] = None  # None: the board's
    log_level: Live[Literal["debug", "info", "warning", "error"]] = "info"
    state_dir: SelectsModels[Located] = Field(default_factory=defaults.state_dir)
    mqtt: Mqtt = Field(default_factory=Mqtt)
    model: SelectsModels[ModelPath] = None
    models: SelectsModels[dict[Name, ModelPath]] = Field(
        default_factory=dict, max_length=MAX_MODELS
    )
    backend: SelectsModels[str] = "auto"
    backend_options: SelectsModels[dict[str, dict[str, Any] | None]] = Field(default_factory=dict)
    detect: Live[Detect] = Field(default_factory=Detect)
    sources: Live[dict[Name, Source]] = Field(default_factory=dict, max_length=MAX_SOURCES)
    summaries: Live[Summaries | Literal[False] | None] = None  # None: on if anything is counted
    telemetry: Live[Telemetry] = Field(default_factory=Telemetry)
    memory: Memory = Field(default_factory=Memory)
    worker: Worker = Field(default_factory=Worker)
    updates: Updates = Field(default_factory=Updates)
    outbox: Outbox = Field(default_factory=Outbox)
    home_assistant: HomeAssistant = Field(default_factory=HomeAssistant)
    metrics: Metrics = Field(default_factory=Metrics)

    def model_post_init(self, context: Any) -> None:
        if not self.device_id:
            object.__setattr__(self, "device_id", identity.find(self.state_dir).device_id)
        if self.summaries is None and any(source.counters() for source in self.sources.values()):
            object.__setattr__(self, "summaries", Summaries())

    @field_validator("summaries", mode="before")
    @classmethod
    def _summaries_on_or_off(cls, given: Any) -> Any:
        return Summaries.or_off(given)

    @field_validator("site", mode="before", json_schema_input_type=Site | str | None)
    @classmethod
    def _site_by_name_alone(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @field_validator("models")
    @classmethod
    def _check_model_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        if DEFAULT_MODEL in given:
            raise ValueError(f"give the model `{DEFAULT_MODEL}` with the setting `model`")
        return given

    @model_validator(mode="after")
    def _sources_name_known_models(self) -> "Settings":
        for name, source in self.sources.items():
            for model in source.models():
                if model not in self.model_paths:
                    mistake = unknown("model", model, self.model_paths)
                    advice = "name each one in `models` or, for a change from afar, deploy it first"
                    raise ValueError(f"sources.{name}: {mistake}; {advice}")
        return self

    @field_validator("backend")
    @classmethod
    def _check_backend(cls, name: str) -> str:
        if name != "auto" and name not in BACKENDS:
            raise ValueError(unknown("backend", name, ["auto", *BACKENDS]))
        return name

    @field_validator("backend_options")
    @classmethod
    def _check_backend_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: _backend_options(name, options or {}) for name, options in given.items()}

    @property
    def cache_dir(self) -> Path:
        """A backend keeps here what it builds from a model."""
        return self.state_dir / "cache"

    @property
    def model_paths(self) -> dict[str, str | None]:
        """Return the path of every model, by the model's name."""
        return {DEFAULT_MODEL: self.model, **self.models}

    def models_in_use(self) -> list[str]:
        """Name the models to keep loaded. With no source, that is the default one."""
        used = {name for source in self.sources.values() for name in source.models()}
        return [name for name in self.model_paths if name in used] or [DEFAULT_MODEL]

    def narrowed_to(self, name: str) -> "Settings":
        """Return the settings as one model sees them, with its own state and sources."""
        sources = {key: source for key, source in self.sources.items() if source.model == name}
        folder = self.state_dir if name == DEFAULT_MODEL else self.state_dir / NAMED / name
        own = {"model": self.model_paths[name], "state_dir": folder, "sources": sources}
        return self.model_copy(update=own)

    def effective_sources(self) -> dict[str, Source]:
        """Return the sources, with the device's `detect` and `timezone` as their defaults."""
        return {name: self.with_detect(source) for name, source in self.sources.items()}

    def with_detect(self, source: Source) -> Source:
        own = source.detect.model_dump(exclude_unset=True)
        detect, timezone = self.detect.model_copy(update=own), source.timezone or self.timezone
        return source.model_copy(update={"detect": detect, "timezone": timezone})


def _backend_options(backend: str, given: dict[str, Any]) -> dict[str, Any]:
    if backend not in BACKENDS:
        raise ValueError(unknown("backend", backend, BACKENDS))
    types, options = BACKENDS[backend].options, {}
    for key, value in given.items():
        if key not in types:
            raise ValueError(unknown(f"{backend} option", key, types))
        kind: Any = Annotated[int, Field(ge=0, le=65_536)] if types[key] is int else types[key]
        try:
            options[key] = TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"{backend}.{key}: {error.errors()[0]['msg']}") from None
    return options
