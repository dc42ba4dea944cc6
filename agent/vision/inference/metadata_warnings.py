"""Warning of the keys in `metadata.yaml` that have no effect on its model."""

from collections.abc import Mapping
from pathlib import Path

from agent.models.metadata.merge import Metadata
from agent.system.logs import log
from agent.vision.inference.preprocess import SCALING_KEYS
from backends.contract import Spec
from decoders.evidence import Fact

# Each of these is among a model's facts if it was acted on. Exporters write none of them.
OPTIONAL_KEYS = (
    *(*SCALING_KEYS, "pad", "crop_fraction", "scores", "coordinates", "box_format", "columns"),
    *("branches", "reg_max", "cell_offset", "anchors", "scale_x_y", "no_object", "depth_values"),
    *("first_class", "objectness", "spare_class"),
)


def warn_of_idle_keys(
    file: Path, metadata: Metadata, facts: Mapping[str, Fact], input: Spec
) -> None:
    given = {key: path for key, path in metadata.sources.items() if path.stem.lower() == "metadata"}
    idle = [key for key in OPTIONAL_KEYS if key in given and key not in facts]
    if "imgsz" in given and tuple(metadata.values["imgsz"]) != input.picture_size:
        idle.append("imgsz")
    for key in idle:
        cause = "it does not apply to this kind of model"
        if key in SCALING_KEYS:
            cause = "it takes plain pixels, and any scaling is compiled in"
        elif key == "imgsz":
            cause = "its size is fixed at {} by {}".format(*input.picture_size)
        elif key in ("pad", "crop_fraction"):
            cause = f"`resize` is {facts['resize'].value}"
        log.warning(f"{given[key]}: `{key}` has no effect on {file.name}: {cause}")
