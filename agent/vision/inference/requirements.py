"""What the sources' settings ask of a model."""

from collections.abc import Iterable

from agent.config.fields import unknown
from agent.config.sources import Source
from agent.errors import ModelError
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
    """The `conf` and `iou` that serve all these sources, for runtimes that do NMS themselves."""
    confs, ious = [], []
    for source in sources:
        conf = DEFAULT_CONF if source.detect.conf is None else source.detect.conf
        confs.append(score_floor(source, conf, is_tracked(source)))
        ious.append(source.detect.iou)
    return min(confs, default=DEFAULT_CONF), max(ious, default=Thresholds().iou)


def check_labels(model: Model, sources: Iterable[Source]) -> None:
    used = {label for source in sources for label in source.labels()}
    if missing := sorted(used - set(model.labels)):
        raise ModelError(
            f"{model.info.name} lacks a label that the settings use: "
            + unknown("label", missing[0], model.labels)
        )
