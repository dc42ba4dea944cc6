"""A classifier's look at each chosen object. Its answer belongs to the object's track."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from agent.config.sources import Classify, Source
from agent.protocol.ipc import Candidate
from agent.protocol.messages import Attribute, Attributes
from agent.vision.inference.model import Model
from agent.vision.inference.tiles import Window
from agent.vision.pipeline.outcome import Outcome
from agent.vision.sources.frames import Frame
from backends.contract import Array
from decoders.results import Classes, Detections

VOTES = 5  # the latest looks, whose scores are averaged
LOOKS = 3  # at a new track, and at one whose answer is in doubt
LOOK_SECONDS = 0.29  # between those, so that they do not all see the same blur
GROWTH = 1.5  # of its area, after which an object gets another look
EDGE = 0.003  # of the longer side: a box that ends this near an edge is cut off
PRESENT = 0.5  # the score from which a label holds, where labels do not exclude each other


class Classifiers(Protocol):
    def model(self, name: str) -> Model | None: ...

    def classify(self, name: str, crop: Frame) -> Outcome | None: ...


class _Look(NamedTuple):
    scores: dict[str, float]  # of the likeliest labels, best first
    independent: bool

    @property
    def labels(self) -> list[str]:
        """The labels that hold."""
        if self.independent:
            return [label for label, score in self.scores.items() if score >= PRESENT]
        return list(self.scores)[:1]


class _Votes:
    """The looks at one track."""

    def __init__(self) -> None:
        self.answer: Attribute | None = None
        self.restart()

    def restart(self) -> None:
        """The answer stands until the next look."""
        self._scores: deque[dict[str, float]] = deque(maxlen=VOTES)
        self._labels: set[str] = set()
        self._owed, self._time, self._area = LOOKS, -math.inf, 0

    def is_due(self, now: float, area: int, interval: float) -> bool:
        soon = self._owed or area >= GROWTH * self._area
        return now - self._time >= (min(LOOK_SECONDS, interval) if soon else interval)

    def add(self, look: _Look, now: float, area: int) -> None:
        if self._owed:
            self._owed -= 1
        elif set(look.labels) != self._labels:
            self._owed = LOOKS - 1
        self._scores.append(look.scores)
        self._time, self._area = now, max(area, self._area)
        totals: defaultdict[str, float] = defaultdict(float)
        for scores in self._scores:
            for label, score in scores.items():
                totals[label] += score
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        means = {label: round(totals[label] / len(self._scores), 4) for label in ranked}
        labels = look._replace(scores=means).labels
        self._labels, self.answer = set(labels), {"label": ranked[0], "score": means[ranked[0]]}
        if look.independent:
            self.answer["labels"] = labels


class _Attribute:
    """One attribute of one source's objects."""

    def __init__(self, settings: Classify) -> None:
        self.settings = settings
        self.votes: dict[int, _Votes] = {}  # by track
        self._classifier: Candidate | None = None

    def begin_frame(self, model: Model | None, alive: Collection[int]) -> None:
        self.votes = {track: votes for track, votes in self.votes.items() if track in alive}
        if model and model.candidate != self._classifier:
            self._classifier = model.candidate
            for votes in self.votes.values():
                votes.restart()

    def queue(self, labels: Sequence[str], tracks: Sequence[int]) -> dict[int, _Votes]:
        """The chosen objects, by row: those with no answer first, and then the newest tracks."""
        classes = self.settings.classes
        rows = [row for row, label in enumerate(labels) if classes is None or label in classes]
        if not tracks:
            return {row: _Votes() for row in rows}
        votes = {row: self.votes.setdefault(tracks[row], _Votes()) for row in rows if tracks[row]}
        order = sorted(votes, key=lambda row: (votes[row].answer is not None, -tracks[row]))
        return {row: votes[row] for row in order}

    def can_judge(self, box: Window, view: Window) -> bool:
        reach = max(1, EDGE * max(view.width, view.height))
        cut_off = any(abs(ours - edge) < reach for ours, edge in zip(box, view, strict=True))
        large = min(box.width, box.height) >= self.settings.min_size
        return large and (self.settings.cut_off or not cut_off)


class SecondStage:
    """Classifies the objects of one source. Call `describe` in capture order."""

    def __init__(self, source: Source, earlier: "SecondStage | None" = None) -> None:
        """An attribute whose settings are as in `earlier` keeps its answers."""
        self._attributes = {name: _Attribute(each) for name, each in source.classify.items()}
        for name, attribute in earlier._attributes.items() if earlier else ():
            if attribute.settings == source.classify.get(name):
                self._attributes[name] = attribute

    def describe(
        self, classifiers: Classifiers, outcome: Outcome, found: Detections, alive: Collection[int]
    ) -> Detections:
        """Add the objects' attributes, and note in the outcome what that took."""
        started, crops = time.monotonic(), _Crops(classifiers, outcome, found)
        labels = [outcome.model.labels[class_id] for class_id in found.class_ids.tolist()]
        tracks = [] if found.track_ids is None else found.track_ids.tolist()
        described: list[Attributes] = [{} for _ in labels]
        for name, attribute in self._attributes.items():
            attribute.begin_frame(classifiers.model(attribute.settings.model), alive)
            queue = attribute.queue(labels, tracks)
            crops.classify(attribute, queue)
            for row, attributes in enumerate(described):
                # A track keeps its answer even while it is taken for another class.
                votes = attribute.votes.get(tracks[row]) if tracks else queue.get(row)
                if votes and votes.answer:
                    attributes[name] = votes.answer
        outcome.stages["classify"] = time.monotonic() - started
        return replace(found, attributes=np.array(described, object))


class _Crops:
    """Cuts out and classifies the objects of one frame."""

    def __init__(self, classifiers: Classifiers, outcome: Outcome, found: Detections) -> None:
        self._classifiers, self._outcome = classifiers, outcome
        # Rounded as they are published, so that anyone can cut the same pixels.
        self._boxes = [Window(*(round(round(v, 1)) for v in box)) for box in found.boxes.tolist()]

    @cached_property
    def _pixels(self) -> Array:
        return self._outcome.frame.picture.bgr()

    def classify(self, attribute: _Attribute, queue: Mapping[int, _Votes]) -> None:
        settings, work, now = attribute.settings, self._outcome.work, self._outcome.frame.time
        left = settings.max_per_frame
        for row, votes in queue.items():
            box = self._boxes[row]
            if not votes.is_due(now, area := box.width * box.height, settings.interval):
                continue
            if not attribute.can_judge(box, self._outcome.windows[0]):
                work["crops_unfit"] += 1
            elif left and (look := self._look(settings.model, box)):
                votes.add(look, now, area)
                work["crops_classified"] += 1
                left -= 1
            else:
                work["crops_skipped"] += 1

    def _look(self, model: str, box: Window) -> _Look | None:
        """There is none while the classifier is away."""
        crop = replace(self._outcome.frame, picture=box.cut(self._pixels))
        look = self._classifiers.classify(model, crop)
        if not (look and isinstance(look.result, Classes)):
            return None
        scores: dict[str, float] = {}
        for class_id, score in zip(look.result.class_ids, look.result.scores.tolist(), strict=True):
            scores.setdefault(look.model.labels[int(class_id)], score)  # two may share a label
        # A lone score says yes or no, and has no rival to beat.
        return _Look(scores, look.result.independent or len(look.model.labels) == 1)
