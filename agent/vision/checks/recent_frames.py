"""A few frames on which the serving model was sure, kept in memory to try a new model on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from agent.config.sources import Source
from agent.errors import BlindModelError
from agent.protocol.ipc import Candidate
from agent.vision.checks.answers import Answer, as_answer, ask
from agent.vision.checks.comparison import CLEAR, counterpart, describe_miss
from agent.vision.inference.model import Guard, Model
from agent.vision.inference.requirements import conf_in_force, labels_of_use
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.outcome import Outcome
from agent.vision.sources.frames import BgrPicture, Picture
from backends.contract import Array
from decoders.objects import TASKS
from decoders.results import Classes, Detections, Result

MAX_FRAMES = 6  # for each source
MAX_OBJECTS = 3  # from each frame, so that a crowd of small ones does not outvote the clear ones
MAX_EXAMINED = 20  # of a frame's best results
LEAST_SIDE, MAX_SIDE = 640, 1280  # between these, frames are kept at the model's input size
JPEG_QUALITY = 90
CHECK_EVERY = 0.5  # seconds
KEEP_EVERY, REPLACE_EVERY = 2.0, 30.0  # seconds: while there is room, and once there is none
LEAST_FOUND = 1 / 3
FEW, CERTAIN = 4, 0.85  # so few things, none with this score, may all be false positives
MAX_SHOWN = 3


@dataclass(frozen=True)
class KeptFrame:
    jpeg: Array
    sure: Answer
    others: Answer  # the rest of what was reported: fainter, or with labels of no use
    model: Candidate  # the one that vouches for it


class _Check(NamedTuple):
    score: float  # the serving model's
    miss: str | None


class RecentFrames:
    """`add` is called for one source at a time, and `switch` while no model serves."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._samplers = {name: _Sampler(source) for name, source in sources.items()}
        self._nonsense = False

    def use(self, sources: Mapping[str, Source]) -> None:
        """Frames that were chosen under other settings are dropped."""
        kept = {
            name: each for name, each in self._samplers.items() if each.source == sources.get(name)
        }
        self._samplers = {name: kept.get(name) or _Sampler(sources[name]) for name in sources}

    def add(self, outcome: Outcome) -> None:
        self._samplers[outcome.frame.source].add(outcome)

    def switch(self, model: Candidate, passed: bool) -> None:
        """A model that passed the comparison inherits the frames. Any other has only its own."""
        self._nonsense = False
        for sampler in self._samplers.values():
            sampler.restart(
                [replace(f, model=model) for f in sampler.frames if passed or f.model == model]
            )

    def check_serving(self, blank: Result | None) -> None:
        """`blank` is the serving model's result for a picture that holds nothing."""
        if isinstance(blank, Detections) and (blank.scores >= CLEAR).any():
            self._nonsense = True

    def compare(self, model: Model, guard: Guard) -> str | None:
        """Raises BlindModelError if it misses too much. Returns a note if it was not compared."""
        kept = [(name, f) for name, sampler in self._samplers.items() for f in sampler.frames]
        if self._nonsense:
            return "not compared: the serving model finds objects even in an empty picture"
        if not kept:
            return "not compared: there is no recent frame on which the serving model was sure"
        sure: list[_Check] = []
        others: list[_Check] = []
        for name, frame in kept:
            pixels = np.asarray(cv2.imdecode(frame.jpeg, cv2.IMREAD_COLOR))
            with guard():
                answer = ask(model, BgrPicture(pixels))
            sure += self._look_for(frame.sure, name, model, answer)
            others += self._look_for(frame.others, name, model, answer)
        if not sure:
            return "not compared: it does not look for what the serving model was sure of"
        if _enough_found(sure):
            return None
        if (
            len(sure) <= FEW
            and max(check.score for check in sure) < CERTAIN
            and _enough_found(others)
        ):
            return "not compared: the little that it missed may be the serving model's mistake"
        misses = [check.miss for check in sure if check.miss]
        raise BlindModelError(
            f"{model.file} misses {len(misses)} of {len(sure)} things that the serving model was "
            f"sure of in recent frames: {'; '.join(misses[:MAX_SHOWN])}; check its metadata, "
            "such as `pixel_max` and the labels, or deploy with --no-compare if it is right"
        )

    def _look_for(self, known: Answer, name: str, model: Model, answer: Answer) -> Iterator[_Check]:
        """Found means that the source would report it. What the model cannot know is left out."""
        for thing in known.predictions:
            tasks = TASKS if thing.box else ("classify",)
            if model.info.task in tasks and thing.label in model.labels:
                found = counterpart(thing, answer)
                least = conf_in_force(self._samplers[name].source, model, str(thing.label))
                missed = found is None or (found.score or 0) < least
                miss = f"on {name}, {describe_miss(thing, answer)}" if missed else None
                yield _Check(thing.score or 0, miss)


