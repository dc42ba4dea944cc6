"""Counting an audit's clips with no device: cutting them from a video, or replaying them."""

import contextlib
import dataclasses
import math
import random
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.config.sources import Source
from agent.errors import SettingsError
from agent.protocol import clips
from agent.protocol.clips import MARGIN, Tally
from agent.protocol.messages import Crossings, Event
from agent.system.logs import log
from agent.vision.drawing.clips import MAX_FPS, ClipWriter, shrink
from agent.vision.inference.model import Model
from agent.vision.sources.frames import Frame
from agent.vision.sources.inputs.video_file import measure_length
from agent.vision.sources.reader import RateLimit
from agent.workbench.offline import as_a_recording, outcomes

WARM_UP = 30  # seconds before a clip, after which the tracker knows what a device would


@dataclass
class _Cut:
    writer: ClipWriter
    limit: RateLimit = field(default_factory=lambda: RateLimit(MAX_FPS, None))


def choose_starts(source: Source, count: int, length: float) -> list[float]:
    if source.scheme or not Path(source.url).is_file():
        raise SettingsError("--video must name a video file")
    over = measure_length(source) + 1e-6
    try:
        clips.check_size(count, length, over)
        return clips.choose_starts(count, length, over, random.SystemRandom())
    except ValueError as error:
        raise SettingsError(str(error)) from None


def cut(
    models: Mapping[str, Model], source: Source, starts: Sequence[float], length: float
) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield each clip's notes and recording. The model sees only the clips and their warm-up."""
    model, ahead = dataclasses.asdict(models[source.model].info), list(starts)

    def finish(writer: ClipWriter, tally: Tally) -> tuple[dict[str, Any], bytes]:
        notes = {
            "start": round(writer.start, 3),
            "seconds": length,
            "counts": tally.counts(source.lines, writer.start, length),
            "lead": writer.lead or 0,
            "model": model,
            "settings": clips.counting_settings(source),
        }
        return notes, writer.finish()

    while ahead:
        tally, begun, left = Tally(), list[_Cut](), len(ahead)
        after = ahead[0] - WARM_UP if ahead[0] > WARM_UP else None
        with contextlib.closing(_counted_frames(models, source, tally, after)) as frames:
            for frame in frames:
                while ahead and frame.time >= ahead[0] - MARGIN:
                    begun.append(_Cut(ClipWriter(ahead.pop(0))))
                for each in begun:
                    if each.limit.admits(frame.time, jitter=0.25):
                        each.writer.add(shrink(frame.picture), frame.time)
                while begun and frame.time >= begun[0].writer.start + length + MARGIN:
                    yield finish(begun.pop(0).writer, tally)
                if not begun and len(ahead) < left and frame.time < _first(ahead) - 2 * WARM_UP:
                    break
            else:
                ahead.clear()
        yield from (finish(each.writer, tally) for each in begun if each.writer.lead is not None)


def replay(
    models: Mapping[str, Model], source: Source, recording: Path, lead: float, seconds: float
) -> Crossings:
    """Count a clip again. Its recording is upright already, and has been decoded once."""
    analysis = {key: getattr(source, key) for key in {*clips.COUNTING_KEYS, "model", "privacy"}}
    again = Source(url=str(recording.absolute())).model_copy(update=analysis)
    for _ in _counted_frames(models, as_a_recording(again), tally := Tally()):
        pass
    return tally.counts(source.lines, lead, seconds)


def _first(starts: Sequence[float]) -> float:
    return starts[0] if starts else math.inf


def _counted_frames(
    models: Mapping[str, Model], source: Source, tally: Tally, after: float | None = None
) -> Generator[Frame, None, None]:
    now = 0.0

    def add(events: Sequence[Event]) -> None:
        tally.add(events, now)

    results = outcomes(models[source.model], "audit", source, log.warning, None, add, models, after)
    with contextlib.closing(results):
        for outcome in results:
            now = outcome.frame.time
            add(outcome.observation.events if outcome.observation else ())
            yield outcome.frame
