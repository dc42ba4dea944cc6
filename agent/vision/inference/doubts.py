"""Where a loaded model's metadata says too little, or says what has no effect."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent.models.metadata.merge import Metadata
from agent.system.logs import log
from agent.vision.inference.preprocess import Preparation, takes_pixels
from backends.contract import Spec
from decoders.evidence import Decoder, Fact, describe_guess, is_from_ultralytics

SCALING_KEYS = ("pixel_max", "mean", "std")
# Each of these is among a model's facts if it was acted on. Exporters write none of them.
OPTIONAL_KEYS = (
    *(*SCALING_KEYS, "pad", "crop_fraction", "scores", "coordinates", "box_format", "columns"),
    *("branches", "reg_max", "cell_offset", "anchors", "scale_x_y", "no_object", "depth_values"),
)


def guessed_scaling(
    input: Spec, decoder: Decoder, how: Preparation, metadata: Mapping[str, Any]
) -> list[str]:
    """No trial shows what range a network wants: it gives plausible results for several."""
    told = is_from_ultralytics(metadata) or metadata.keys() & SCALING_KEYS
    if told or decoder.knows_scaling or takes_pixels(input):
        return []
    low, high = ((level - how.mean[0]) / how.std[0] for level in (0, how.pixel_max))
    keys = "`pixel_max`, `mean` and `std` (for -1 to 1, `mean: 0.5` and `std: 0.5`)"
    return [describe_guess(f"its input's scale is from {low:.3g} to {high:.3g}", keys)]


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
