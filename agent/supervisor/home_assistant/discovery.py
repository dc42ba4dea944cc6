"""Announcing the device to Home Assistant, and telling it which labels are present."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from agent import __version__
from agent.config.settings import Settings
from agent.protocol import ipc, messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.home_assistant import entities
from agent.supervisor.serving.models import ServedModels

FEW_LABELS = 12  # If a model has more, a label gets its sensor when it is first seen.
LOOK_SECONDS = 1


class HomeAssistant:
    """Keeps the entities up to date. The retained announcement tells it which ones exist."""

    def __init__(
        self,
        settings: Settings,
        connection: BrokerConnection,
        status: Status,
        serving: ServedModels,
    ) -> None:
        self._connection, self._status, self._serving = connection, status, serving
        self._sources = settings.effective_sources()
        self._named = list(settings.models)
        self._off_delay = settings.home_assistant.off_delay
        self._id = f"{settings.mqtt.prefix}-{settings.device_id}".replace("/", "-").replace(
            ".", "-"
        )
        node = f"{settings.device_id}/" if settings.home_assistant.node_id else ""
        self._topic = f"{settings.home_assistant.prefix}/device/{node}{self._id}/config"
        self._platforms: dict[str, str] = {}  # of every entity that was announced, by id
        self._on_until: dict[str, dict[str, float]] = {name: {} for name in self._sources}
        self._announced_for: object = None
        connection.listen(self._topic, self._recall)

    async def run(self) -> None:
        while True:
            for source in self._sources:
                self._publish_presence(source)
            self._announce()
            await asyncio.sleep(LOOK_SECONDS)

    def use(self, settings: Settings) -> None:
        self._sources, self._announced_for = settings.effective_sources(), None
        self._on_until = {name: self._on_until.get(name, {}) for name in self._sources}

    def clear_presence(self, source: str) -> None:
        self._connection.retain(self._connection.topics("presence", source), b"")

    def see(self, observed: ipc.Observed) -> None:
        # Home Assistant's own off-delay would turn off for someone who stands still.
        on_until, ends = self._on_until[observed.source], time.monotonic() + self._off_delay
        on_until |= {label: min(until, ends) for label, until in on_until.items()}
        on_until |= dict.fromkeys(observed.present, math.inf)
        self._publish_presence(observed.source)

    def _publish_presence(self, source: str) -> None:
        now = time.monotonic()
        labels = sorted(label for label, until in self._on_until[source].items() if until > now)
        presence: messages.Presence = {"source": source, "labels": labels}
        self._connection.retain(self._connection.topics("presence", source), presence)

    def _recall(self, topic: str, payload: bytes, retained: bool) -> None:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            components = from_json(payload)["components"] if retained else {}
            self._platforms |= {k: str(v["platform"]) for k, v in components.items() if len(v) > 1}

    def _announce(self) -> None:
        if self._status.on_probation:
            return  # Home Assistant forgets the name and the area of an entity that is removed
        seen = sum(map(len, self._on_until.values()))
        limit = min(messages.MAX_RETAINED_BYTES, self._connection.sender.payload_limit(self._topic))
        shown = self._serving.shown
        inputs = (
            {name: each.labels for name, each in shown.items()},
            seen,
            len(self._platforms),
            limit,
        )
        # Announcing too early would remove the entities of a model that is still loading.
        loading = any(s.wanted and not (s.model or s.problem) for s in shown.values())
        if inputs == self._announced_for or loading or not any(s.model for s in shown.values()):
            return
        self._announced_for, wanted = inputs, self._fitting(limit)
        self._platforms |= {key: entity["platform"] for key, entity in wanted.items()}
        self._connection.retain(self._topic, self._discovery(wanted))

    def _fitting(self, limit: int) -> entities.Entities:
        """Return as many entities as fit in one message, without building the rest."""
        wanted: entities.Entities = {}
        size, warnings = len(self._discovery({})), []
        for key, entity in self._entities():
            size += len(messages.encode({key: self._component(key, entity)})) - 1
            # Its entry replaces the shorter one that would have removed it.
            if key in self._platforms:
                size -= len(messages.encode({key: {"platform": self._platforms[key]}})) - 1
            if size > limit:
                warnings = [
                    f"only {len(wanted)} entities fit in Home Assistant's discovery message; "
                    "use fewer zones and lines, or narrow detect.classes"
                ]
                break
            wanted[key] = entity
        self._status.warn("home assistant", "too_many_entities", warnings)
        return wanted

    def _entities(self) -> Iterator[tuple[str, dict[str, Any]]]:
        topics = self._connection.topics
        yield from entities.of_device(topics, self._named).items()
        for name, source in self._sources.items():
            yield from entities.of_source(topics, name, source).items()
        for name, source in self._sources.items():
            for label in self._labels(name):
                yield from entities.of_label(topics, name, source, label).items()

    def _component(self, key: str, entity: dict[str, Any]) -> dict[str, Any]:
        return entity | {"unique_id": f"{self._id}-{key}"}

    def _labels(self, source: str) -> list[str]:
        settings = self._sources[source]
        labels = settings.detect.classes or list(self._serving.shown[settings.model].labels)
        if settings.detect.classes or len(labels) <= FEW_LABELS:
            return labels
        expected = {"person", *settings.labels(), *self._on_until[source]}
        return [
            label
            for label in labels
            if label in expected or entities.presence_id(source, label) in self._platforms
        ]

    def _discovery(self, wanted: entities.Entities) -> bytes:
        # An entity that is cut down to its platform is removed.
        components = {key: {"platform": platform} for key, platform in self._platforms.items()}
        components |= {key: self._component(key, entity) for key, entity in wanted.items()}
        software = {"name": "edge-agent", "sw_version": __version__}
        device = {
            "identifiers": [self._id],
            "name": self._connection.topics.device,
            "model": "edge-agent",
        }
        return messages.encode(
            {"device": software | device, "origin": software, "components": components}
        )
