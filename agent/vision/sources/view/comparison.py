"""Learning a view, and judging a picture against it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from agent.config.sources import Polygon
from agent.protocol.views import ViewFault
from agent.vision.sources.view.alignment import STILL, Move, refine
from agent.vision.sources.view.edges import Thumbnail, by_cell, matching, median
from backends.contract import Array

MIN_LANDMARKS = 0.15  # of all cells. A plainer scene has too little to go by.
# These are shares of a view's landmarks.
FAMILIAR = 0.7  # With fewer in place, the scene has changed, or is lit in a new way.
FOLLOWED = 0.3  # A move is believed if this share is found at the new place.
HIDDEN = 0.65  # The view is covered if this share has gone, with no detail in its place.
LOST = 0.15  # Below this, the view is gone. Chance and an on-screen clock match a few.

MOVED = 0.018  # of the frame, at the corner that went furthest
BETTER_FIT = 1.15  # A move must fit this much better than no move, since floor tiles repeat.
NEAR_FIT = 0.15  # A worse fit is not refined, and is left to the full search.
BLURRED = 0.65  # A picture is blurred below this share of the view's sharpness.
MIN_OBJECT = 1.0  # grey levels of contrast. A codec makes less than this out of a dark cover.
EASING = 1.15  # The limits are this much stricter while a fault is reported, so it cannot flap.


class View(NamedTuple):
    """The empty scene, and its landmarks: the cells whose edges stay in place."""

    background: Array
    landmarks: Array

    @classmethod
    def learn(cls, pictures: Sequence[Array], masks: Sequence[Polygon]) -> "View | None":
        """Return the view that the pictures share, or None if it has too few landmarks."""
        usual = Thumbnail(np.sort(pictures, axis=0, kind="stable")[len(pictures) // 2].copy())
        seen = sum(matching(usual.edges, Thumbnail(each).edges).astype(int) for each in pictures)
        landmarks = usual.detailed_inside & (seen >= 0.6 * len(pictures))
        return None if usual.is_blank else cls(usual.grey, landmarks).without(masks)

    def without(self, masks: Sequence[Polygon]) -> "View | None":
        """Leave out what privacy masks hide, since a view is stored. None if too little is left."""
        hidden = np.zeros_like(self.background)
        for polygon in masks:
            corners = np.rint(np.multiply(polygon, hidden.shape[::-1])).astype(np.int32)
            cv2.fillPoly(hidden, [corners], (255,))
            cv2.polylines(hidden, [corners], True, (255,), 5)
        landmarks = self.landmarks & (by_cell(hidden) == 0)
        background = np.where(hidden, np.uint8(128), self.background)
        return View(background, landmarks) if landmarks.mean() >= MIN_LANDMARKS else None


class Finding(NamedTuple):
    fault: ViewFault | None
    found: float = 0  # the share of the landmarks that match, once `move` is undone
    move: Move = STILL
    sharpness: float = 1  # relative to the view's
    is_displaced: bool = False  # The view was found, and away from its place.

    @property
    def is_clear(self) -> bool:
        """Whether the view is plainly there. In a crowd, a look is neither clear nor faulty."""
        return not self.fault and self.found >= FAMILIAR and self.sharpness >= BLURRED


def compare(view: View, now: Thumbnail, edges: Array, guess: Move, is_faulty: bool) -> Finding:
    """`edges` are the picture's own, or a mean over time, in which a crowd and noise fade."""
    before, margin = Thumbnail(view.background), EASING if is_faulty else 1
    move = _align(before.edges, edges, guess)
    in_sight = view.landmarks & (by_cell(move.undo(np.ones_like(now.grey, np.float32))) > 0.8)
    if in_sight.sum() < 0.25 * view.landmarks.sum():
        move, in_sight = STILL, view.landmarks
    same = matching(before.edges, move.undo_edges(edges))
    is_far = move.distance(STILL, edges.shape) * margin > MOVED
    if is_far and same[in_sight].mean() < FOLLOWED:
        is_far, move, in_sight = False, STILL, view.landmarks
        same = matching(before.edges, edges)
    found, sharpness = float(same[in_sight].mean()), _sharpness(view, before, now)
    shows_something = now.detailed & (now.contrast > MIN_OBJECT)
    is_hidden = (~same & ~shows_something)[in_sight].mean() * margin > HIDDEN
    if is_hidden and now.is_dark and found >= LOST * margin:
        is_hidden = not now.has_layout_of(before)  # The lights may only have been dimmed.
    is_soft = is_hidden or sharpness < BLURRED * margin

    fault: ViewFault | None = None
    # In poor light, cameras smooth away detail along with the noise.
    if is_soft and not now.is_dark and now.has_layout_of(before):
        fault = "source_blurred"
    elif is_far:
        fault = "source_moved"
    elif is_hidden:
        fault = "source_blocked"
    elif found < LOST * margin and (is_faulty or _is_steady(now, edges)):
        fault = "source_moved" if sharpness > BLURRED else "source_blocked"
    return Finding(fault, found, move, sharpness, is_far and fault == "source_moved")


def _align(before: Array, now: Array, guess: Move) -> Move:
    unmoved = STILL.fit(before, now)
    if unmoved * BETTER_FIT >= 1:
        return STILL
    guessed = guess.fit(before, now)
    if max(guessed, unmoved) < NEAR_FIT:
        return STILL
    move = refine(before, now, guess if guessed > unmoved else STILL)
    return move if move.fit(before, now) > unmoved * BETTER_FIT else STILL


def _sharpness(view: View, before: Thumbnail, now: Thumbnail) -> float:
    """Only the strongest landmarks count, since noise adds the least to them."""
    strong = view.landmarks & (before.contrast >= median(before.contrast[view.landmarks]))
    return median(now.sharpness[strong] / before.sharpness[strong])


def _is_steady(now: Thumbnail, mean_edges: Array) -> bool:
    """Another scene stays as it is, and a crowd that fills the picture does not."""
    return bool(matching(now.edges, mean_edges)[now.detailed].mean() > FAMILIAR) and bool(
        np.abs(mean_edges).sum() > 0.7 * np.abs(now.edges).sum()
    )
