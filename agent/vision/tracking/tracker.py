"""Following objects from frame to frame, by the frames' own time.

Boxes are fractions of the frame, so a change of resolution disturbs nothing. Distances and speeds
are in an object's own size, the root of its area, so one set of constants serves near and far.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from backends.contract import Array

MAX_TRACKS = 500
CONFIRM_SECONDS = 0.19  # between a track's first strong detection and the one that confirms it
MAX_UNSEEN = 3.0  # seconds that a confirmed track may go unseen
MAX_UNSEEN_TENTATIVE = 0.6  # the same, before it is confirmed
MAX_STEP = 0.5  # the most that one frame adds to that, so that a pause loses no track
MAX_STRIDE_SECONDS = 1.0  # for which a speed can be trusted
MAX_PREDICTED = 2.5  # seconds. A longer pause is the motion gate's, and nothing has moved in it.

# A Kalman filter of constant velocity on each centre. These are standard deviations.
JITTER = 0.1  # of a detection's centre
FIRST_SPEED = 3.0  # of a new object's speed
ACCELERATION = 0.4  # of the change in speed over a second
RESIZE = (0.35, 0.2)  # of the logarithms of width and height; a stride changes only the first

GATE = 4.0  # how many standard deviations a detection may lie from where its track should be
MAX_JUMP = 3.0  # and how many sizes
TAILS = 8.0  # degrees of freedom, since real boxes leap more often than a Gaussian allows
PENALTY = 2.0  # on a match for another label, for a weak box, and for an unconfirmed track
SAME_PLACE = 0.5  # the overlap from which a box fits a track, whatever else speaks against it
STAYED = 0.5  # so does the share of a lone box that lies inside the track's last one
PARTLY_HIDDEN = 0.6  # of its steady width or height, when an object is taken to be partly hidden
MAX_RECOVERY_COST = 9.5  # of a match for a track that was missed, at one detection a second
GUESS = 100.0  # is added to a higher cost, so that all other matches go first
MAX_REDUNDANCY = 0.7  # A box whose `_redundancy` is higher is not tracked.
MAX_FIRST_REDUNDANCY = 0.4  # A box whose redundancy is higher starts no track.
GROWTH = 0.2  # sides a second that one edge of the steady box may move without the other
PERSPECTIVE = 0.25  # of the object's speed is added to that, since its nearer edge goes faster
BORDER = 0.02  # of the frame; a box that comes nearer is cut off by it
STILL_SPEED = 0.3

MOVE = 0.3  # sizes that both sides of a box must go; something that passes in front shifts only one
PARKED_SECONDS = 2.0  # of standing still
MAX_UNSEEN_PARKED = 60.0  # and at most four times as long as it has stood
PERSON = "person"  # A person is never parked: someone who is hidden walks on.

# Models often mistake someone's legs or clothes for a thing, but seldom with a high score.
WITHIN = 0.8  # A thing lies within a person if this share of its box does.
MIN_SCORE_WITHIN = 0.7  # If it scores less there on average, it is taken for a part of the person.

STATE = np.dtype(
    [
        ("id", "i8"),
        ("class_id", "i8"),
        ("lead", "f8"),  # the sum of the scores for that label, less those for others
        ("evidence", "f8"),  # the sum of its scores, less MIN_SCORE_WITHIN for each in a person
        ("box", "f8", 4),  # as last seen
        ("steady", "f8", 4),
        ("score", "f8"),
        ("strong_score", "f8"),  # of its latest strong detection
        ("rest", "f8", 4),  # its box when it last moved
        ("still", "f8"),  # seconds that it has been seen there
        ("moves", "i8"),
        ("guesses", "i8"),
        ("centre", "f8", 2),
        ("velocity", "f8", 2),
        ("size", "f8", 2),
        ("covariance", "f8", 3),  # of the centre, between the two, of the velocity
        ("born", "f8"),
        ("unseen", "f8"),  # seconds
        ("confirmed", "?"),
    ],
    align=True,
)


class Track(NamedTuple):
    id: int
    label: str
    box: list[float]  # as last seen
    unseen: float  # seconds, and 0 if it is in this frame
    confirmed: bool
    score: float
    moved: bool  # ever
    steady: list[float]  # the box that rules test
    stride: complex  # how far it goes from one frame to the next, as x + yj
    guesses: int  # how often it was found again by a match that may well be someone else
    is_part: bool  # It is probably only a part of a person.

    @property
    def corners(self) -> tuple[float, float, float, float]:
        left, top, right, bottom = self.box
        return left, top, right, bottom


class Measurements(NamedTuple):
    """One frame's detections, best first."""

    boxes: Array
    scores: Array
    class_ids: Array
    strong: Array  # only these start a track; the others can keep one alive


