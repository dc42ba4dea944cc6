"""Writing a model's results for some sources as JSON Lines, in the form that a device publishes."""

import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from agent import messages
from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.drawing.save import ResultSaver
from agent.vision.evaluation.tensor_dump import dump
from agent.vision.inference.model import Lane, Model
from agent.vision.pipeline.offline import outcomes
from agent.vision.pipeline.result_json import render
from agent.vision.pipeline.runner import Outcome
from agent.vision.sources.frames import Frame


class Prediction:
    def __init__(
        self,
        model: Model,
        device: str,
        out: BinaryIO,
        saver: ResultSaver | None,
        dump: Path | None,
        on_problem: Callable[[str], None],
    ) -> None:
        self.failed = False
        self._model, self._out, self._dump = model, out, dump
        self._saver, self._on_problem = saver, on_problem
        self._identity = {"schema": messages.SCHEMA, "device": device, "boot": secrets.token_hex(6)}
        self._count = 0

    def run(
        self, sources: Sequence[tuple[str, Source]], on_progress: Callable[[int], object]
    ) -> None:
        """A source that fails does not stop the others."""
        for name, source in sources:
            saving = self._save_tensors if self._dump else None
            frames = outcomes(self._model, name, source, self._fail, saving)
            try:
                with contextlib.closing(frames):
                    for outcome in frames:
                        self._write(outcome)
                        if self._saver:
                            self._saver.add(outcome, source)
                        on_progress(self._count)
            except SourceError as error:
                self._fail(str(error))
            finally:
                if self._saver:
                    self._saver.end_source()

    def _write(self, outcome: Outcome) -> None:
        assert outcome.result is not None  # the motion gate is off
        frame, model = outcome.frame, dataclasses.asdict(self._model.info)
        self._count += 1
        stamp = {"seq": self._count, "ts": messages.timestamp(frame.captured)}
        size = frame.picture.width, frame.picture.height
        heading = messages.heading(frame.source, frame.index, *size, model)
        if frame.file:
            heading["frame"]["file"] = frame.file
        body = render(outcome.result, self._model.labels, messages.MAX_BODY_BYTES)
        self._out.write(messages.encode(self._identity, stamp, heading, body) + b"\n")
        self._out.flush()

    def _save_tensors(self, frame: Frame, lane: Lane, outputs: Sequence[Any]) -> None:
        assert self._dump
        origin = f"-{Path(frame.file).stem}" if frame.file else ""
        dump(self._dump, f"{frame.source}-{frame.index:06}{origin}", lane, outputs)

    def _fail(self, message: str) -> None:
        self.failed = True
        self._on_problem(message)
