"""Writing a model's results for some sources as JSON Lines, in the form that a device publishes."""

import contextlib
import dataclasses
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from agent.config.sources import Source
from agent.errors import SourceError
from agent.protocol import messages
from agent.protocol.routes import as_figures, route_counts
from agent.system.logs import log
from agent.vision.inference.model import Lane, Model
from agent.vision.pipeline.outcome import Outcome
from agent.vision.pipeline.result_json import render
from agent.vision.sources.frames import Frame
from agent.workbench.offline import outcomes
from agent.workbench.saved_pictures import ResultSaver
from agent.workbench.tensor_dump import dump


class Prediction:
    def __init__(
        self,
        models: Mapping[str, Model],
        device: str,
        out: BinaryIO,
        saver: ResultSaver | None,
        dump: Path | None,
        on_problem: Callable[[str], None],
    ) -> None:
        self.failed = False
        self._models, self._out, self._dump = models, out, dump
        self._saver, self._on_problem = saver, on_problem
        self._identity = {"schema": messages.SCHEMA, "device": device, "boot": secrets.token_hex(6)}
        self._count = self._frames = 0
        self._dumped = Counter[str]()

    def run(
        self, sources: Sequence[tuple[str, Source]], on_progress: Callable[[int], object]
    ) -> None:
        """Print the results of each source in turn. One that fails does not stop the others."""
        for name, source in sources:
            saving = self._save_tensors if self._dump else None
            self._model, skipped = self._models[source.model], 0
            hooks = self._fail, saving, self._write_events
            frames = outcomes(self._model, name, source, *hooks, classifiers=self._models)
            try:
                with contextlib.closing(frames):
                    for outcome in frames:
                        self._write(outcome)
                        if self._saver:
                            self._saver.add(outcome, source)
                        self._frames += 1
                        skipped += outcome.work["crops_skipped"]
                        on_progress(self._frames)
            except SourceError as error:
                self._fail(str(error))
            finally:
                if self._saver:
                    self._saver.end_source()
            if skipped:
                log.warning(f"`max_per_frame` left {skipped} crops without a look", source=name)

    def _write(self, outcome: Outcome) -> None:
        assert outcome.result is not None  # the motion gate is off
        frame, model = outcome.frame, dataclasses.asdict(self._model.info)
        size = frame.picture.width, frame.picture.height
        heading = messages.heading(frame.source, frame.index, *size, model)
        if frame.file:
            heading["frame"]["file"] = frame.file
        body = render(outcome.result, self._model.labels, messages.MAX_BODY_BYTES)
        self._print(frame.captured, heading, body)

    def _write_events(self, events: Sequence[messages.Event]) -> None:
        """Do nothing, as only `EventPrediction` prints events."""

    def _print(self, at: float, *parts: Any) -> None:
        self._count += 1
        stamp = {"seq": self._count, "ts": messages.timestamp(at)}
        self._out.write(messages.encode(self._identity, stamp, *parts) + b"\n")
        self._out.flush()

    def _save_tensors(self, frame: Frame, lane: Lane, outputs: Sequence[Any]) -> None:
        assert self._dump
        origin = f"-{Path(frame.file).stem}" if frame.file else ""
        stem = f"{frame.source}-{frame.index:06}{origin}"
        tile = self._dumped[stem]
        self._dumped[stem] += 1
        dump(self._dump, f"{stem}-tile{tile}" if tile else stem, lane, outputs)

    def _fail(self, message: str) -> None:
        self.failed = True
        self._on_problem(message)


class EventPrediction(Prediction):
    """Prints each source's events in place of its results, and then their totals."""

    def run(
        self, sources: Sequence[tuple[str, Source]], on_progress: Callable[[int], object]
    ) -> None:
        for self._source, source in sources:
            self._time = self._captured = 0.0
            self._crossings = {n: {"in": Counter[str](), "out": Counter()} for n in source.lines}
            self._visits = {name: Counter[str]() for name in source.zones}
            self._routes = {name: Counter[str]() for name in source.routes}
            self._unpaired = Counter[str]()
            self._began: float | None = None
            try:
                super().run([(self._source, source)], on_progress)
            finally:  # a camera ends only with Ctrl-C
                if self._began is not None:
                    totals = {"lines": self._crossings, "visits": self._visits}
                    finished = as_figures(self._routes)
                    routes = route_counts(source.routes_from(), finished, self._unpaired)
                    self._print(self._captured, self._heading(), {"type": "totals"}, totals, routes)

    def _write(self, outcome: Outcome) -> None:
        frame = outcome.frame
        self._began = frame.time if self._began is None else self._began
        self._time, self._captured = frame.time - self._began, frame.captured
        self._write_events(outcome.observation.events if outcome.observation else [])

    def _write_events(self, events: Sequence[messages.Event]) -> None:
        for event in events:
            if event["type"] == "line_cross":
                self._crossings[event["name"]][event["direction"]][event["label"]] += 1
            elif event["type"] == "zone_enter":
                self._visits[event["name"]][event["label"]] += 1
            elif event["type"] == "route":
                self._routes[event["name"]][event["label"]] += 1
            elif event["type"] == "route_unpaired":
                self._unpaired[event["name"]] += 1
            identity = {"id": f"{self._identity['boot']}-{self._count + 1}"}
            self._print(self._captured, identity, self._heading(), messages.as_published(event))

    def _heading(self) -> dict[str, Any]:
        model = dataclasses.asdict(self._model.info)
        return {"source": self._source, "time": round(self._time, 3), "model": model}
