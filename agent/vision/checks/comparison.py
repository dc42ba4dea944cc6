"""How far one answer is from another: for known answers, the self-test and model updates."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from agent.vision.checks.answers import Answer, Prediction

CLEAR = 0.5  # a score that quantisation does not bring under any usual threshold
VISIBLE = 0.3  # runtimes with their own NMS may hide what scores less
FALSE_OBJECT = 0.7  # Quantisation alone never gives a false object this score.
LEAST_OVERLAP = 0.4
LEAST_AREA = 0.01  # of the picture: models miss many of the smaller objects that people label
LEAST_REGION = 0.05
MASK_ERROR = 0.3
POINT_ERROR = 0.2  # of the box's diagonal
DEPTH_RATIO = 1.3


def compare(known: Answer, found: Answer) -> Iterator[str | None]:
    """Yield None for each expected thing that was found, or else how it differs."""
    for prediction in expected(known):
        yield _compare_prediction(prediction, found)
    if all(prediction.score is not None for prediction in known.predictions):
        for prediction in found.predictions:
            if (
                prediction.box
                and _score(prediction) >= FALSE_OBJECT
                and not counterpart(prediction, known)
            ):
                yield f"expected nothing like it, but found {_describe(prediction)}"
    yield from _compare_regions(known, found)
    if known.metres:
        yield _compare_depths(known.metres, found.metres)


def expected(known: Answer) -> list[Prediction]:
    """Return the predictions that another model must find again.

    Those are the clear ones, or else the best ones. Of a label file's objects, they are all but the
    small ones.
    """
    predictions = known.predictions
    if predictions and predictions[0].box is None:
        return predictions[:1]
    least = min(CLEAR, max(0.8 * max(map(_score, predictions), default=0), VISIBLE))
    return [
        prediction
        for prediction in predictions
        if (
            _area(prediction.box) >= LEAST_AREA
            if prediction.score is None
            else prediction.score >= least
        )
    ]


def distance(one: Answer, other: Answer) -> float:
    """Return a sum of squared differences, in which an object or a map counts for about 1."""
    total = 0.0
    for first, second in ((one, other), (other, one)):
        for prediction in first.predictions:
            floor = VISIBLE if prediction.box else min(map(_score, second.predictions), default=0)
            scores = (max(_score(s), floor) for s in (prediction, counterpart(prediction, second)))
            total += (next(scores) - next(scores)) ** 2 / 2
    if one.classes and other.classes:
        total += fmean(a != b for a, b in zip(one.classes, other.classes, strict=False))
    if one.metres and other.metres:
        total += fmean(math.log(a / b) ** 2 for a, b in zip(one.metres, other.metres, strict=False))
    return total


def outline_errors(known: Answer, found: Answer) -> Iterator[float]:
    """Yield how far apart the masks or keypoints of each shared object are, from 0 to 1."""
    for prediction in expected(known):
        if other := counterpart(prediction, found):
            if prediction.mask:
                yield _mask_error(prediction.mask, other.mask)
            if prediction.points:
                yield min(1, _point_error(prediction, other) / POINT_ERROR * MASK_ERROR)


def _compare_prediction(known: Prediction, answer: Answer) -> str | None:
    found = counterpart(known, answer)
    usual = _score(answer.predictions[0]) if answer.predictions and not known.box else VISIBLE
    if found is None or _score(found) < (known.score or usual) / 2:
        return describe_miss(known, answer)
    if known.mask and _mask_error(known.mask, found.mask) > MASK_ERROR:
        return f"expected {_describe(known)}, and found it with another mask"
    if known.points and _point_error(known, found) > POINT_ERROR:
        return f"expected {_describe(known)}, and found it with other keypoints"
    return None


def _mask_error(known: Sequence[float], found: Sequence[float] | None) -> float:
    return fmean(abs(a - b) for a, b in zip(known, found, strict=True)) if found else 1


def _point_error(known: Prediction, found: Prediction) -> float:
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


def counterpart(prediction: Prediction, answer: Answer) -> Prediction | None:
    alike = (other for other in answer.predictions if other.label == prediction.label)
    near = [other for other in alike if _overlap(prediction, other) >= LEAST_OVERLAP]
    # Take the nearest, leaving out faint duplicates of a better one.
    best = max(map(_score, near), default=0)
    strong = (other for other in near if _score(other) >= min(best, _score(prediction)) * 0.7)
    return max(strong, key=lambda other: _overlap(prediction, other), default=None)


def _overlap(one: Prediction, other: Prediction) -> float:
    if not (one.box and other.box):
        return float(one.box == other.box)
    common = _area([*map(max, one.box[:2], other.box[:2]), *map(min, one.box[2:], other.box[2:])])
    return common / max(_area(one.box) + _area(other.box) - common, 1e-9)


def _area(box: Sequence[float] | None) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0) if box else 0


def _score(prediction: Prediction | None) -> float:
    return (prediction.score or 0) if prediction else 0


def describe_miss(known: Prediction, answer: Answer) -> str:
    there = [other for other in answer.predictions if _overlap(other, known) >= LEAST_OVERLAP]
    instead = f"{there[0].label} {_score(there[0]):.2f}" if there else "nothing"
    return f"expected {_describe(known)}, but found {instead}"


def _describe(prediction: Prediction) -> str:
    score = "" if prediction.score is None else f" {prediction.score:.2f}"
    if prediction.box is None:
        return f"{prediction.label}{score}"
    left, top, right, bottom = prediction.box
    return f"{prediction.label}{score} at ({(left + right) / 2:.2f}, {(top + bottom) / 2:.2f})"