def _enough_found(checks: Sequence[_Check]) -> bool:
    return bool(checks) and fmean(check.miss is None for check in checks) >= LEAST_FOUND


class _Sampler:
    """Chooses the frames of one source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._wanted = labels_of_use(source)
        self.restart([])

    def restart(self, frames: list[KeptFrame]) -> None:
        self.frames = frames  # replaced and never changed, since another thread reads it
        self._next_check = self._next_keep = -math.inf
        self._was_sure = False

    def add(self, outcome: Outcome) -> None:
        now, result, model = outcome.frame.time, outcome.result, outcome.model
        if now < self._next_check or not isinstance(result, Detections | Classes):
            return
        self._next_check = now + CHECK_EVERY
        rows = self._sure_rows(result, model)
        was_sure, self._was_sure = self._was_sure, bool(rows)
        # Twice in a row, so that a false positive on one frame is never kept.
        if not (rows and was_sure) or now < self._next_keep:
            return
        if isinstance(result, Detections):
            result = replace(result, masks=None, keypoints=None).select(slice(MAX_EXAMINED))
        picture = outcome.frame.picture
        if self.source.crop or self.source.tiles:
            picture, result = _as_shown(picture, outcome.windows, result, rows[0])
            rows = self._sure_rows(result, model)
        reported = as_answer(result, model.labels, picture).predictions
        sure = [reported[row] for row in rows]
        # What stands still counts once, and so cannot push out the rest.
        if new := [p for p in sure if not any(counterpart(p, f.sure) for f in self.frames)]:
            jpeg = _small_jpeg(picture, model)
            others = [p for p in reported if p.box and p not in sure]
            frame = KeptFrame(
                jpeg,
                Answer(predictions=new[:MAX_OBJECTS]),
                Answer(predictions=others[:MAX_OBJECTS]),
                model.candidate,
            )
            self.frames = [*self.frames, frame][-MAX_FRAMES:]
        self._next_keep = now + (KEEP_EVERY if len(self.frames) < MAX_FRAMES else REPLACE_EVERY)

    def _sure_rows(self, result: Detections | Classes, model: Model) -> list[int]:
        """Sure is at least halfway from the threshold to 1."""
        count = MAX_EXAMINED if isinstance(result, Detections) else 1
        labels = [model.labels[class_id] for class_id in result.class_ids[:count].tolist()]
        return [
            row
            for row, label in enumerate(labels)
            if (self._wanted is None or label in self._wanted)
            and result.scores[row] >= (1 + conf_in_force(self.source, model, label)) / 2
        ]


def _as_shown(
    picture: Picture, windows: Sequence[Window], result: Detections | Classes, row: int
) -> tuple[Picture, Detections | Classes]:
    """A window that shows all of that object. In the whole frame, it may be too small to find."""
    window = windows[0]
    if isinstance(result, Detections):
        window = next((w for w in reversed(windows) if w.holds(result.boxes[row])), window)
        result = result.select(window.holds(result.boxes))
        result = replace(result, boxes=result.boxes - window[:2] * 2)
    return window.cut(picture.bgr()), result


def _small_jpeg(picture: Picture, model: Model) -> Array:
    side = min(max(LEAST_SIDE, *model.lanes[0].input_spec.picture_size), MAX_SIDE)
    shown = picture.height, picture.width * picture.pixel_aspect
    scale = min(1, side / max(shown))
    height, width = (max(1, round(length * scale)) for length in shown)
    pixels = np.empty((height, width, 3), np.uint8)
    picture.scale_into(pixels)
    return np.asarray(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1])
