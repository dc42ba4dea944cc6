"""Following one camera's view over time. It does no I/O, and is told the time."""

import math
from collections import Counter, deque
from collections.abc import Sequence

import cv2
import numpy as np

from agent.protocol.views import ViewFault
from agent.vision.sources.frames import Picture
from agent.vision.sources.view.alignment import STILL, Move, search
from agent.vision.sources.view.comparison import FAMILIAR, Finding, View, compare
from agent.vision.sources.view.edges import Thumbnail
from backends.contract import Array

PIXELS = 160 * 120  # of a thumbnail
LOOKS = 20  # A fault is seen at least so often before it is reported.
PAUSE = 0.25, 2.0  # the fewest and the most seconds between looks
MEAN_LOOKS = 12  # The mean of the edges forgets over about so many looks.
SEARCH_LOOKS = 8, 64  # The looks between searches for a move double from the one to the other.
LEARN_PICTURES, LEARN_PAUSE = 9, 1.9  # for one view, and the seconds between them
LEARN_EVERY = 300  # seconds, at the least
LEARN_SHARPNESS = 0.75  # A lens that fogs up slowly must not become the usual view.
MAX_VIEWS = 4


class ViewMonitor:
    """A fault is suspected from the first look that finds it, until any look does not."""

    def __init__(self, after: float, views: Sequence[View] = ()) -> None:
        self.after = after
        self.views = list(views)  # The one that matched last is first.
        self.views_learnt = 0
        self.problem: ViewFault | None = None
        self.onset: float | None = None
        self.move = STILL  # that the latest look found
        self._guess = STILL  # This outlasts whatever hides a moved view for a while.
        self._faults: deque[ViewFault] = deque(maxlen=LOOKS)
        self._lasted = 0.0
        self._mean_edges: Array | None = None
        self._looked = self._learn_at = -math.inf
        self._previous: Thumbnail | None = None  # while there is no view
        self._lesson: list[Array] = []
        self._searches = self._until_search = 0

    @property
    def suspected(self) -> ViewFault | None:
        """The fault that most of the latest looks found."""
        return Counter(self._faults).most_common(1)[0][0] if self._faults else None

    @property
    def is_displaced(self) -> bool:
        """Whether the view was found, and away from its place."""
        return self.move != STILL and self._faults[-1] == "source_moved"

    @property
    def _pause(self) -> float:
        return min(max(self.after / LOOKS, PAUSE[0]), PAUSE[1])

    def is_due(self, now: float) -> bool:
        return now - self._looked >= self._pause

    def look(self, picture: Picture, now: float) -> None:
        thumbnail = self._shrink(picture)
        finding = self._judge(thumbnail)
        if finding.fault:
            self._suspect(finding.fault, now)
        else:
            self.drop_suspicion()
            self.problem = None
            self._learn(thumbnail, finding, now)
        self._looked = now

    def drop_suspicion(self) -> None:
        self.onset, self._lasted, self._mean_edges = None, 0, None
        self._faults.clear()

    def _suspect(self, fault: ViewFault, now: float) -> None:
        if self.onset is None:
            self.onset = now
        else:  # An outage between two looks is no evidence.
            self._lasted += min(now - self._looked, self.after / 2)
        self._faults.append(fault)
        self._lesson.clear()
        if self._lasted >= self.after:
            votes = self._faults.count(fault)
            if self.problem is None or votes == LOOKS:
                self.problem = self.suspected

    def _shrink(self, picture: Picture) -> Thumbnail:
        if self.views or self._lesson:
            height, width = (self.views[0].background if self.views else self._lesson[0]).shape
        else:
            aspect = min(max(picture.width * picture.pixel_aspect / picture.height, 1 / 4), 4)
            width, height = round(math.sqrt(PIXELS * aspect)), round(math.sqrt(PIXELS / aspect))
        pixels = np.empty((2 * height, 2 * width, 3), np.uint8)  # Averaging lessens the noise.
        picture.scale_into(pixels)
        grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        return Thumbnail(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA))

    def _judge(self, now: Thumbnail) -> Finding:
        if not self.views:
            before, self._previous = self._previous or now, now
            is_blank = now.is_blank and not now.differs_from(before)
            return Finding("source_blocked" if is_blank else None)
        finding = self._compare(now, now.edges)
        if finding.fault and self._mean_edges is not None:
            share = np.float32(1 / min(len(self._faults) + 1, MEAN_LOOKS))
            self._mean_edges += (now.edges - self._mean_edges) * share
            if finding.found < FAMILIAR:
                finding = self._compare(now, self._mean_edges)
        elif finding.fault:
            self._mean_edges = now.edges.copy()
        self._until_search -= 1
        if finding.found >= FAMILIAR:
            self._searches, self._until_search = 0, min(self._until_search, SEARCH_LOOKS[0])
        elif self._until_search <= 0 and now.detailed.any():
            finding = self._search(now, finding)
        self.move = finding.move
        if finding.move != STILL:
            self._guess = finding.move
        return finding

    def _compare(self, now: Thumbnail, edges: Array, guess: Move | None = None) -> Finding:
        """Go by the view of which the most is found."""
        findings = []
        for view in self.views:
            findings.append(compare(view, now, edges, guess or self._guess, bool(self.problem)))
            if findings[-1].found >= FAMILIAR:
                break
        best = max(range(len(findings)), key=lambda index: findings[index].found)
        if findings[best].fault in (None, "source_blurred"):
            self.views.insert(0, self.views.pop(best))
        return findings[best]

    def _search(self, now: Thumbnail, finding: Finding) -> Finding:
        """A search is costly, so it takes one view at a time, and ever more rarely."""
        view = self.views[self._searches % len(self.views)]
        rounds = min(self._searches // max(len(self.views), 2), 3)
        self._until_search = min(SEARCH_LOOKS[0] << rounds, SEARCH_LOOKS[1])
        self._searches += 1
        guess = search(Thumbnail(view.background).edges, now.edges)
        searched = self._compare(now, now.edges, guess)
        return searched if searched.found > finding.found else finding

    def _learn(self, thumbnail: Thumbnail, finding: Finding, now: float) -> None:
        """Add a view when the camera is sound but the scene looks new, as it does at dusk."""
        if finding.found >= FAMILIAR or finding.sharpness < LEARN_SHARPNESS:
            self._lesson.clear()
        elif now >= self._learn_at:
            # All views stay in line with the first, so that a slow slip still adds up.
            self._lesson.append(finding.move.undo(thumbnail.grey, cv2.BORDER_REPLICATE))
            self._learn_at = now + LEARN_PAUSE
        if len(self._lesson) == LEARN_PICTURES:
            if view := View.learn(self._lesson):
                # When there is no room, it replaces the one most like it, and so not the night's.
                self.views = [view, *self.views[len(self.views) == MAX_VIEWS :]]
                self.views_learnt += 1
                self._learn_at = now + LEARN_EVERY
            self._lesson.clear()
