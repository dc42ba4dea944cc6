"""Hugging Face's `config.json` and `preprocessor_config.json`, as model metadata."""

import json
from pathlib import Path
from typing import Any

from agent.config.textfiles import read_text
from agent.errors import ModelError

TASKS = {"ForObjectDetection": "detect", "ForImageClassification": "classify"}
# These warp a picture to their input from this size up, and crop it below.
CONVNEXT_WARP_SIZE = 384
CONVNEXT_CROP_FRACTION = 224 / 256


def read_config(file: Path) -> dict[str, Any]:
    config = _read_json(file)
    kinds = str(config.get("architectures"))
    task = next((task for ending, task in TASKS.items() if ending in kinds), None)
    values = {"names": config.get("id2label"), "task": task}
    if task == "classify":
        problem = config.get("problem_type") or "single_label_classification"
        independent = problem == "multi_label_classification"
        values |= {"problem_type": problem, "scores": "independent" if independent else None}
    return values


def read_preprocessor(file: Path) -> dict[str, Any]:
    config = _read_json(file)
    try:
        # Older files leave out what their processor does by default.
        factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
        values = {"pixel_max": round(255 * float(factor), 6), **_sizing(config)}
    except (TypeError, ValueError, KeyError, ArithmeticError):
        raise ModelError(f"{file}: `size`, `crop_size` or `rescale_factor` is wrong") from None
    if config.get("do_normalize", True):
        values |= {"mean": config.get("image_mean"), "std": config.get("image_std")}
    return values


READERS = {"config.json": read_config, "preprocessor_config.json": read_preprocessor}


def _sizing(config: dict[str, Any]) -> dict[str, Any]:
    size = config.get("size")
    if size is None:
        return {}
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
    if isinstance(size, dict) and "shortest_edge" not in size:
        height, width = (size.get(side) or size[f"max_{side}"] for side in ("height", "width"))
    else:
        height = width = size["shortest_edge"] if isinstance(size, dict) else size
        if "detr" in kind or "yolos" in kind or "max_size" in config:
            # They keep each picture's shape. Buffers are fixed here, so take the common 4:3.
            return {"imgsz": [height, int(height * 4 / 3)], "resize": "stretch"}
    if ("crop_pct" in config or "convnext" in kind) and height < CONVNEXT_WARP_SIZE:
        fraction = height / int(height / (config.get("crop_pct") or CONVNEXT_CROP_FRACTION))
        return {"imgsz": [height, width], "resize": "crop", "crop_fraction": fraction}
    if config.get("do_center_crop", "crop_size" in config) and (crop := config.get("crop_size")):
        sides = [crop["height"], crop["width"]] if isinstance(crop, dict) else [crop, crop]
        return {"imgsz": sides, "resize": "crop", "crop_fraction": min(sides[0] / height, 1)}
    return {"imgsz": [height, width], "resize": "stretch"}


def _read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{file} is not valid JSON ({error}); download it again") from None
    return content if isinstance(content, dict) else {}
