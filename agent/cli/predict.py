"""`edge-agent predict`"""

import contextlib
import dataclasses
import os
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from agent import messages
from agent.cli import options
from agent.cli.progress import progress_bar
from agent.errors import SourceError
from backends.library import chatter_to_stderr

if TYPE_CHECKING:
    from agent.config.sources import Source
    from agent.vision.drawing.save import ResultSaver
    from agent.vision.inference.model import Lane, Model
    from agent.vision.pipeline.runner import Outcome
    from agent.vision.sources.frames import Frame


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model directory or file.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE...", help="Pictures, folders, videos, cameras or URLs."),
    ] = None,
    conf: Annotated[float | None, typer.Option(help="The lowest score. Default: 0.25.")] = None,
    iou: Annotated[float | None, typer.Option(help="The overlap for NMS. Default: 0.7.")] = None,
    backend: options.Backend = None,
    config: options.Config = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the results into here.")
    ] = None,
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each input and raw output here.")
    ] = None,
) -> None:
    """Run a model with no broker, and print one result for each frame as JSON Lines."""
    from agent.config.load import load_settings
    from agent.vision.drawing.save import ResultSaver
    from agent.vision.pipeline.offline import choose_sources, load_for

    flags = {"model": model, "backend": backend, "detect.conf": conf, "detect.iou": iou}
    settings = load_settings(config, flags)
    chosen = choose_sources(settings, sources or [])
    with os.fdopen(os.dup(1), "wb") as results, chatter_to_stderr():
        loaded = load_for(settings, (source for _, source in chosen))
        with contextlib.closing(loaded):
            saver = ResultSaver(save, (source for _, source in chosen)) if save else None
            run = _Run(loaded, settings.device_id, results, saver, dump)
            run.work_through(chosen)
    if run.failed:
        raise typer.Exit(1)


class _Run:
    def __init__(
        self,
        model: "Model",
        device: str,
        out: BinaryIO,
        saver: "ResultSaver | None",
        dump: Path | None,
    ) -> None:
        self.failed = False
        self._model, self._out, self._dump = model, out, dump
        self._saver = saver
        self._identity = {"schema": messages.SCHEMA, "device": device, "boot": secrets.token_hex(6)}
        self._count = 0

    def work_through(self, sources: Sequence[tuple[str, "Source"]]) -> None:
        """A source that fails does not stop the others."""
        from agent.vision.pipeline.offline import outcomes
        from agent.vision.sources.open import count_frames

        # Results that scroll past on the terminal are progress enough.
        counts = [count_frames(s) for _, s in sources if sys.stderr.isatty()]
        total = None if None in counts else sum(filter(None, counts))
        quiet = self._out.isatty() or total == 1
        with contextlib.nullcontext(id) if quiet else progress_bar("frames", total) as show:
            for name, source in sources:
                saving = self._save_tensors if self._dump else None
                frames = outcomes(self._model, name, source, self._complain, saving)
                try:
                    with contextlib.closing(frames):
                        for outcome in frames:
                            self._print(outcome)
                            if self._saver:
                                self._saver.add(outcome, source)
                            show(self._count)
                except SourceError as error:
                    self._complain(str(error))
                finally:
                    if self._saver:
                        self._saver.end_source()

    def _print(self, outcome: "Outcome") -> None:
        from agent.vision.pipeline.result_json import render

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

    def _save_tensors(self, frame: "Frame", lane: "Lane", outputs: Sequence[Any]) -> None:
        from agent.vision.evaluation.tensor_dump import dump

        assert self._dump
        origin = f"-{Path(frame.file).stem}" if frame.file else ""
        dump(self._dump, f"{frame.source}-{frame.index:06}{origin}", lane, outputs)

    def _complain(self, message: str) -> None:
        self.failed = True
        print(f"edge-agent: {message}", file=sys.stderr)
