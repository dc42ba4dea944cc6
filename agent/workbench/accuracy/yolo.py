"""Data sets in the YOLO format: a data.yaml, and a text file of labels for each picture."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

from agent.config.textfiles import TextFileError, read_text, read_yaml
from agent.workbench.accuracy.dataset import Dataset, DatasetError, Labelled, find_pictures

MAX_FRACTION = 1.05  # labelling tools let boxes stray a little past the edge


def read_yolo(file: Path, split: str) -> Dataset:
    content = read_yaml(file)
    names = class_names(file, content.get("names"))
    entries = content.get(split)
    if not entries:
        raise DatasetError(f"{file} has no `{split}:` line naming its pictures")
    pictures = [
        picture
        for entry in (entries if isinstance(entries, list) else [entries])
        for picture in _pictures(_locate(file, str(content.get("path") or ""), str(entry)))
    ]
    poses = "kpt_shape" in content
    labels = {picture: read_labels(picture, names, poses) for picture in pictures}
    return Dataset(labels, names, True, model_labelled=_is_model_labelled(content))


def sampled_set(folder: Path) -> Path | None:
    """Return the data.yaml that `sample` wrote, if this is its folder or the `images` in that."""
    file = (folder.absolute().parent if folder.name == "images" else folder) / "data.yaml"
    with contextlib.suppress(TextFileError):
        if file.is_file() and _is_model_labelled(read_yaml(file)):
            return file
    return None


def _is_model_labelled(content: dict[str, Any]) -> bool:
    return str(content.get("model_labelled")).lower() in ("true", "yes")


def read_labels(picture: Path, names: dict[int, str], poses: bool = False) -> list[Labelled]:
    """Read a picture's objects. A picture with no label file has none."""
    file = label_file(picture)
    if not file.exists():
        return []
    objects = []
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        try:
            if words := line.split():
                objects.append(_parse_label(words, names, poses))
        except ValueError as error:
            raise DatasetError(f"{file}, line {number}: {error}") from None
    return list(dict.fromkeys(objects))  # a repeated line would count as an object missed


def _parse_label(words: list[str], names: dict[int, str], poses: bool) -> Labelled:
    try:
        class_id, *numbers = map(float, words)
    except ValueError:
        raise ValueError("expected numbers: class, x, y, width and height") from None
    if not class_id.is_integer() or class_id < 0 or (names and class_id not in names):
        raise ValueError(f"class {class_id:g} is not among the data set's `names`")
    numbers = numbers[:4] if poses else numbers
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(f"expected a class and a box or an outline, not {len(words)} numbers")
    if not all(math.isfinite(n) and 1 - MAX_FRACTION <= n <= MAX_FRACTION for n in numbers):
        raise ValueError("coordinates must be fractions of the picture, from 0 to 1")
    if len(numbers) > 4:  # an outline, or the corners of a rotated box
        xs, ys = numbers[::2], numbers[1::2]
        return Labelled(int(class_id), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = numbers
    if min(width, height) < 0:
        raise ValueError("a box cannot have a negative width or height")
    return Labelled(int(class_id), (x - width / 2, y - height / 2, width, height))


def label_file(picture: Path) -> Path:
    """Find a picture's label file: under `labels` in place of `images`, or else beside it."""
    beside = picture.absolute().with_suffix(".txt")
    head, found, tail = str(beside).rpartition("/images/")
    apart = Path(f"{head}/labels/{tail}")
    return apart if found and apart.exists() else beside


def class_names(file: Path, names: Any) -> dict[int, str]:
    try:
        pairs = enumerate(names) if isinstance(names, list) else (names or {}).items()
        return {int(class_id): str(name) for class_id, name in pairs}
    except (AttributeError, ValueError):
        raise DatasetError(f"{file}: `names` must be a list, or lines like `0: person`") from None


def _locate(file: Path, root: str, entry: str) -> Path:
    """Find an entry, though `path` may be another machine's, or Roboflow adds a needless `../`."""
    entry = entry.replace("\\", "/")
    places = [
        folder / relative
        for folder in (file.parent / root, file.parent)
        for relative in (entry, entry.removeprefix("../"))
    ]
    if found := next((place for place in places if os.path.exists(place)), None):  # noqa: PTH110
        return found
    raise DatasetError(f"{file} names {places[0]}, which does not exist; correct its `path:`")


def _pictures(place: Path) -> list[Path]:
    if place.is_dir():
        return find_pictures(place)
    lines = (line.strip().replace("\\", "/") for line in read_text(place).split("\n"))
    return [place.parent / line for line in lines if line]
