"""Inputs beside the picture that only tell its size, as RT-DETR's and PaddleDetection's do.

They are given the size of the model's own input, so that boxes come back in its pixels.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from backends.contract import Array, BackendError, Spec
from backends.shapes import only_input

# All these families are trained on stretched pictures.
IMPLIED = {"resize": "stretch"}
SHAPE = (1, 2)


def picture_name(dims: Mapping[str, Sequence[Any]]) -> str:
    """Return the name of the one input that is not a size."""
    return only_input([name for name in dims if not _is_size(name, dims[name])] or list(dims))


def values(dtypes: Mapping[str, Any], picture: Spec) -> dict[str, Array]:
    """Return what to feed each of the other inputs."""
    return {
        name: np.array([_pair(name.lower(), *picture.picture_size)], dtype)
        for name, dtype in dtypes.items()
        if name != picture.name
    }


def _is_size(name: str, dims: Sequence[Any]) -> bool:
    return len(dims) == 2 and dims[1] == 2 and bool(re.search("size|shape|scale", name.lower()))


def _pair(name: str, height: int, width: int) -> tuple[int, int]:
    if "scale" in name:
        return 1, 1
    if "shape" in name or height == width:
        return height, width
    if "orig_target_size" in name:
        return width, height
    raise BackendError(
        f"input {name} does not show which side comes first; name it `orig_target_sizes` for the "
        "width, or `im_shape` for the height"
    )
