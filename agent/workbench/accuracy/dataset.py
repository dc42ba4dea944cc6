"""A set of pictures, with or without labels."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agent.errors import AgentError
from agent.vision.sources.inputs.images import SUFFIXES


class DatasetError(AgentError):
    """The text names the file and, where there is one, the line."""


class Labelled(NamedTuple):
    class_id: int
    box: tuple[float, float, float, float]  # left, top, width, height
    crowd: bool = False  # a region of many objects, where detections are neither right nor wrong
    area: float | None = None  # of the outline, where that is known


class Dataset(NamedTuple):
    pictures: dict[Path, list[Labelled]]
    names: dict[int, str]  # empty if the labels use the model's class ids
    in_fractions: bool = False  # boxes are fractions of their picture, not pixels
    model_labelled: bool = False  # the labels are a model's answers, and may be wrong


def find_pictures(folder: Path) -> list[Path]:
    """Return the pictures in a folder and below it, hidden ones aside."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        found += [file for file in files if file.suffix.lower() in SUFFIXES]
    if not found:
        raise DatasetError(f"{folder} holds no pictures")
    return sorted(found)


def spread(files: Sequence[Path], limit: int | None) -> list[Path]:
    """Pick up to `limit` files evenly, as neighbours are often frames of one video."""
    count = min(limit or len(files), len(files))
    return [files[index * len(files) // count] for index in range(count)]
