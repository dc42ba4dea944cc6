"""Each device's recent telemetry and events, so that its page does not open empty."""

import itertools
import time
from collections import deque
from typing import NamedTuple

from typing_extensions import NotRequired

from agent.fleet import parse, summary
from agent.fleet.dashboard.liveness import Liveness
from agent.fleet.watcher import FleetWatcher
from agent.protocol import messages

BUDGET_BYTES = 32_000_000  # for samples, and again for events; the devices share it evenly
MAX_SAMPLES = 300
MAX_EVENTS = 50
CLOCK_SECONDS = 60


class DatedEvent(messages.Subject, messages.EventHeading, messages.Envelope):
    """What the page shows of an event of any type, even one from a later release."""

    type: str
    direction: NotRequired[str]
    dwell: NotRequired[float]
    reason: NotRequired[str]
    seconds: NotRequired[float]
    speed: NotRequired[float]


class Entry(NamedTuple):
    number: int
    key: object
    json: bytes


class Recent:
    """The newest entries of each device, within a count and a share of the budget."""

    def __init__(self, watcher: FleetWatcher, most: int) -> None:
        self._watcher, self._most = watcher, most
        self._entries: dict[str, deque[Entry]] = {}
        self._numbers = itertools.count(1)

    def share(self) -> int:
        return BUDGET_BYTES // max(1, len(self._watcher.devices))

    def add(self, name: str, key: object, record: object) -> None:
        """A record with the key of an earlier one is a repeat, and is dropped."""
        entries = self._entries.setdefault(name, deque(maxlen=self._most))
        if key is not None and any(entry.key == key for entry in entries):
            return
        entries.append(Entry(next(self._numbers), key, messages.encode(record)))
        excess = sum(len(entry.json) for entry in entries) - self.share()
        while excess > 0:
            excess -= len(entries.popleft().json)

    def since(self, name: str, number: int) -> list[Entry]:
        return [entry for entry in self._entries.get(name, ()) if entry.number > number]

    def drop(self, name: str) -> None:
        self._entries.pop(name, None)


class History:
    def __init__(self, watcher: FleetWatcher, liveness: Liveness) -> None:
        self._watcher, self._liveness = watcher, liveness
        self.samples = Recent(watcher, MAX_SAMPLES)
        self.events = Recent(watcher, MAX_EVENTS)
        watcher.listeners.append(self._hear)

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        device = self._watcher.devices.get(name)
        if not device:
            self.samples.drop(name)
            self.events.drop(name)
        elif kind.startswith("events/"):
            self._add_event(name, payload)
        elif kind in ("telemetry", self._watcher.requests.replies) and device.telemetry:
            self._add_sample(name, device.telemetry)

    def _add_event(self, name: str, payload: bytes) -> None:
        event = parse.read(DatedEvent, payload)
        if not (event and event["type"]):
            return
        if len(payload) > self.events.share() / 10:
            event.pop("snapshot", None)
        if abs(parse.seconds_of(event.get("ts")) - time.time()) < CLOCK_SECONDS:
            event.pop("clock_synced", None)  # set or not, it agrees with ours
        self.events.add(name, event["id"] or None, event)

    def _add_sample(self, name: str, telemetry: messages.Telemetry) -> None:
        sample = {
            "fps": {source: rate.get("fps") for source, rate in telemetry["sources"].items()},
            "latency": telemetry["latency_ms"],
            "memory": summary.memory_used(telemetry),
            "outages": self._liveness.record(name).outages,  # The plot has a gap where this rises.
        }
        # An answer to a ping may be the last report over again.
        key = hash(messages.encode(telemetry))
        self.samples.add(name, key, {"time": round(time.time(), 1), **sample})
