"""Periodic reports of memory, load, heat and speed."""

import asyncio
import os
import time
from collections import deque
from typing import Any, NamedTuple

import psutil

from agent.config.settings import Settings
from agent.protocol import ipc, messages
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.monitoring import sensors
from agent.supervisor.publishing.detections import DetectionPublisher
from agent.supervisor.publishing.outbox_sender import OutboxSender
from agent.supervisor.serving.models import ServedModels
from agent.supervisor.worker.timings import Timings
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system import memory
from backends import host

FRESH_SECONDS = 1  # a sample this recent is used again
TREND_POINTS, TREND_STEP = 60, 60  # an hour of one point a minute


class Totals(NamedTuple):
    at: float
    cpu_seconds: dict[int, float]  # by process
    frames: dict[str, int]
    stages: Timings
    models: Timings


class Telemetry:
    """Rates and means cover the time since the sample before."""

    def __init__(
        self,
        settings: Settings,
        connection: BrokerConnection,
        status: Status,
        watchdog: WorkerWatchdog,
        serving: ServedModels,
        results: DetectionPublisher,
        sender: OutboxSender,
    ) -> None:
        self._sender = sender
        self._settings, self._connection, self._status = settings, connection, status
        self._watchdog, self._serving, self._results = watchdog, serving, results
        self._cores = host.usable_cores()
        self._started = time.monotonic()
        self._before = self._totals()
        self._latest: messages.Telemetry | None = None
        self._sampling = asyncio.Lock()
        self._trend: deque[tuple[float, int, int]] = deque(maxlen=TREND_POINTS)

    async def run(self) -> None:
        interval = self._interval
        await self._status.changed.until(lambda: self._status.models_serve, min(5, interval))
        self._before = self._totals()
        await asyncio.sleep(min(1, interval))
        while await self._connection.changed.until(lambda: self._connection.client):
            self._connection.send(
                self._connection.topics("telemetry"), await self.sample(min(1, interval / 2))
            )
            await self._status.changed.until(lambda: self._interval != interval, interval)  # noqa: B023
            interval = self._interval

    @property
    def _interval(self) -> float:
        return self._watchdog.settings.telemetry.interval

    async def sample(self, fresh: float = FRESH_SECONDS) -> messages.Telemetry:
        async with self._sampling:
            if self._latest is None or time.monotonic() - self._before.at >= fresh:
                self._latest = await self._measure()
            return self._latest

    async def _measure(self) -> messages.Telemetry:
        health = await self._watchdog.ask(ipc.ReadHealth(), ipc.Health, 1)
        power, temperature, disk = await asyncio.to_thread(
            lambda: (
                sensors.power_flags(),
                host.temperatures(),
                sensors.disk(self._settings.state_dir),
            )
        )
        before, now = self._before, self._totals()
        self._before = now
        seconds = max(now.at - before.at, 1e-3)
        used = sum(total - before.cpu_seconds.get(pid, 0) for pid, total in now.cpu_seconds.items())
        optional = {
            "models": self._settings.models and self._model_rates(before, now, seconds),
            "temperature": temperature,
            "disk": disk,
            "accelerator": health and health.accelerator,
            "outbox": self._sender.readings(),
        }
        report: Any = {
            "uptime": round(now.at - self._started, 1),
            "restarts": self._watchdog.restarts,
            "memory": self._memory(),
            "cpu": {
                "cores": self._cores,
                "percent": round(100 * used / seconds, 1),
                "system_percent": psutil.cpu_percent(),
                **power,
            },
            "sources": {
                name: {
                    "fps": round(max(tally.frames - before.frames.get(name, 0), 0) / seconds, 2),
                    **tally.fields(),
                }
                for name, tally in self._results.tallies.items()
            },
            "latency_ms": now.stages.mean_milliseconds(before.stages),
            "results_dropped": self._connection.sender.results_dropped,
            **{name: value for name, value in optional.items() if value},
        }
        return report  # type: ignore[no-any-return]

    def _model_rates(self, before: Totals, now: Totals, seconds: float) -> dict[str, Any]:
        latencies = now.models.mean_milliseconds(before.models)
        return {
            name: {
                "fps": round((now.models.counts[name] - before.models.counts[name]) / seconds, 2),
                "buffer_bytes": shown.buffer_bytes,
                **({"latency_ms": latencies[name]} if name in latencies else {}),
            }
            for name, shown in self._serving.shown.items()
            if shown.model
        }

    def _memory(self) -> messages.Memory:
        memory.trim_heap()  # so that a past peak does not read as growth
        usages = [memory.usage(pid) for pid in self._pids()]
        report: messages.Memory = {
            "rss_bytes": sum(usage.rss for usage in usages),
            "pss_bytes": sum(usage.pss for usage in usages),
            "supervisor_pss_bytes": usages[0].pss,
            "available_bytes": psutil.virtual_memory().available,
            "buffer_bytes": sum(shown.buffer_bytes for shown in self._serving.shown.values()),
            "budget_bytes": self._watchdog.budget,
        }
        now, pss, life = time.monotonic(), report["pss_bytes"], self._watchdog.restarts
        if self._trend and self._trend[-1][2] != life:
            self._trend.clear()
        if any(self._status.models.values()) and (
            not self._trend or now - self._trend[-1][0] >= TREND_STEP
        ):
            self._trend.append((now, pss, life))
        if self._trend and (span := now - self._trend[0][0]) >= TREND_STEP / 6:
            report["trend_bytes_per_hour"] = round((pss - self._trend[0][1]) * 3600 / span)
        return report

    def _pids(self) -> list[int]:
        worker = self._watchdog.worker
        return [os.getpid(), *([worker.pid] if worker and worker.pid else [])]

    def _totals(self) -> Totals:
        results = self._results
        return Totals(
            time.monotonic(),
            {pid: _cpu_seconds(pid) for pid in self._pids()},
            {name: tally.frames for name, tally in results.tallies.items()},
            results.stages.copy(),
            self._serving.work.copy(),
        )


def _cpu_seconds(pid: int) -> float:
    try:
        return sum(psutil.Process(pid).cpu_times()[:2])
    except psutil.Error:
        return 0
