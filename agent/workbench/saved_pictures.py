"""Saving drawn results: a picture for a picture, and a video for the rest."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from agent.config.sources import Source
from agent.errors import AgentError, SourceError
from agent.vision.drawing.snapshots import annotate
from agent.vision.pipeline.outcome import Outcome
from agent.vision.sources.inputs.images import list_pictures
from agent.vision.sources.open import frame_rate

CAMERA_RATE = 15  # for a source that does not say


class ResultSaver:
    """No file is written twice, and no input is written over."""

    def __init__(self, folder: Path, sources: Iterable[Source]) -> None:
        self._folder = folder
        self._taken: set[str] = set()
        for source in sources:
            with contextlib.suppress(SourceError):
                self._taken.update(map(os.path.realpath, list_pictures(Path(source.url))))
        self._video: Any = None

    def add(self, outcome: Outcome, source: Source) -> None:
        canvas, frame = annotate(outcome, source), outcome.frame
        with self._writing():
            if frame.file:
                cv2.imencode(".jpg", canvas)[1].tofile(self._name(Path(frame.file), ".jpg"))
                return
            import av

            if self._video is None:
                origin = Path(source.url if Path(source.url).is_file() else frame.source)
                self._video = av.open(str(self._name(origin, ".mp4")), "w")
                codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
                rate = Fraction(frame_rate(source) or CAMERA_RATE).limit_denominator(1001)
                stream = self._video.add_stream(codec, rate=rate, options={"preset": "veryfast"})
                encoder = stream.codec_context
                encoder.height, encoder.width = (side + side % 2 for side in canvas.shape[:2])
            picture = av.VideoFrame.from_ndarray(canvas, format="bgr24")
            self._video.mux(self._video.streams[0].encode(picture))

    def end_source(self) -> None:
        video, self._video = self._video, None
        if video:
            with self._writing(), video:
                video.mux(video.streams[0].encode())

    def _name(self, origin: Path, suffix: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        stems = itertools.chain([origin.stem], (f"{origin.stem}-{n}" for n in itertools.count(2)))
        files = (self._folder / f"{stem}{suffix}" for stem in stems)
        file = next(f for f in files if os.path.realpath(f) not in self._taken)
        self._taken.add(os.path.realpath(file))
        return file

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AgentError(f"cannot write to {self._folder}: {error.strerror}") from error
