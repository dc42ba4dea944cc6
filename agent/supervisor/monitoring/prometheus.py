"""`/metrics` for Prometheus, and `/healthz`."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest

from agent import __version__
from agent.config.settings import Metrics as MetricsSettings
from agent.protocol import messages
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.monitoring.telemetry import Telemetry
from agent.supervisor.publishing.detections import DetectionPublisher
from agent.supervisor.publishing.events import Events
from agent.supervisor.serving.models import ServedModels

RETRY_SECONDS = 10


class Metrics:
    def __init__(
        self,
        connection: BrokerConnection,
        status: Status,
        telemetry: Telemetry,
        results: DetectionPublisher,
        events: Events,
        serving: ServedModels,
    ) -> None:
        self._connection, self._status, self._telemetry = connection, status, telemetry
        self._results, self._events, self._serving = results, events, serving

    async def serve(self, settings: MetricsSettings) -> None:
        app = web.Application()
        app.add_routes([web.get("/metrics", self._metrics), web.get("/healthz", self._health)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            while not await self._listen(web.TCPSite(runner, settings.host, settings.port)):
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.Future()
        finally:
            await runner.cleanup()

    async def _listen(self, site: web.TCPSite) -> bool:
        try:
            await site.start()
        except OSError as error:
            self._status.report("metrics", "metrics_down", f"no /metrics: {error.strerror}")
            await site.stop()
            return False
        self._status.clear("metrics")
        return True

    async def _health(self, request: web.Request) -> web.Response:
        problems = self._status.problems
        body = {"state": "degraded" if problems else "online", "problems": problems}
        return web.json_response(body, status=503 if problems else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        report = await self._telemetry.sample()
        families = [*self._of_status(), *self._of_work(), *_of_board(report)]
        registry: Any = SimpleNamespace(collect=lambda: (f for f in families if f.samples))
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    def _of_status(self) -> Iterator[Metric]:
        status, model = self._status, self._status.model
        device = [(self._connection.topics.device, __version__, 1)]
        yield _family("info", "The device.", device, "device", "version")
        yield _family("online", "1 if there is no problem.", [(not status.problems,)])
        problems = sorted({(p["code"], p.get("source", ""), 1) for p in status.problems})
        yield _family("problem", "Each present problem.", problems, "code", "source")
        yield _family(
            "broker_connected", "1 if connected.", [(self._connection.client is not None,)]
        )
        serving = [(*model.values(), 1)] if model else []
        yield _family("model_info", "The serving model.", serving, *(model or ()))
        named = {n: m for n, m in status.models.items() if m and n != DEFAULT_MODEL}
        if named:
            rows = [(name, *each.values(), 1) for name, each in named.items()]
            labels = "model", *next(iter(named.values()))
            yield _family("named_model_info", "Each named model that serves.", rows, *labels)
        up = [(name, now.state != "down") for name, now in status.sources.items()]
        yield _family("source_up", "0 for a source that is down.", up, "source")

    def _of_work(self) -> Iterator[Metric]:
        results, events = self._results, self._events
        for name, field, text in [
            ("frames_total", "frames", "Frames inferred."),
            ("frames_dropped_total", "dropped", "Frames dropped as the model was busy."),
            ("frames_skipped_total", "skipped", "Frames skipped by the motion gate."),
        ]:
            counts = [(source, getattr(tally, field)) for source, tally in results.tallies.items()]
            yield _family(name, text, counts, "source")
        work = [(s, *each) for s, tally in results.tallies.items() for each in tally.work.items()]
        if work:
            yield _family("work_total", "Tiles and crops, run or not.", work, "source", "kind")
        if self._serving.shown.keys() != {DEFAULT_MODEL}:
            models = self._serving.work
            yield _family("model_seconds_total", "Time spent.", models.seconds.items(), "model")
            yield _family("model_runs_total", "Frames or crops.", models.counts.items(), "model")
        yield _family("stage_seconds_total", "Time spent.", results.stages.seconds.items(), "stage")
        yield _family("stage_runs_total", "Frames timed.", results.stages.counts.items(), "stage")
        present = [
            (s, *counted) for s, seen in events.seen.items() for counted in seen.present.items()
        ]
        yield _family("objects", "Objects in the frame.", present, "source", "label")
        inside = [
            (source, zone, *counted)
            for source, seen in events.seen.items()
            for zone, labels in seen.zones.items()
            for counted in labels.items()
        ]
        yield _family("zone_objects", "Objects in a zone.", inside, "source", "zone", "label")
        alerts, by = events.alerts(), ("source", "zone", "type")
        now = [(s, z, kind, kind in events.seen[s].alerts.get(z, ())) for s, z, kind in alerts]
        yield _family("zone_alert", "1 while an alert is in force.", now, *by)
        raised = [(*alert, events.raised[alert]) for alert in alerts]
        yield _family("zone_alerts_total", "Alerts raised.", raised, *by)
        totals = events.totals.entries()
        crossings = [total for total in totals if total[2] in ("in", "out")]
        names = "source", "line", "direction", "label"
        yield _family("line_crossings_total", "Crossings, over restarts.", crossings, *names)
        for name, text, wanted, key in [
            ("routes_total", "Objects that finished a route, over restarts.", "route", "route"),
            ("routes_unpaired_total", "Objects that only started one.", "route_unpaired", "line"),
        ]:
            if found := [(s, rule, *rest) for s, rule, kind, *rest in totals if kind == wanted]:
                yield _family(name, text, found, "source", key, "label")


def _of_board(report: messages.Telemetry) -> Iterator[Metric]:
    memory, outbox = report["memory"], report.get("outbox", {})
    for name, text, value in [
        ("uptime_seconds", "Since the daemon started.", report["uptime"]),
        ("worker_restarts_total", "Workers that were replaced.", report["restarts"]),
        ("results_dropped_total", "Results that no broker took.", report["results_dropped"]),
        ("memory_pss_bytes", "Of both processes.", memory["pss_bytes"]),
        ("memory_budget_bytes", "Past this, the worker is replaced.", memory["budget_bytes"]),
        ("memory_available_bytes", "On the board.", memory["available_bytes"]),
        ("disk_free_bytes", "For the state directory.", report.get("disk", {}).get("free_bytes")),
        ("under_voltage", "1 if the supply is too weak.", report["cpu"].get("under_voltage")),
        ("throttled", "1 if the CPU is slowed down.", report["cpu"].get("throttled")),
        ("outbox_events", "Events waiting for the broker.", outbox.get("events")),
        ("outbox_dropped_total", "Events dropped by the cap.", outbox.get("dropped")),
    ]:
        yield _family(name, text, [] if value is None else [(value,)])
    heat, chip = report.get("temperature", {}), report.get("accelerator", {})
    yield _family("temperature_celsius", "By sensor.", heat.items(), "sensor")
    yield _family("accelerator", "The accelerator's own readings.", chip.items(), "reading")


def _family(name: str, text: str, samples: Iterable[Sequence[Any]], *labels: str) -> Metric:
    name = f"edge_agent_{name}"
    kind = "counter" if name.endswith("_total") else "gauge"
    family = Metric(name.removesuffix("_total"), text, kind)
    for *values, number in samples:
        family.add_sample(name, dict(zip(labels, values, strict=True)), float(number))
    return family