class Tracker:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._labels: list[str] = []
        self._is_thing = np.zeros(0, bool)  # by class
        self._state = np.zeros(0, STATE)
        self._time = self._step = 0.0

    def use(self, labels: list[str], thresholds: Array) -> None:
        """Take new labels and thresholds, and drop the tracks that these could not have started."""
        ids = {label: class_id for class_id, label in enumerate(labels)}
        self._state["class_id"] = [ids.get(track.label, -1) for track in self.tracks()]
        state = self._state[self._state["class_id"] >= 0]
        self._state = state[state["strong_score"] >= thresholds[state["class_id"]]]
        self._labels = labels
        self._is_thing = np.array([label.lower() != PERSON for label in labels], bool)

    def clear(self) -> None:
        self._state = self._state[:0]

    def tracks(self) -> list[Track]:
        state = self._state
        labels = [self._labels[class_id] for class_id in state["class_id"].tolist()]
        columns: tuple[Array, ...] = (state["box"], state["unseen"], state["confirmed"])
        columns += (state["score"], state["moves"] > 0, state["steady"])
        columns += (state["velocity"] @ (1, 1j) * min(self._step, MAX_STRIDE_SECONDS),)
        columns += (state["guesses"], (state["evidence"] < 0) & self._is_thing[state["class_id"]])
        return list(map(Track, state["id"].tolist(), labels, *(c.tolist() for c in columns)))

    def moving(self, ids: Container[int]) -> Array:
        """Return the boxes of these tracks, but for those that stand still, in sight or parked."""
        wanted = np.array([each in ids for each in self._state["id"].tolist()], bool)
        return np.asarray(self._state["box"][wanted & ~self._at_rest()])

    def standing_people(self) -> Array:
        state = self._state
        return np.asarray(state["box"][self._at_rest() & ~self._is_thing[state["class_id"]]])

    def update(self, found: Measurements, time: float) -> Array:
        """Return each detection's track id, or 0."""
        step, self._time = max(time - self._time, 1e-3), time
        state, self._step = self._state, step
        hidden = self._parked() & (state["unseen"] > 0)
        state["velocity"][hidden], state["covariance"][hidden] = 0, (JITTER**2, 0, 0)
        _predict(state, min(step, MAX_PREDICTED))
        redundancy, pairwise = _redundancy(found)
        costs = _costs(state, found, redundancy, hidden, step)
        rows, columns = _match(costs)
        matched = _corrected(state[rows], Measurements(*(c[columns] for c in found)), time, step)
        state["unseen"] += min(step, MAX_STEP)
        state[rows] = matched
        is_within = _is_within(found.boxes, ~self._is_thing[found.class_ids])
        evidence = found.scores - MIN_SCORE_WITHIN * is_within
        state["evidence"][rows] += evidence[columns]
        if len(guessed := rows[costs[rows, columns] > GUESS / 2]):
            _restart_motion(state, guessed)
            state["guesses"][guessed] += 1
        _note_movement(state, step)
        ids = np.zeros(len(found.boxes), np.int64)
        ids[columns] = state["id"][rows]

        new = np.flatnonzero(found.strong & (ids == 0) & (redundancy < MAX_REDUNDANCY))
        ahead = (ids > 0)[:, None] | (np.arange(len(ids))[:, None] < new)
        new = new[(pairwise[:, new] * ahead).sum(axis=0) < MAX_FIRST_REDUNDANCY]
        if (lost := _is_lost(state, self._parked())).any():
            state = state[~lost]
        if len(new := new[: MAX_TRACKS - len(state)]):
            ids[new] = [next(self._ids) for _ in new]
            born = _started(Measurements(*(c[new] for c in found)), ids[new], time)
            born["evidence"] = evidence[new]
            state = np.concatenate([state, born], dtype=STATE)
        self._state = state
        return ids

    def _at_rest(self) -> Array:
        state = self._state
        still = (abs(state["velocity"]) < STILL_SPEED * state["size"]).all(axis=1)
        known = (state["unseen"] == 0) | self._parked()
        return np.asarray(still & state["confirmed"] & known)

    def _parked(self) -> Array:
        state = self._state
        stands = state["confirmed"] & (state["still"] >= PARKED_SECONDS)
        return np.asarray(stands & self._is_thing[state["class_id"]])


