"""Groups of flags that several commands share. A command takes a group as its parameter `flags`."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli import options
from agent.errors import SettingsError

if TYPE_CHECKING:
    from agent.config.broker import Mqtt


@dataclass(kw_only=True)
class DeviceFlags:
    device: options.Device = None
    devices: options.Devices = None
    group: options.Group = None
    site: options.Site = None
    broker: options.Broker = None
    config: options.Config = None
    as_json: options.Json = False

    def __post_init__(self) -> None:
        self.names, self.scope = options.chosen(self.device, self.devices, self.group, self.site)

    @functools.cached_property
    def mqtt(self) -> "Mqtt":
        from agent.config.load import load_settings

        return load_settings(self.config, {"mqtt.url": self.broker}).mqtt


@dataclass(kw_only=True)
class OrderFlags(DeviceFlags):
    key: options.Key = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False
    timeout: options.Timeout = 900
    ignore_clock: options.IgnoreClock = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.key or self.dry_run):
            raise SettingsError("give the key that signs the orders, with --key")
        if not 0 <= self.timeout < math.inf:
            raise SettingsError("--timeout must be 0 or more seconds")


@dataclass(kw_only=True)
class RolloutFlags(OrderFlags):
    stages: options.Stages = None
    max_failures: options.MaxFailures = None
    expires: options.Expires = None

    @property
    def is_staged(self) -> bool:
        return self.stages is not None or self.max_failures is not None


def with_shared_flags(run: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of the parameter `flags`, and gather their values into it again."""
    own = dict(inspect.signature(run).parameters)
    group = own.pop("flags").annotation
    shared = inspect.signature(group).parameters

    @functools.wraps(run)
    def command(**given: Any) -> None:
        flags = group(**{name: given.pop(name) for name in shared})
        run(flags=flags, **given)

    parameters = [*own.values(), *shared.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
