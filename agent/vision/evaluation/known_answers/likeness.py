"""How far a model's answer is from the known one."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from agent.vision.evaluation.known_answers.answers import Answer, Sighting

CLEAR = 0.5  # a score that quantisation does not bring under any usual threshold
VISIBLE = 0.3  # runtimes with their own NMS may hide what scores less
STRAY = 0.7  # a score that no quantisation makes of nothing
LEAST_OVERLAP = 0.4
LEAST_AREA = 0.01  # of the picture: models miss many of the smaller objects that people label
LEAST_REGION = 0.05
MASK_ERROR = 0.3
POINT_ERROR = 0.2  # of the box's diagonal
DEPTH_RATIO = 1.3


def compare(known: Answer, found: Answer) -> Iterator[str | None]:
    """For each thing that is expected: None if it is there, or else how it differs."""
    for sighting in expected(known):
        yield _compare_sighting(sighting, found)
    if all(sighting.score is not None for sighting in known.sightings):
        for sighting in found.sightings:
            if sighting.box and _score(sighting) >= STRAY and not _counterpart(sighting, known):
                yield f"expected nothing like it, but found {_describe(sighting)}"
    yield from _compare_regions(known, found)
    if known.metres:
        yield _compare_depths(known.metres, found.metres)


def expected(known: Answer) -> list[Sighting]:
    """What a model found clearly, or its best if it was sure of nothing; or what was labelled."""
    sightings = known.sightings
    if sightings and sightings[0].box is None:
        return sightings[:1]
    least = min(CLEAR, max(0.8 * max(map(_score, sightings), default=0), VISIBLE))
    return [
        sighting
        for sighting in sightings
        if (
            _area(sighting.box) >= LEAST_AREA if sighting.score is None else sighting.score >= least
        )
    ]


def distance(one: Answer, other: Answer) -> float:
    """A sum of squares in which an object, or a whole map, counts for at most about 1."""
    total = 0.0
    for first, second in ((one, other), (other, one)):
        for sighting in first.sightings:
            floor = VISIBLE if sighting.box else min(map(_score, second.sightings), default=0)
            scores = (max(_score(s), floor) for s in (sighting, _counterpart(sighting, second)))
            total += (next(scores) - next(scores)) ** 2 / 2
    if one.classes and other.classes:
        total += fmean(a != b for a, b in zip(one.classes, other.classes, strict=False))
    if one.metres and other.metres:
        total += fmean(math.log(a / b) ** 2 for a, b in zip(one.metres, other.metres, strict=False))
    return total


def _compare_sighting(known: Sighting, answer: Answer) -> str | None:
    found = _counterpart(known, answer)
    usual = _score(answer.sightings[0]) if answer.sightings and not known.box else VISIBLE
    if found is None or _score(found) < (known.score or usual) / 2:
        there = [s for s in answer.sightings if _overlap(s, known) >= LEAST_OVERLAP]
        instead = f"{there[0].label} {_score(there[0]):.2f}" if there else "nothing"
        return f"expected {_describe(known)}, but found {instead}"
    if known.mask and _mask_error(known.mask, found.mask) > MASK_ERROR:
        return f"expected {_describe(known)}, and found it with another mask"
    if known.points and _point_error(known, found) > POINT_ERROR:
        return f"expected {_describe(known)}, and found it with other keypoints"
    return None


def _mask_error(known: Sequence[float], found: Sequence[float] | None) -> float:
    return fmean(abs(a - b) for a, b in zip(known, found, strict=True)) if found else 1


def _point_error(known: Sighting, found: Sighting) -> float:
    if not (known.points and found.points and known.box) or len(known.points) != len(found.points):
        return 1
    pairs = zip(known.points, found.points, strict=True)
    errors = [math.dist(a[:2], b[:2]) for a, b in pairs if a[2] >= CLEAR]
    return median(errors or [0]) / max(math.dist(known.box[:2], known.box[2:]), 1e-6)


def _compare_regions(known: Answer, found: Answer) -> Iterator[str | None]:
    for label, count in Counter(known.classes).items():
        if label is None or (share := count / len(known.classes)) < LEAST_REGION:
            continue
        there = Counter(b for a, b in zip(known.classes, found.classes, strict=False) if a == label)
        instead = max(there, key=there.__getitem__, default=None) or "nothing"
        miss = f"expected {label} over {share:.0%} of it, but found mostly {instead} there"
        yield None if there[label] * 2 >= count else miss


def _compare_depths(known: Sequence[float], found: Sequence[float]) -> str | None:
    if len(known) != len(found):
        return "expected a depth map, but found none"
    ratio = median(max(a / b, b / a) for a, b in zip(known, found, strict=True))
    if ratio <= DEPTH_RATIO:
        return None
    return (
        f"expected depths around {median(known):.2f} m, but found {median(found):.2f} m, "
        f"with half the picture off by a factor of {ratio:.1f} or more"
    )


def _counterpart(sighting: Sighting, answer: Answer) -> Sighting | None:
    alike = (other for other in answer.sightings if other.label == sighting.label)
    near = [other for other in alike if _overlap(sighting, other) >= LEAST_OVERLAP]
    # The nearest, among those that are not faint echoes of a better one.
    best = max(map(_score, near), default=0)
    strong = (other for other in near if _score(other) >= min(best, _score(sighting)) * 0.7)
    return max(strong, key=lambda other: _overlap(sighting, other), default=None)


def _overlap(one: Sighting, other: Sighting) -> float:
    if not (one.box and other.box):
        return float(one.box == other.box)
    common = _area([*map(max, one.box[:2], other.box[:2]), *map(min, one.box[2:], other.box[2:])])
    return common / max(_area(one.box) + _area(other.box) - common, 1e-9)


def _area(box: Sequence[float] | None) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0) if box else 0


def _score(sighting: Sighting | None) -> float:
    return (sighting.score or 0) if sighting else 0


def _describe(sighting: Sighting) -> str:
    score = "" if sighting.score is None else f" {sighting.score:.2f}"
    if sighting.box is None:
        return f"{sighting.label}{score}"
    left, top, right, bottom = sighting.box
    return f"{sighting.label}{score} at ({(left + right) / 2:.2f}, {(top + bottom) / 2:.2f})"
