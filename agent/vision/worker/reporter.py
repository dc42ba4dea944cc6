"""Turning the pipeline's work into reports for the supervisor, as each source's settings ask."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from agent.config.sources import Source
from agent.protocol import ipc
from agent.protocol.messages import MAX_BODY_BYTES, Event
from agent.system.logs import log
from agent.vision.drawing import snapshots
from agent.vision.inference.model import Model
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.per_source import TrackIds
from agent.vision.pipeline.result_json import count_labels, render
from backends.contract import BackendError
from decoders.results import Detections, Result

SKIPPED_EVERY = 0.7  # seconds between reports of frames that the motion gate skipped


@dataclass
class _LastReport:
    source: Source
    present: Mapping[str, int] | None = None
    zones: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    held_something: bool = False
    watched_until: float = 0
    unsent: ipc.Processed | None = None
    sent_at: float = 0
    latest: Outcome | None = None  # kept only where snapshots are allowed
    may_have_moved: bool = False

    def picture(self) -> Outcome | None:
        return None if self.may_have_moved and self.source.privacy else self.latest


class Reporter:
    def __init__(
        self,
        sources: Mapping[str, Source],
        track_ids: TrackIds,
        send: Callable[[ipc.Report], None],
        on_frame: Callable[[Outcome], None],
    ) -> None:
        self._last = {name: _LastReport(source) for name, source in sources.items()}
        self._track_ids = track_ids
        self._send = send
        self._on_frame = on_frame

    def use(self, sources: Mapping[str, Source]) -> None:
        """Take new settings, with no frame in flight."""
        self._last = {name: self._last.get(name) or _LastReport(sources[name]) for name in sources}
        for name, last in self._last.items():
            if last.source != sources[name]:
                last.source, last.latest, last.present = sources[name], None, None

    def watch(self, sources: Sequence[str], seconds: float) -> None:
        for last in filter(None, map(self._last.get, sources)):
            last.watched_until = max(last.watched_until, time.monotonic() + seconds)

    def snapshot(self, source: str, annotated: bool) -> bytes | None:
        last = self._last.get(source)
        if last is None or (latest := last.picture()) is None:
            return None
        if annotated:
            return snapshots.small_jpeg(snapshots.annotate(latest, last.source))
        return snapshots.small_jpeg(latest.frame.picture.bgr())

    def sample(self, source: str) -> ipc.Sample:
        from agent.vision.worker.samples import take_sample

        last = self._last.get(source)
        if last is None or (latest := last.picture()) is None:
            return ipc.Sample()
        return take_sample(latest, last.source.snapshots_full)

    def frame(self, outcome: Outcome) -> None:
        frame, result, started = outcome.frame, outcome.result, time.monotonic()
        last, body, observed = self._last[frame.source], None, None
        if result is not None:
            if last.source.snapshots != "never":
                last.latest = outcome
            present_before = last.present
            observed = self._observe(last, outcome, result)
            if self._is_published(last, result, changed=last.present != present_before):
                body = render(result, outcome.model.labels, MAX_BODY_BYTES)
                outcome.stages["render"] = time.monotonic() - started
        held = last.unsent
        last.unsent = ipc.Processed(
            frame.source,
            frame.index,
            frame.time,
            frame.captured,
            (frame.picture.width, frame.picture.height),
            frame.dropped + (held.dropped if held else 0),
            outcome.started,
            outcome.stages,
            self._track_ids.upcoming,
            body,
            observed,
            outcome.model.request.id if outcome.model.request else 0,
            dict(outcome.work),
            (result is None) + (held.skipped if held else 0),
        )
        if result is not None or started - last.sent_at >= SKIPPED_EVERY:
            self._flush(last)
        self._on_frame(outcome)

    def look(self, outcome: Outcome) -> None:
        if load := outcome.model.request:
            self._send(
                ipc.CropClassified(load.name, load.id, outcome.started, outcome.stages["infer"])
            )
        self._on_frame(outcome)

    def state(self, source: str, state: ipc.SourceState) -> None:
        last = self._last[source]
        if state.state == "down" or (last.may_have_moved and last.source.privacy):
            last.latest = None  # An old picture must not pass for the present.
        last.may_have_moved = state.may_have_moved
        self._flush(last)
        self._send(ipc.SourceChanged(source, state))

    def detections_stopped(self, source: str, events: Sequence[Event]) -> None:
        last = self._last[source]
        last.present, last.zones = None, {}
        self._send(ipc.Observed(source, time.time(), events, {}, {}))

    def failure(self, error: Exception, model: Model | None = None) -> None:
        if not isinstance(error, BackendError):
            log.error("the pipeline failed", exc_info=error)
        reason, load = f"inference failed: {error}", model.request if model else None
        self._send(
            ipc.Failed(reason, load.id, frozenset([load.name])) if load else ipc.Failed(reason)
        )

    def _flush(self, last: _LastReport) -> None:
        if last.unsent:
            self._send(last.unsent)
            last.unsent, last.sent_at = None, time.monotonic()

    def _observe(self, last: _LastReport, outcome: Outcome, result: Result) -> ipc.Observed | None:
        if now := outcome.observation:
            events, present, zones, alerts = now.events, now.present, now.zones, now.alerts
        else:
            events, present, zones, alerts = [], count_labels(result, outcome.model.labels), {}, {}
        if not events and (present, zones) == (last.present, last.zones):
            return None
        last.present, last.zones = present, zones
        source, at = outcome.frame.source, outcome.frame.captured
        pictured = events and last.source.snapshots == "events"
        jpeg = self.snapshot(source, annotated=True) if pictured else None
        return ipc.Observed(source, at, events, present, zones, jpeg, alerts)

    @staticmethod
    def _is_published(last: _LastReport, result: Result, changed: bool) -> bool:
        held_before = last.held_something
        last.held_something = not isinstance(result, Detections) or len(result) > 0
        by_mode = {
            "always": True,
            "detections": last.held_something or held_before,
            "changes": changed,
            "never": False,
        }
        return by_mode[last.source.publish] or time.monotonic() < last.watched_until
