"""Following one camera's view over time. It does no I/O, and is told the time."""

import math
from collections import Counter, deque
from collections.abc import Sequence

import cv2
import numpy as np

from agent.config.sources import Polygon
from agent.protocol.views import ViewFault
from agent.vision.sources.frames import Picture
from agent.vision.sources.view.alignment import STILL, Move, search
from agent.vision.sources.view.comparison import FAMILIAR, LOST, Finding, View, compare
from agent.vision.sources.view.edges import Thumbnail
from backends.contract import Array

PIXELS = 160 * 120  # of a thumbnail
LOOKS = 20  # the looks that confirm a fault, if `after` leaves time for them
# The seconds between looks. A look costs far more when the view is not plainly there.
SHORTEST_PAUSE, USUAL_PAUSE, LONGEST_PAUSE = 0.25, 2.0, 6.0
MISSES = 3, 10  # A suspicion ends when 3 of the last 10 looks find no fault.
MEAN_LOOKS = 12  # The running mean of the edges spans about this many looks.
SEARCH_LOOKS = 8, 64  # The looks between two searches for a move double from 8 up to 64.
LEARN_PICTURES, LEARN_PAUSE = 9, 1.9  # for one view, and the seconds between them
LEARN_EVERY = 300  # the fewest seconds between learning one view and the next
LEARN_SHARPNESS = 0.75  # A lens that fogs up slowly must not become the usual view.
MAX_VIEWS = 4


class ViewMonitor:
    """A fault is suspected from the first look that finds it, while nearly all looks do."""

    def __init__(
        self, after: float, views: Sequence[View] = (), masks: Sequence[Polygon] = ()
    ) -> None:
        self.after, self._masks = after, masks
        self.views = list(views)  # The one that matched last is first.
        self.views_learnt = 0
        self.problem: ViewFault | None = None
        self.onset: float | None = None
        self.move = STILL  # where a moved view has gone, if the latest fault showed that
        self._guess = STILL  # the last move found, which is tried first at the next look
        self._faults: deque[ViewFault] = deque(maxlen=LOOKS)
        self._lasted, self._pause = 0.0, USUAL_PAUSE
        self._misses: deque[bool] = deque(maxlen=MISSES[1])
        self._mean_edges: Array | None = None  # of the latest looks that each found a fault
        self._mean_of = 0
        self._looked = self._learn_at = -math.inf
        self._previous: Thumbnail | None = None  # the last picture, kept while there is no view
        self._lesson: list[Array] = []  # the pictures from which the next view is learnt
        self._turn = self._searches = self._until_search = 0

    @property
    def suspected(self) -> ViewFault | None:
        """The fault that most of the latest looks found."""
        return Counter(self._faults).most_common(1)[0][0] if self._faults else None

    def is_due(self, now: float) -> bool:
        return now - self._looked >= min(max(self.after / LOOKS, SHORTEST_PAUSE), self._pause)

    def look(self, picture: Picture, now: float) -> None:
        thumbnail = self._shrink(picture)
        finding = self._judge(thumbnail)
        self._misses.append(not finding.fault)
        if finding.fault:
            self._suspect(finding, finding.fault, now)
        elif finding.is_clear or not self.views or sum(self._misses) >= MISSES[0]:
            self.drop_suspicion()
            self.problem = None
            self._learn(thumbnail, finding, now)
        self._looked = now
        may_be_over = self.problem and not finding.fault
        is_soon = finding.is_clear or may_be_over or not self.views
        self._pause = USUAL_PAUSE if is_soon else LONGEST_PAUSE

    def drop_suspicion(self) -> None:
        self.onset, self._lasted = None, 0
        self._faults.clear()

    def _suspect(self, finding: Finding, fault: ViewFault, now: float) -> None:
        self.move = finding.move if finding.is_displaced else STILL
        if self.onset is None:
            self.onset = now
            self._misses.clear()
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
        edges, finding = now.edges, self._compare(now, now.edges)
        if finding.found < FAMILIAR and len(self.views) > 1:  # The others take turns.
            self._turn = index = self._turn % (len(self.views) - 1) + 1
            finding = self._better(finding, self._compare(now, edges, index), index)
        if not finding.fault or finding.found >= FAMILIAR:
            self._mean_edges = None
        elif self._mean_edges is None:
            self._mean_edges, self._mean_of = now.edges.copy(), 1
        else:
            edges, self._mean_of = self._mean_edges, min(self._mean_of + 1, MEAN_LOOKS)
            edges += (now.edges - edges) / np.float32(self._mean_of)
            finding = self._compare(now, edges)
        self._until_search -= 1
        if finding.found >= FAMILIAR:
            self._searches, self._until_search = 0, min(self._until_search, SEARCH_LOOKS[0])
        elif self._until_search <= 0 and now.detailed.any():
            finding = self._search(now, edges, finding)
        if finding.is_displaced:
            self._guess = finding.move
        return finding

    def _compare(
        self, now: Thumbnail, edges: Array, index: int = 0, guess: Move | None = None
    ) -> Finding:
        return compare(self.views[index], now, edges, guess or self._guess, bool(self.problem))

    def _better(self, finding: Finding, other: Finding, index: int) -> Finding:
        """Go by the view of which more is found, and try that one first from now on."""
        if other.found <= max(finding.found, LOST):
            return finding
        self.views.insert(0, self.views.pop(index))
        return other

    def _search(self, now: Thumbnail, edges: Array, finding: Finding) -> Finding:
        """A search is costly, so it takes one view at a time, and ever more rarely."""
        rounds, index = divmod(self._searches, len(self.views))
        self._until_search = min(SEARCH_LOOKS[0] << min(max(rounds - 1, 0), 8), SEARCH_LOOKS[1])
        self._searches += 1
        guess = search(Thumbnail(self.views[index].background).edges, edges)
        return self._better(finding, self._compare(now, edges, index, guess), index)

    def _learn(self, thumbnail: Thumbnail, finding: Finding, now: float) -> None:
        """Add a view when the camera is sound but the scene looks new, as it does at dusk."""
        if finding.found >= FAMILIAR or finding.sharpness < LEARN_SHARPNESS:
            self._lesson.clear()
        elif now >= self._learn_at:
            # All views stay in line with the first, so that a slow slip still adds up.
            self._lesson.append(finding.move.undo(thumbnail.grey, cv2.BORDER_REPLICATE))
            self._learn_at = now + LEARN_PAUSE
        if len(self._lesson) == LEARN_PICTURES:
            if view := View.learn(self._lesson, self._masks):
                # When there is no room, it replaces the one most like it, and so not the night's.
                self.views = [view, *self.views[len(self.views) == MAX_VIEWS :]]
                self.views_learnt += 1
                self._learn_at = now + LEARN_EVERY
            self._lesson.clear()
