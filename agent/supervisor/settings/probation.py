"""Whether new settings have broken the device."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.config.sources import Source
from agent.protocol.ipc import SourceState

SPARE_SECONDS = 2


@dataclass(frozen=True)
class Health:
    """The device, as far as settings can harm it."""

    settings: Mapping[str, Source] = field(default_factory=dict)
    sources: Mapping[str, SourceState] = field(default_factory=dict)
    stopped: frozenset[str] = frozenset()  # why each model that cannot serve does not
    serving: bool = False  # whether a model serves
    losses: int = 0  # of the worker
    last_loss: str = ""
    starting: bool = False  # a model is being loaded, or a camera opened
    busy: bool = False  # a model is being built, or is on trial


class Probation:
    """Only what worked before, or is new, is held against the settings."""

    def __init__(self, before: Health, seconds: float, now: float) -> None:
        self.failure: str | None = None
        self.passed = False
        self.wake_at = self._ends = now + seconds
        self._before = before
        self._down_since: dict[str, float] = {}

    def observe(self, health: Health, now: float) -> None:
        if self.failure or self.passed:
            return
        down = [name for name in health.sources if self._is_wanting(name, health)]
        self._down_since = {name: self._down_since.get(name, now) for name in down}
        deadlines = {name: self._deadline(name, health.settings[name]) for name in down}
        if cause := self._why_the_model_stopped(health):
            self.failure = f"the model stopped: {cause}"
        elif late := next((name for name in down if deadlines[name] <= now), None):
            how = "never came up" if self._is_new(late, health) else "stayed down"
            cause = health.sources[late].message
            self.failure = f"the source {late} {how}" + (f": {cause}" if cause else "")
        undecided = down or (health.starting and not self._before.starting)
        self.passed = now >= self._ends and not (undecided or self.failure)
        self.wake_at = min(deadlines.values(), default=self._ends if now < self._ends else math.inf)

    def _why_the_model_stopped(self, health: Health) -> str | None:
        before = self._before
        if before.serving and health.losses > before.losses:
            return health.last_loss
        return min(health.stopped) if len(health.stopped) > len(before.stopped) else None

    def _is_wanting(self, name: str, health: Health) -> bool:
        if health.sources[name].state != "down":
            return False
        return self._is_new(name, health) or self._before.sources[name].state == "up"

    def _is_new(self, name: str, health: Health) -> bool:
        earlier = self._before.settings.get(name)
        return earlier is None or earlier.url != health.settings[name].url

    def _deadline(self, name: str, source: Source) -> float:
        """Time for two attempts to connect, within a limit that a wrong `timeout` cannot lift."""
        patience = min(2 * source.timeout, 120) + SPARE_SECONDS
        return max(self._ends, min(self._down_since[name], self._ends) + patience)
