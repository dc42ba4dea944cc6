"""Running one source's view monitor: reporting its state, storing views and accepting new ones."""

import base64
import hashlib
import math

import cv2
import numpy as np

from agent.config.sources import Polygon, Source
from agent.config.urls import hide_passwords
from agent.protocol.ipc import SourceState
from agent.protocol.views import Drawing, KnownViews, StoredView
from agent.vision.sources.pixels.orientation import orient
from agent.vision.sources.raw_frame import RawFrame
from agent.vision.sources.view.alignment import STILL
from agent.vision.sources.view.comparison import View
from agent.vision.sources.view.memory import ViewMemory
from agent.vision.sources.view.monitor import ViewMonitor
from backends.contract import Array

STORE_EVERY = 6 * 3600  # seconds before a view that replaces another is written to the card
SAME_MOVE = 0.005  # of the frame. A smaller change is not worth a new status.
MESSAGES = {
    "source_blocked": "the view is covered, dazzled or too dark, or the camera has no signal",
    "source_blurred": "the picture has lost its detail; clean or focus the lens",
    "source_moved": "the camera has moved; put it back, or run `camera accept`",
}


class ViewCheck:
    """Keeps the learnt views with the `Drawing`, the zones and lines, that was made for them.

    Redrawing the rules of a moved camera accepts its new view. If that change is rolled back, the
    old views return with the old rules, and the camera counts as moved again.
    """

    def __init__(self, name: str, source: Source, memory: ViewMemory) -> None:
        self._name, self._memory = name, memory
        self._masks = [mask.polygon for mask in source.privacy.values()]
        self._known = known = _without(memory.known.get(name, KnownViews()), self._masks)
        if known != memory.known.get(name, known):  # A mask has been added.
            memory.remember(name, known)
        self._stored_at, self._stored_learnt = -math.inf, 0
        self._reported, self._move = SourceState("up"), STILL
        self._drawing = next(iter(known.drawings), _drawing_of(source))
        self.monitor = ViewMonitor(0, _views_of(self._drawing), self._masks)
        self.monitor.problem = "source_moved" if known.moved else None
        self._use(source)

    def _use(self, source: Source) -> None:
        self._source, self._wanted = source, _drawing_of(source)
        self.monitor.after = source.health_after() or 0
        if self._wanted.key == self._drawing.key:
            return
        earlier = next((d for d in self._known.drawings if d.key == self._wanted.key), None)
        if earlier or self._wanted.camera != self._drawing.camera:
            self._begin(earlier or self._wanted)

    def check(self, raw: RawFrame, source: Source) -> SourceState:
        """Raises SourceError if the frame is needed, and cannot be decoded."""
        if source is not self._source:
            self._use(source)
        if self.monitor.is_due(raw.captured):
            self.monitor.look(orient(raw.decode(), source.rotate, source.flip), raw.captured)
            if self._wanted.key != self._drawing.key:
                self._follow_redrawing()
            self._store_news(raw.captured)
            self._reported = self._state()
        return self._reported

    @property
    def suspects_no_detail(self) -> bool:
        return self.monitor.suspected in ("source_blocked", "source_blurred")

    def _follow_redrawing(self) -> None:
        """A camera that is merely covered while its rules are redrawn keeps its views."""
        suspected = self.monitor.suspected
        if suspected is None:
            self._drawing = self._wanted
        elif suspected == "source_moved" or self._wanted.accepted != self._drawing.accepted:
            self._begin(self._wanted)

    def _begin(self, drawing: Drawing) -> None:
        self._drawing, self._stored_learnt = drawing, 0
        self.monitor = ViewMonitor(self.monitor.after, _views_of(drawing), self._masks)

    def _state(self) -> SourceState:
        monitor, move = self.monitor, None
        if monitor.problem == "source_moved" and monitor.move != STILL:
            shape = monitor.views[0].background.shape
            if monitor.move.distance(self._move, shape) > SAME_MOVE:
                self._move = monitor.move
            move = self._move.in_fractions(shape).round(4).tolist()
        message = MESSAGES[monitor.problem] if monitor.problem else ""
        return SourceState("up", monitor.problem, message, monitor.onset, move)

    def _store_news(self, now: float) -> None:
        monitor, drawings = self.monitor, self._known.drawings
        moved, key = monitor.problem == "source_moved", self._drawing.key
        stored = (drawings[0].key, len(drawings[0].views)) if drawings else (key, 0)
        is_behind = monitor.views_learnt != self._stored_learnt
        if (
            stored != (key, len(monitor.views))
            or moved != self._known.moved
            or (is_behind and now - self._stored_at >= STORE_EVERY)
        ):
            views = [_stored(view) for view in monitor.views]
            present = self._drawing.model_copy(update={"views": views})
            earlier = [each for each in drawings if each.key != key][:1]
            self._known = KnownViews(drawings=[present, *earlier], moved=moved)
            self._stored_at, self._stored_learnt = now, monitor.views_learnt
            self._memory.remember(self._name, self._known)


def _drawing_of(source: Source) -> Drawing:
    camera = hide_passwords(source.url), source.rotate, source.flip, source.view, source.size
    lines, zones = source.lines.values(), source.zones.values()
    rules = sorted(line.points for line in lines), sorted(zone.polygon for zone in zones)
    # New rules alone must not bring back the pictures of a camera whose masks are now misplaced.
    shapes = sorted(mask.polygon for mask in source.privacy.values()) or rules
    return Drawing(camera=_digest(camera), rules=_digest(shapes), accepted=source.view_accepted)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _without(known: KnownViews, masks: list[Polygon]) -> KnownViews:
    """Erase what the privacy masks hide from every stored view."""
    known = known.model_copy(deep=True)
    for drawing in known.drawings if masks else ():
        views = (view.without(masks) for view in _views_of(drawing))
        drawing.views = [_stored(view) for view in views if view]
    return known


def _stored(view: View) -> StoredView:
    def text(pixels: Array) -> str:
        return base64.b64encode(cv2.imencode(".png", pixels.astype(np.uint8))[1].data).decode()

    return StoredView(background=text(view.background), landmarks=text(view.landmarks))


def _views_of(drawing: Drawing) -> list[View]:
    def pixels(text: str) -> Array:
        png = np.frombuffer(base64.b64decode(text), np.uint8)
        return np.asarray(cv2.imdecode(png, cv2.IMREAD_GRAYSCALE))

    return [View(pixels(each.background), pixels(each.landmarks) > 0) for each in drawing.views]
