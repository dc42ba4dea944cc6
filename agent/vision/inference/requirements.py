"""What the sources' settings ask of a model."""

from collections.abc import Iterable, Sequence

from agent.config.requirements import Requirement, first_unmet
from agent.config.sources import Source
from agent.errors import UnsuitedError
from agent.vision.inference.loading import DEFAULT_CONF
from agent.vision.inference.model import Model
from agent.vision.sources.open import is_images
from agent.vision.tracking.scene import score_floor
from decoders.results import Thresholds


def is_tracked(source: Source) -> bool:
    if source.track is not None:
        return source.track
    return bool(source.zones or source.lines) or not is_images(source)


def loosest_thresholds(sources: Iterable[Source]) -> tuple[float, float]:
    """Return a `conf` and `iou` that suit all these sources, for a runtime's own NMS."""
    confs, ious = [], []
    for source in sources:
        conf = DEFAULT_CONF if source.detect.conf is None else source.detect.conf
        confs.append(score_floor(source, conf, is_tracked(source)))
        ious.append(source.detect.iou)
    return min(confs, default=DEFAULT_CONF), max(ious, default=Thresholds().iou)


def conf_in_force(source: Source, model: Model, label: str = "") -> float:
    """Return the score from which a result is reported."""
    choices = source.detect.class_conf.get(label), source.detect.conf, model.conf, DEFAULT_CONF
    return next(conf for conf in choices if conf is not None)


def labels_of_use(source: Source) -> set[str] | None:
    """Return the labels that a source is there to find. None means all."""
    if source.detect.classes:
        return set(source.detect.classes)
    rules = source.counters().values()
    if rules and all(rule.classes for rule in rules):
        return {label for rule in rules for label in rule.classes or ()}
    return None


def check(model: Model, required: Sequence[Requirement]) -> None:
    if reason := first_unmet(required, model.info.task, model.labels):
        raise UnsuitedError(f"{model.file} {reason}")
