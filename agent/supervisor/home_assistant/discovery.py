"""Announcing the device to Home Assistant, and telling it which labels are present."""

import asyncio
import contextlib
import math
import time

from pydantic_core import from_json

from agent import __version__, ipc, messages
from agent.config.settings import Settings
from agent.logs import log
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.home_assistant import entities
from agent.supervisor.serving.driver import ServingDriver

FEW_LABELS = 12  # of a model with more, a label gets its sensor when it is first seen
LOOK_SECONDS = 1


class HomeAssistant:
    """The broker's copy of the last announcement is our memory of which entities exist."""

    def __init__(
        self, settings: Settings, connection: BrokerConnection, serving: ServingDriver
    ) -> None:
        self._connection, self._serving = connection, serving
        self._sources = settings.effective_sources()
        self._off_delay = settings.home_assistant.off_delay
        self._id = f"{settings.mqtt.prefix}-{settings.device_id}".replace("/", "-").replace(
            ".", "-"
        )
        self._topic = f"{settings.home_assistant.prefix}/device/{self._id}/config"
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
        seen = sum(map(len, self._on_until.values()))
        inputs = self._serving.shown.labels, seen, len(self._platforms)
        if inputs == self._announced_for or self._serving.shown.model is None:
            return
        self._announced_for, topics = inputs, self._connection.topics
        wanted = entities.of_device(topics)
        for name, source in self._sources.items():
            wanted |= entities.of_source(topics, name, source)
        for name in self._sources:
            for label in self._labels(name):
                wanted |= entities.of_label(topics, name, label)
        while len(payload := self._discovery(wanted)) > messages.MAX_RETAINED_BYTES and wanted:
            wanted.popitem()
            log.warning("too many entities for Home Assistant; narrow detect.classes")
        self._platforms |= {key: entity["platform"] for key, entity in wanted.items()}
        self._connection.retain(self._topic, payload)

    def _labels(self, source: str) -> list[str]:
        settings = self._sources[source]
        labels = settings.detect.classes or list(self._serving.shown.labels)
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
        components |= {k: entity | {"unique_id": f"{self._id}-{k}"} for k, entity in wanted.items()}
        software = {"name": "edge-agent", "sw_version": __version__}
        device = {
            "identifiers": [self._id],
            "name": self._connection.topics.device,
            "model": "edge-agent",
        }
        return messages.encode(
            {"device": software | device, "origin": software, "components": components}
        )