def _started(found: Measurements, ids: Array, time: float) -> Array:
    state = np.zeros(len(ids), STATE)
    state["id"], state["born"] = ids, time
    state["class_id"], state["box"], state["rest"] = found.class_ids, found.boxes, found.boxes
    state["score"] = state["strong_score"] = state["lead"] = found.scores
    _restart_motion(state, slice(None))
    return state


def _restart_motion(state: Array, rows: Array | slice) -> None:
    boxes = state["steady"][rows] = state["box"][rows]
    state["centre"][rows], state["size"][rows] = _centres_and_sizes(boxes)
    state["velocity"][rows], state["covariance"][rows] = 0, (JITTER**2, 0, FIRST_SPEED**2)


def _predict(state: Array, step: float) -> None:
    state["centre"] += state["velocity"] * step
    carried = np.array([[1, 0, 0], [2 * step, 1, 0], [step**2, step, 1]])
    added = ACCELERATION**2 * np.array([step**3 / 3, step**2 / 2, step])
    state["covariance"] = state["covariance"] @ carried + added


def _corrected(state: Array, found: Measurements, time: float, step: float) -> Array:
    centres, sizes = _centres_and_sizes(found.boxes)
    innovation, covariance = centres - state["centre"], state["covariance"]
    gains = covariance[:, :2] / (covariance[:, :1] + JITTER**2)
    state["centre"] += gains[:, :1] * innovation
    state["velocity"] += gains[:, 1:] * innovation
    state["size"] += (sizes - state["size"]) / 2
    covariance -= gains[:, [0, 0, 1]] * covariance[:, [0, 1, 1]]
    rate = GROWTH * state["size"] + PERSPECTIVE * abs(state["velocity"])
    growth = rate * (state["unseen"][:, None] + step)
    state["steady"] = _steadied(state["steady"], found.boxes, growth)
    state["box"], state["score"], state["unseen"] = found.boxes, found.scores, 0
    state["strong_score"][found.strong] = found.scores[found.strong]
    state["confirmed"] |= found.strong & (time - state["born"] >= CONFIRM_SECONDS)

    agrees = found.class_ids == state["class_id"]
    lead = state["lead"] + np.where(agrees, found.scores, -found.scores)
    state["class_id"] = np.where(lead < 0, found.class_ids, state["class_id"])
    state["lead"] = abs(lead)
    return state


def _steadied(before: Array, boxes: Array, growth: Array) -> Array:
    """When an object moves, opposite edges move together. When its legs are hidden, only one does.

    So what the edges agree on is followed at once, whatever the speed, and the rest slowly.
    """
    shifts = (boxes - before).reshape(-1, 2, 2)
    agreed = np.maximum(shifts.min(axis=1), np.minimum(shifts.max(axis=1), 0))
    agreed, limit = agreed[:, None], np.where(_is_cut_off(boxes), np.inf, growth)[:, None]
    return np.asarray(before + shifts.clip(agreed - limit, agreed + limit).reshape(-1, 4))


def _note_movement(state: Array, step: float) -> None:
    seen, gone = state["unseen"] == 0, abs(state["box"] - state["rest"])
    size = np.sqrt(state["size"].prod(axis=1))
    moved = np.minimum(gone[:, :2], gone[:, 2:]).max(axis=1) > MOVE * size
    state["rest"][moved] = state["box"][moved]
    state["still"] = np.where(moved, 0, state["still"] + step * seen)
    state["moves"] += moved


def _is_lost(state: Array, parked: Array) -> Array:
    limit = np.where(state["confirmed"], MAX_UNSEEN, MAX_UNSEEN_TENTATIVE)
    limit = np.where(parked, np.minimum(4 * state["still"], MAX_UNSEEN_PARKED), limit)
    # One that has walked out of the picture must not be taken for the next to walk in.
    untrusted = np.maximum(state["unseen"] - MAX_STRIDE_SECONDS, 0)[:, None] * state["velocity"]
    left = (abs(state["centre"] - untrusted - 0.5) > 0.5 + state["size"] / 4).any(axis=1)
    return np.asarray(state["unseen"] > np.where(left, 0, limit))


