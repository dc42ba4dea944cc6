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
from agent.vision.checks.answers import Answer, Prediction, as_answer, ask
from agent.vision.checks.comparison import CLEAR, counterpart, describe_miss
from agent.vision.inference.model import Guard, Model
from agent.vision.inference.requirements import conf_in_force, labels_of_use
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.outcome import Outcome
from agent.vision.sources.frames import BgrPicture, Frame, Picture
from agent.vision.tracking.zones import Region
from backends.contract import Array
from decoders import BOX_TASKS
from decoders.results import Classes, Detections, Result

MAX_FRAMES = 6  # for each source
MAX_OBJECTS = 3  # from each frame, so that a crowd of small ones does not outvote the clear ones
MAX_EXAMINED = 20  # of a frame's best results
LEAST_SIDE, MAX_SIDE = 640, 1280  # between these, frames are kept at the model's input size
JPEG_QUALITY = 90
CHECK_EVERY = 0.5  # seconds
KEEP_EVERY, REPLACE_EVERY = 2.0, 30.0  # seconds: while there is room, and once there is none
LEAST_FOUND = 1 / 3
# This few objects, none of them with this score, may all be false positives.
FEW, CERTAIN = 4, 0.85
MAX_SHOWN = 3
NO_FRAMES = "not compared: there is no recent frame on which the serving model was sure"
OTHER_LABELS = "not compared: it does not look for what the serving model was sure of"


@dataclass(frozen=True, eq=False)
class KeptFrame:
    jpeg: Array
    sure: Answer
    others: Answer  # the rest of what was reported: fainter, or with labels of no use
    model: Model  # This model found the objects. It may be closed by now.
    window: Sequence[float]  # the part of the source's frame that it shows, in fractions


class _Check(NamedTuple):
    score: float  # the serving model's
    miss: str | None


class RecentFrames:
    """`add` is called for one source at a time, and `switch` while nothing adds."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._samplers = {name: _Sampler(source) for name, source in sources.items()}
        self._serving_finds_in_blank = False

    def use(self, sources: Mapping[str, Source]) -> None:
        """A source keeps its frames under new settings, unless those turn its picture."""
        before, self._samplers = self._samplers, {n: _Sampler(s) for n, s in sources.items()}
        for name in before.keys() & sources.keys():
            old, new = before[name].source, sources[name]
            if (old.rotate, old.flip) == (new.rotate, new.flip):
                self._samplers[name].restart(before[name].frames)

    def sources(self) -> dict[str, Source]:
        return {name: sampler.source for name, sampler in self._samplers.items()}

    def kept(self) -> list[tuple[str, KeptFrame]]:
        """Return each frame that still shows something that counts, with its source's name."""
        return [(n, f) for n, each in self._samplers.items() for f in each.frames if each.sure(f)]

    def is_due(self, frame: Frame) -> bool:
        return frame.time >= self._samplers[frame.source].next_check

    def add(self, outcome: Outcome) -> bool:
        """Consider keeping a frame. Return whether the next one has to confirm what it shows."""
        return self._samplers[outcome.frame.source].add(outcome)

    def switch(self, model: Model, passed: bool) -> None:
        """A model that passed the comparison inherits the frames. Any other has only its own."""
        self._serving_finds_in_blank = False
        for sampler in self._samplers.values():
            frames = [f for f in sampler.frames if passed or f.model.candidate == model.candidate]
            sampler.restart([replace(frame, model=model) for frame in frames])

    def shared_labels(self, model: Model, earlier: Model) -> set[str]:
        """Return the labels of use on which the two models can be compared."""
        tasks = {model.info.task, earlier.info.task}
        if not (tasks <= set(BOX_TASKS) or tasks == {"classify"}):
            return set()
        labels = set(model.labels) & set(earlier.labels)
        return {label for label in labels if any(s.wants(label) for s in self._samplers.values())}

    def may_compare_later(self, note: str | None, model: Model, earlier: Model | None) -> bool:
        """Tell whether the note from `compare` means only that suitable frames have yet to come."""
        return note in (NO_FRAMES, OTHER_LABELS) and bool(
            self.shared_labels(model, earlier or model)
        )

    def check_serving(self, blank: Result | None) -> None:
        """Note whether the serving model found objects in the empty picture that gave `blank`."""
        self._serving_finds_in_blank |= finds_objects(blank)

    def compare(self, model: Model, guard: Guard) -> str | None:
        """Raise BlindModelError if it misses too much. Returns a note if it was not compared."""
        if self._serving_finds_in_blank:
            return "not compared: the serving model finds objects even in an empty picture"
        if not (kept := self.kept()):
            return NO_FRAMES
        sure: list[_Check] = []
        others: list[_Check] = []
        for name, frame in kept:
            pixels = np.asarray(cv2.imdecode(frame.jpeg, cv2.IMREAD_COLOR))
            with guard():
                answer = ask(model, BgrPicture(pixels))
            sure += self._look_for(self._samplers[name].sure(frame), name, model, answer)
            others += self._look_for(frame.others.predictions, name, model, answer)
        if not sure:
            return OTHER_LABELS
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

    def _look_for(
        self, known: Sequence[Prediction], name: str, model: Model, answer: Answer
    ) -> Iterator[_Check]:
        """Check that the source would report each known object, if the model has its label."""
        for thing in known:
            tasks = BOX_TASKS if thing.box else ("classify",)
            if model.info.task in tasks and thing.label in model.labels:
                found = counterpart(thing, answer)
                least = conf_in_force(self._samplers[name].source, model, str(thing.label))
                missed = found is None or (found.score or 0) < least
                miss = f"on {name}, {describe_miss(thing, answer)}" if missed else None
                yield _Check(thing.score or 0, miss)


