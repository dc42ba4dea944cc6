"""Turning the pipeline's work into reports for the supervisor, as each source's settings ask."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from agent import ipc
from agent.config.sources import Source
from agent.logs import log
from agent.messages import MAX_BODY_BYTES
from agent.vision.drawing import snapshots
from agent.vision.inference.model import Model
from agent.vision.pipeline.per_source import TrackIds
from agent.vision.pipeline.result_json import count_labels, render
from agent.vision.pipeline.runner import Outcome
from backends.contract import BackendError
from decoders.results import Detections, Result


@dataclass
class _Seen:
    source: Source
    present: Mapping[str, int] | None = None
    zones: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    held_something: bool = False
    watched_until: float = 0
    latest: Outcome | None = None  # kept only where snapshots are allowed


class Reporter:
    def __init__(
        self, sources: Mapping[str, Source], track_ids: TrackIds, send: Callable[[ipc.Report], None]
    ) -> None:
        self._seen = {name: _Seen(source) for name, source in sources.items()}
        self._track_ids = track_ids
        self._send = send

    def watch(self, sources: Sequence[str], seconds: float) -> None:
        for seen in map(self._seen.__getitem__, sources):
            seen.watched_until = max(seen.watched_until, time.monotonic() + seconds)

    def snapshot(self, source: str, annotated: bool) -> bytes | None:
        seen = self._seen[source]
        if (latest := seen.latest) is None:
            return None
        if annotated:
            return snapshots.small_jpeg(snapshots.annotate(latest, seen.source))
        return snapshots.small_jpeg(latest.frame.picture.bgr())

    def frame(self, outcome: Outcome) -> None:
        frame, result, started = outcome.frame, outcome.result, time.monotonic()
        seen, body, observed = self._seen[frame.source], None, None
        if result is not None:
            if seen.source.snapshots != "never":
                seen.latest = outcome
            present_before = seen.present
            observed = self._observe(seen, outcome, result)
            if self._is_published(seen, result, changed=seen.present != present_before):
                body = render(result, outcome.model.labels, MAX_BODY_BYTES)
                outcome.stages["render"] = time.monotonic() - started
        self._send(
            ipc.Processed(
                frame.source,
                frame.index,
                frame.time,
                frame.captured,
                (frame.picture.width, frame.picture.height),
                frame.dropped,
                outcome.started,
                outcome.stages,
                self._track_ids.upcoming,
                body,
                observed,
                outcome.model.number,
            )
        )

    def state(self, source: str, state: ipc.SourceState) -> None:
        if state.state == "down":
            self._seen[source].latest = None  # an old picture must not pass for the present
        self._send(ipc.SourceChanged(source, state))

    def lost_sight(self, source: str, events: Sequence[ipc.Event]) -> None:
        seen = self._seen[source]
        seen.present, seen.zones = None, {}
        self._send(ipc.Observed(source, time.time(), events, {}, {}))

    def failure(self, error: Exception, model: Model | None = None) -> None:
        if not isinstance(error, BackendError):
            log.error("the pipeline failed", exc_info=error)
        self._send(ipc.Failed(f"inference failed: {error}", model.number if model else None))

    def _observe(self, seen: _Seen, outcome: Outcome, result: Result) -> ipc.Observed | None:
        if now := outcome.observation:
            events, present, zones = now.events, now.present, now.zones
        else:
            events, present, zones = [], count_labels(result, outcome.model.labels), {}
        if not events and (present, zones) == (seen.present, seen.zones):
            return None
        seen.present, seen.zones = present, zones
        source, at = outcome.frame.source, outcome.frame.captured
        pictured = events and seen.source.snapshots == "events"
        jpeg = self.snapshot(source, annotated=True) if pictured else None
        return ipc.Observed(source, at, events, present, zones, jpeg)

    @staticmethod
    def _is_published(seen: _Seen, result: Result, changed: bool) -> bool:
        held_before = seen.held_something
        seen.held_something = not isinstance(result, Detections) or len(result) > 0
        by_mode = {
            "always": True,
            "detections": seen.held_something or held_before,
            "changes": changed,
            "never": False,
        }
        return by_mode[seen.source.publish] or time.monotonic() < seen.watched_until
