"""What the sources' settings ask of a model."""

from collections.abc import Collection, Iterable, Mapping

from agent.config.fields import unknown
from agent.config.sources import Source
from agent.errors import ModelError
from agent.vision.inference.loading import DEFAULT_CONF
from agent.vision.inference.model import Model
from agent.vision.sources.open import is_images
from agent.vision.tracking.scene import score_floor
from decoders.objects import TASKS
from decoders.results import Thresholds


def is_tracked(source: Source) -> bool:
    if source.track is not None:
        return source.track
    return bool(source.zones or source.lines) or not is_images(source)


def loosest_thresholds(sources: Iterable[Source]) -> tuple[float, float]:
    """The `conf` and `iou` that serve all these sources, for runtimes that do NMS themselves."""
    confs, ious = [], []
    for source in sources:
        conf = DEFAULT_CONF if source.detect.conf is None else source.detect.conf
        confs.append(score_floor(source, conf, is_tracked(source)))
        ious.append(source.detect.iou)
    return min(confs, default=DEFAULT_CONF), max(ious, default=Thresholds().iou)


def conf_in_force(source: Source, model: Model, label: str = "") -> float:
    """The score from which a result is reported."""
    choices = source.detect.class_conf.get(label), source.detect.conf, model.conf, DEFAULT_CONF
    return next(conf for conf in choices if conf is not None)


def labels_of_use(source: Source) -> set[str] | None:
    """The labels that a source is there to find. None means all."""
    if source.detect.classes:
        return set(source.detect.classes)
    rules = [*source.zones.values(), *source.lines.values()]
    if rules and all(rule.classes for rule in rules):
        return {label for rule in rules for label in rule.classes or ()}
    return None


def check_task(model: Model, sources: Mapping[str, Source]) -> None:
    for name, source in sources.items():
        if (source.zones or source.lines) and model.info.task not in TASKS:
            raise ModelError(
                f"{model.file} has the task `{model.info.task}`, which gives no boxes for the "
                f"zones and lines of {name}; use a detector, or remove them from the settings"
            )


def check_windows(model: Model, source: Source) -> None:
    task = model.info.task
    for key in ("tiles", "classify"):
        if getattr(source, key) and task not in TASKS:
            raise ModelError(
                f"{model.file} has the task `{task}`, but `{key}` needs boxes; "
                f"use a detector, or remove `{key}` from the settings"
            )
    if source.crop and task not in (*TASKS, "classify"):
        raise ModelError(
            f"{model.file} has the task `{task}`, whose map must cover the whole frame; "
            "remove `crop` from the settings"
        )


def check_classifier(model: Model, name: str, sources: Iterable[Source]) -> None:
    """Whether it can give the attributes that the sources expect of the model of that name."""
    for source in sources:
        for attribute in (a for a, each in source.classify.items() if each.model == name):
            if model.info.task != "classify":
                raise ModelError(
                    f"{model.file} has the task `{model.info.task}`, but the attribute "
                    f"`{attribute}` needs a classifier"
                )
            used = {label for r in source.conditionals() for label in r.when.get(attribute, ())}
            _check_has(model, used)


def check_sources(model: Model, sources: Collection[Source]) -> None:
    """Whether it can take their crops and tiles, and has the labels that they name."""
    for source in sources:
        check_windows(model, source)
    _check_has(model, {label for source in sources for label in source.labels()})


def _check_has(model: Model, used: set[str]) -> None:
    if missing := sorted(used - set(model.labels)):
        raise ModelError(
            f"{model.file} lacks a label that the settings use: "
            + unknown("label", missing[0], model.labels)
        )