def _costs(
    state: Array, found: Measurements, redundancy: Array, hidden: Array, step: float
) -> Array:
    """How unlikely each detection is for each track: a negative log-likelihood, or infinity."""
    centres, sizes = _centres_and_sizes(found.boxes)
    # What comes in over the frame's edge, or out from behind a post, may grow at any rate. The next
    # box may also show the other end of it.
    _, full = _centres_and_sizes(state["steady"])
    slack = (full - state["size"]) * (state["size"] < PARTLY_HIDDEN * full)
    whole = ~_is_cut_off(state["box"]) & (slack == 0)
    jump = resize = 0.0
    for axis, spread in enumerate(RESIZE):
        had, has = state["size"][:, axis, None], sizes[:, axis]
        distance = abs(centres[:, axis] - state["centre"][:, axis, None])
        jump += np.maximum(distance - slack[:, axis, None], 0) ** 2
        resize += (np.log(has) - np.log(had)) ** 2 * (whole[:, axis, None] / spread**2)
    jump /= np.maximum((state["size"] + slack).prod(axis=1)[:, None], sizes.prod(axis=1))
    variance = state["covariance"][:, :1] + JITTER**2
    misfit = jump / variance + resize
    half = state["size"] / 2
    expected = np.hstack([state["centre"] - half, state["centre"] + half])
    overlap, _ = _overlaps(expected, found.boxes)

    relabelled = state["class_id"][:, None] != found.class_ids
    costs = TAILS * np.log1p(misfit / TAILS) + np.log(variance)  # Student's t
    costs += PENALTY * relabelled + PENALTY * ~found.strong + PENALTY * ~state["confirmed"][:, None]

    trusted = found.strong & ~relabelled & ~hidden[:, None]  # or it would take what hides it
    near = (misfit < GATE**2) & (jump < MAX_JUMP**2)
    missed, overlaps = state["unseen"][:, None] > 0, overlap > SAME_PLACE
    # However fast an object was going, it may have stopped, or be all but hidden.
    _, nesting = _overlaps(state["box"], found.boxes)
    stayed = (nesting > STAYED) & (redundancy == 0)
    # Ids slide when a missed track takes a stranger. The more boxes pass, the more fit by chance.
    boxes_a_second = max(found.strong.sum(), 1) / step
    poor = costs > MAX_RECOVERY_COST - 2 * np.log(boxes_a_second)
    guess = missed & poor & ~(overlaps | stayed)
    fits = (trusted & (near | stayed) | overlaps) & (state["confirmed"][:, None] | ~guess)
    return np.where(fits & (redundancy < MAX_REDUNDANCY), costs + GUESS * guess, np.inf)


def _match(costs: Array) -> tuple[Array, Array]:
    """Match rows to columns, cheapest pair first."""
    rows, columns = np.nonzero(costs < np.inf)
    order = costs[rows, columns].argsort(kind="stable")
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)


def _redundancy(found: Measurements) -> tuple[Array, Array]:
    """Return how far the better boxes explain each box, and how far any one explains another.

    A box that others cover may be part of an object, or lie between two. It may also be someone
    in a crowd, so the share covered is weighed by how unsure the model is of it.
    """
    overlap, nesting = _overlaps(found.boxes, found.boxes)
    pairwise = nesting * (found.class_ids[:, None] == found.class_ids) * (1 - found.scores)
    pairwise[overlap > 0.8] = 1  # whatever the labels: a car that is also a truck
    return np.triu(pairwise, 1).sum(axis=0), pairwise


def _is_within(boxes: Array, is_person: Array) -> Array:
    """Return which of the boxes are things that lie within a larger person."""
    if is_person.all() or not is_person.any():
        return np.zeros(len(boxes), bool)
    _, nesting = _overlaps(boxes, boxes[is_person])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    within = (nesting > WITHIN) & (areas[:, None] < areas[is_person])
    return np.asarray(within.any(axis=1) & ~is_person)


def _overlaps(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the area that each pair shares, as a share of their union and of the smaller."""
    width = np.minimum(a[:, 2, None], b[:, 2]) - np.maximum(a[:, 0, None], b[:, 0])
    height = np.minimum(a[:, 3, None], b[:, 3]) - np.maximum(a[:, 1, None], b[:, 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    areas_a, areas_b = ((c[:, 2] - c[:, 0]) * (c[:, 3] - c[:, 1]) + 1e-9 for c in (a, b))
    areas_a = areas_a[:, None]
    return shared / (areas_a + areas_b - shared), shared / np.minimum(areas_a, areas_b)


def _is_cut_off(boxes: Array) -> Array:
    """Return whether the frame cuts each box's width, and its height."""
    return np.asarray((boxes[:, :2] < BORDER) | (boxes[:, 2:] > 1 - BORDER))


def _centres_and_sizes(boxes: Array) -> tuple[Array, Array]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-4)
