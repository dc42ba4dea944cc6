"""Whether what is known of the broker and of each device is still true.

A retained `online` outlives a device that lost power along with its broker, and a will takes most
of a minute. So only a device's own messages count, and a quiet device is pinged.
"""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from agent.fleet.devices import Device
from agent.fleet.requests import LISTED_RATE
from agent.fleet.watcher import RETAINED, FleetWatcher
from agent.protocol import messages, mqtt
from agent.system.tasks import first_of

QUIET_SECONDS = 9  # with no figures from a device, after which it is pinged
ANSWER_SECONDS = 7  # for the device, or the broker, to answer
RETRY_SECONDS = 2.5
UNWATCHED_RETRY_SECONDS = 60
PINGS_A_SECOND = 200  # over time; a larger fleet is asked less often
TICK_SECONDS = 0.5
MAX_STARTS = 100


@dataclass
class Record:
    """What the dashboard has seen of a device. Unlike a `Device`, it outlasts the will."""

    status: messages.Status | None = None  # the last before it went offline
    telemetry: messages.Telemetry | None = None
    measured_at: float = -math.inf
    starts: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_STARTS))
    outages: int = 0
    pinged_at: float = -math.inf
    unanswered_since: float | None = None
    silent_at: float = -math.inf  # when it was last found not to answer


class Liveness:
    """Times are by the wall clock, which runs on while the operator's laptop sleeps."""

    def __init__(self, watcher: FleetWatcher) -> None:
        self._watcher = watcher
        self._records: dict[str, Record] = {}
        self._pages = 0  # that someone can see
        self._broker_asked_at: float | None = None
        self._broker_answered_at = -math.inf  # when the last answered question was put
        self._broker_lost_at = -math.inf
        watcher.listeners.append(self._hear)

    @property
    def broker_answers(self) -> bool:
        asked = self._broker_asked_at
        return self._watcher.client is not None and (not asked or _within(asked, ANSWER_SECONDS))

    def record(self, name: str) -> Record:
        return self._records.get(name) or self._records.setdefault(name, Record())

    def state(self, device: Device) -> str:
        """Return the reported state if it is current, and otherwise what is known instead."""
        if device.lost and not self._watcher.expects(device.name):
            return "offline"  # The broker has forgotten it, and it has had time to come back.
        if not device.reachable:
            return device.state
        heard = device.heard_at or -math.inf
        if self.record(device.name).silent_at > heard:
            return "silent"
        return device.state if self._is_current(heard) else "checking"

    def telemetry(self, device: Device) -> messages.Telemetry | None:
        """Return the device's telemetry, or None if it is stale."""
        record = self.record(device.name)
        is_current = self.state(device) == device.state and self._is_current(record.measured_at)
        return device.telemetry if device.reachable and is_current else None

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Devices are pinged again and again only while someone looks: links may be metered."""
        self._pages += 1
        try:
            yield
        finally:
            self._pages -= 1

    async def run(self) -> None:
        await first_of(self._keep_asking_broker(), self._keep_asking_devices())

    async def _keep_asking_broker(self) -> NoReturn:
        while True:
            if self._watcher.client and self._pages:
                asked = time.time()
                self._broker_asked_at = self._broker_asked_at or asked
                with contextlib.suppress(mqtt.MqttError):  # the watcher reconnects
                    await self._watcher.round_trip(self._watcher.client)
                    self._broker_asked_at, self._broker_answered_at = None, asked
            else:
                self._broker_asked_at = None
            await asyncio.sleep(TICK_SECONDS)

    async def _keep_asking_devices(self) -> NoReturn:
        answers = False
        while True:
            answered, answers = answers, self.broker_answers
            if answers:
                due = [device for device in self._watcher.devices.values() if self._is_due(device)]
                for device in due:
                    await self._ping(device)
            else:
                self._broker_lost_at = time.time()
                for record in self._records.values():
                    record.outages += answered
                    record.unanswered_since, record.pinged_at = None, -math.inf
            await asyncio.sleep(TICK_SECONDS)

    async def _ping(self, device: Device) -> None:
        record = self.record(device.name)
        record.pinged_at = time.time()
        record.unanswered_since = record.unanswered_since or record.pinged_at
        await self._watcher.requests.send(device.name, "ping")

    def _is_due(self, device: Device) -> bool:
        """Whether to ping it now. On the way, it is found silent if its time is up."""
        record, heard = self.record(device.name), device.heard_at or -math.inf
        if not device.reachable or heard > (record.unanswered_since or math.inf):
            record.unanswered_since = None
        if not device.reachable:
            return False
        # By the broker's last answer, so that a stall here or there is not blamed on the device.
        asked = record.unanswered_since
        if asked and self._broker_answered_at - asked > ANSWER_SECONDS and record.silent_at < asked:
            record.silent_at = time.time()
            record.outages += 1
        if not self._pages:
            return not (device.telemetry or _within(record.pinged_at, UNWATCHED_RETRY_SECONDS))
        if device.telemetry and self._is_current(record.measured_at, slack=0):
            return False
        retry = self._period if record.silent_at > heard else RETRY_SECONDS
        return not _within(record.pinged_at, retry)

    @property
    def _period(self) -> float:
        rate = LISTED_RATE if self._watcher.listed else PINGS_A_SECOND
        return max(QUIET_SECONDS, len(self._watcher.devices) / rate)

    def _is_current(self, moment: float, slack: float = ANSWER_SECONDS + 2) -> bool:
        return moment > self._broker_lost_at and _within(moment, self._period + slack)

    def _hear(self, name: str, kind: str, payload: bytes) -> None:
        if not (device := self._watcher.devices.get(name)):
            self._records.pop(name, None)
            return
        record = self.record(name)
        if kind in RETAINED:
            record.status = device.status if device.reachable else record.status
            record.outages += not device.reachable
        elif device.telemetry and device.telemetry is not record.telemetry:
            before = record.telemetry.get("uptime", 0) if record.telemetry else 0
            if device.telemetry.get("uptime", before) < before:
                record.starts.append(time.time())
                record.outages += 1
            record.telemetry, record.measured_at = device.telemetry, time.time()


def _within(moment: float, seconds: float) -> bool:
    return abs(time.time() - moment) < seconds  # the clock may have been set back
