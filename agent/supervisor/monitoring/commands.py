"""The commands that look at a running device: `ping`, `watch`, `snapshot` and `sample`."""

import base64
from collections.abc import Callable
from typing import Any

from agent.config.fields import unknown
from agent.config.overlay import Overlay, leaves, look_up
from agent.config.sources import RULE_KINDS, Source
from agent.protocol import ipc, messages
from agent.supervisor.broker.commands import Commands
from agent.supervisor.broker.connection import Fields
from agent.supervisor.monitoring.samples import Samples
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.publishing.totals import EventTotals
from agent.supervisor.worker.watchdog import WorkerWatchdog

DEFAULT_WATCH, LONGEST_WATCH = 10, 60  # seconds
SNAPSHOT_SECONDS = 5


class MonitoringCommands:
    def __init__(
        self,
        commands: Commands,
        watchdog: WorkerWatchdog,
        telemetry: Telemetry,
        overlay: Callable[[], Overlay],  # the settings from afar that are in force
        totals: EventTotals,
    ):
        self._watchdog = watchdog
        self._telemetry = telemetry
        self._overlay, self._totals = overlay, totals
        self._samples = Samples(watchdog)
        commands.register("ping", self._ping)
        commands.register("watch", self._watch)
        commands.register("snapshot", self._snapshot)
        commands.register("sample", self._sample)

    @property
    def _sources(self) -> dict[str, Source]:
        return self._watchdog.settings.sources

    async def _ping(self, request: Fields) -> Fields:
        return await self._telemetry.sample()

    async def _watch(self, request: Fields) -> Fields:
        seconds = request.get("seconds", DEFAULT_WATCH)
        if type(seconds) not in (int, float) or not seconds > 0:
            raise ValueError("`seconds` must be a number above 0")
        names, seconds = self._chosen_sources(request), min(seconds, LONGEST_WATCH)
        self._watchdog.send(ipc.Watch(names, seconds))
        watching: dict[str, Any] = {}
        for name in names:
            source = self._sources[name]
            watching[name] = {
                "zones": {key: zone.polygon for key, zone in source.zones.items()},
                "lines": {key: line.points for key, line in source.lines.items()},
                "snapshots": source.snapshots != "never",
            }
            if request.get("rules") is True:
                watching[name] |= self._rules(name)
        if len(messages.encode(watching)) > messages.MAX_BODY_BYTES:
            return {"seconds": seconds, "truncated": True}
        return {"seconds": seconds, "watching": watching}

    def _rules(self, name: str) -> Fields:
        """Return what an editor needs. A new rule with a used name would inherit from the old."""
        rules = self._sources[name].model_dump(
            include=set(RULE_KINDS), exclude_defaults=True, by_alias=True
        )
        changed = leaves(look_up(self._overlay(), ["sources", name]))
        removed = {path[1] for path, value in changed if len(path) == 2 and value is None}
        return {
            "rules": rules,
            "used_names": sorted(removed.union(self._totals.totals.get(name, ()))),
            "locked": self._watchdog.settings.updates.locked,
        }

    async def _snapshot(self, request: Fields) -> Fields:
        name = self._pictured_source(request)
        asked = ipc.TakeSnapshot(name, annotated=request.get("annotate") is not False)
        snapshot = await self._watchdog.ask(asked, ipc.Snapshot, SNAPSHOT_SECONDS)
        if snapshot is None or snapshot.jpeg is None:
            raise ValueError(f"{name} has no picture now")
        return {"source": name, "snapshot": base64.b64encode(snapshot.jpeg).decode()}

    async def _sample(self, request: Fields) -> Fields:
        name = self._pictured_source(request)
        return await self._samples.answer(request, name, self._sources[name])

    def _pictured_source(self, request: Fields) -> str:
        names = self._chosen_sources(request)
        if len(names) != 1:
            raise ValueError(f"say which `source`: {', '.join(names)}")
        (name,) = names
        if self._sources[name].snapshots == "never":
            raise ValueError(f"snapshots are off; set sources.{name}.snapshots to `request`")
        return name

    def _chosen_sources(self, request: Fields) -> list[str]:
        if (name := request.get("source")) is None:
            return list(self._sources)
        if not isinstance(name, str) or name not in self._sources:
            raise ValueError(unknown("source", str(name)[:64], self._sources))
        return [name]
