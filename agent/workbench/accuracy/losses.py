"""What one model lost against another, and whether that is too much."""

from typing import NamedTuple

from agent.workbench.accuracy.scoring import Score, Scores

MIN_OBJECTS = 10  # with fewer, one box more or less swings the score
COLLAPSE = 0.5  # a size or class that loses over this share of its score fails by itself


class Loss(NamedTuple):
    what: str  # "overall", "small objects" or "class person"
    before: float  # mAP50-95 of the reference
    after: float
    objects: int
    fails: bool


def find_losses(scores: Scores, reference: Scores, tolerance: float) -> list[Loss]:
    """List the scores that fell by more than the tolerance: overall first, then by their fall."""

    def fell(before: Score, after: Score) -> bool:
        return round(before.map50_95 - after.map50_95, 4) > tolerance

    before, after = _parts(reference), _parts(scores)
    losses = [
        Loss(what, old.map50_95, new.map50_95, new.objects, new.map50_95 < old.map50_95 * COLLAPSE)
        for (what, old), new in zip(before.items(), after.values(), strict=True)
        if old.objects >= MIN_OBJECTS and fell(old, new)
    ]
    losses.sort(key=lambda loss: loss.after - loss.before)
    old, new = reference.overall, scores.overall
    if fell(old, new):
        losses.insert(0, Loss("overall", old.map50_95, new.map50_95, new.objects, fails=True))
    return losses


def _parts(scores: Scores) -> dict[str, Score]:
    return {
        **{f"{size} objects": score for size, score in scores.sizes.items()},
        **{f"class {name}": score for name, score in scores.classes.items()},
    }