def finds_objects(blank: Result | None) -> bool:
    return isinstance(blank, Detections) and bool((blank.scores >= CLEAR).any())


def _enough_found(checks: Sequence[_Check]) -> bool:
    return bool(checks) and fmean(check.miss is None for check in checks) >= LEAST_FOUND


class _Sampler:
    """Chooses the frames of one source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._wanted = labels_of_use(source)
        self._ignored = [Region(area) for area in source.ignore.values() if not area.active]
        self.restart([])

    def restart(self, frames: list[KeptFrame]) -> None:
        self.frames = frames  # replaced and never changed, since another thread reads it
        self.next_check = self._next_keep = -math.inf
        self._was_sure = False

    def wants(self, label: str) -> bool:
        return self._wanted is None or label in self._wanted

    def sure(self, frame: KeptFrame) -> list[Prediction]:
        """Return the frame's sure objects that still count under the present settings."""
        return [
            thing
            for thing in frame.sure.predictions
            if self._is_sure(str(thing.label), thing.score or 0, frame.model)
            and not self._is_ignored(thing, frame.window)
        ]

    def add(self, outcome: Outcome) -> bool:
        now, result = outcome.frame.time, outcome.result
        if now < self.next_check or not isinstance(result, Detections | Classes):
            return False
        self.next_check = now + CHECK_EVERY
        rows = self._sure_rows(result, outcome.model)
        was_sure, self._was_sure = self._was_sure, bool(rows)
        # It must be sure twice in a row, so that a false positive on one frame is never kept.
        if rows and was_sure and now >= self._next_keep:
            self._keep(outcome, result, rows)
        return bool(rows) and not was_sure

    def _keep(self, outcome: Outcome, result: Detections | Classes, rows: list[int]) -> None:
        now, picture, model = outcome.frame.time, outcome.frame.picture, outcome.model
        if isinstance(result, Detections):
            result = replace(result, masks=None, keypoints=None).select(slice(MAX_EXAMINED))
        size = picture.width, picture.height
        window = Window(0, 0, *size)
        if self.source.crop or self.source.tiles:
            window, result = _as_shown(outcome.windows, result, rows[0])
            picture = window.cut(picture.bgr())
            rows = self._sure_rows(result, model)
        reported = as_answer(result, model.labels, picture).predictions
        sure = [reported[row] for row in rows]
        # What stands still counts once, and so cannot push out the rest.
        known = Answer(predictions=[thing for frame in self.frames for thing in self.sure(frame)])
        if new := [p for p in sure if not counterpart(p, known)]:
            jpeg = _small_jpeg(picture, model)
            others = [p for p in reported if p.box and p not in sure]
            frame = KeptFrame(
                jpeg,
                Answer(predictions=new[:MAX_OBJECTS]),
                Answer(predictions=others[:MAX_OBJECTS]),
                model,
                [edge / side for edge, side in zip(window, size * 2, strict=True)],
            )
            self.frames = [*self.frames, frame][-MAX_FRAMES:]
        self._next_keep = now + (KEEP_EVERY if len(self.frames) < MAX_FRAMES else REPLACE_EVERY)

    def _sure_rows(self, result: Detections | Classes, model: Model) -> list[int]:
        count = MAX_EXAMINED if isinstance(result, Detections) else 1
        labels = [model.labels[class_id] for class_id in result.class_ids[:count].tolist()]
        return [
            n for n, label in enumerate(labels) if self._is_sure(label, result.scores[n], model)
        ]

    def _is_sure(self, label: str, score: float, model: Model) -> bool:
        """Tell whether a wanted label's score is at least halfway from the threshold to 1."""
        return self.wants(label) and score >= (1 + conf_in_force(self.source, model, label)) / 2

    def _is_ignored(self, thing: Prediction, window: Sequence[float]) -> bool:
        if thing.box is None or not self._ignored:
            return False
        start, end = np.reshape(window, (2, 2))
        box = (start + np.reshape(thing.box, (2, 2)) * (end - start)).ravel().tolist()
        return any(region.holds(str(thing.label), box) for region in self._ignored)


def _as_shown(
    windows: Sequence[Window], result: Detections | Classes, row: int
) -> tuple[Window, Detections | Classes]:
    """Return a window that holds one row's whole object, and the results within that window.

    In the whole frame, the object may be too small to find.
    """
    window = windows[0]
    if isinstance(result, Detections):
        window = next((w for w in reversed(windows) if w.holds(result.boxes[row])), window)
        result = result.select(window.holds(result.boxes))
        result = replace(result, boxes=result.boxes - window[:2] * 2)
    return window, result


def _small_jpeg(picture: Picture, model: Model) -> Array:
    side = min(max(LEAST_SIDE, *model.lanes[0].input_spec.picture_size), MAX_SIDE)
    shown = picture.height, picture.width * picture.pixel_aspect
    scale = min(1, side / max(shown))
    height, width = (max(1, round(length * scale)) for length in shown)
    pixels = np.empty((height, width, 3), np.uint8)
    picture.scale_into(pixels)
    return np.asarray(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1])
