"""The user's pictures, divided into those that calibrate a model and those that judge it."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from agent.errors import SourceError
from agent.system.logs import log
from agent.vision.sources.inputs.images import read_picture
from agent.workbench.accuracy.dataset import (
    Dataset,
    DatasetError,
    Labelled,
    find_pictures,
    spread,
)
from agent.workbench.accuracy.reading import read_dataset
from agent.workbench.optimise.graph import Size

FEWEST = 8
MOST_CALIBRATING, MOST_JUDGING, MOST_LABELLED = 32, 64, 100


class Pictures(NamedTuple):
    calibrating: list[Path]
    judging: Dataset  # with labels only if the user named a data set
    sizes: set[Size]  # of the site's pictures


def choose_pictures(site: Path, data: Path | None, scratch: Path) -> Pictures:
    sizes = {}
    for file in _files(site, MOST_CALIBRATING + MOST_JUDGING, scratch):
        try:
            picture = read_picture(file)
            sizes[file] = picture.height, picture.width
        except SourceError as error:
            log.warning("picture skipped", cause=str(error))
    if len(files := list(sizes)) < FEWEST:
        raise DatasetError(
            f"{site} gives {len(files)} pictures; at least {FEWEST} are needed, and 100 are better"
        )
    calibrating = spread(files, min(MOST_CALIBRATING, len(files) // 2))
    judging = Dataset({file: [] for file in files if file not in calibrating}, {})
    if data:
        judging = _labelled(data, calibrating, set(sizes.values()), scratch)
    return Pictures(calibrating, judging, set(sizes.values()))


def _files(site: Path, limit: int, scratch: Path) -> list[Path]:
    if site.is_dir():  # Its labels are not read, so a bad one cannot stop the run.
        return spread(find_pictures(site), limit)
    return list(read_dataset(site, "val", None, limit, scratch).pictures)


def _labelled(data: Path, calibrating: list[Path], sizes: set[Size], scratch: Path) -> Dataset:
    dataset = read_dataset(data, "val", None, MOST_LABELLED, scratch)
    if dataset.model_labelled:
        raise DatasetError(
            f"{data} is model-labelled, so it cannot tell accuracy; leave out --data"
        )
    used = {file.resolve() for file in calibrating}
    aspects = [width / height for height, width in sizes]
    pictures = {}
    for number, (file, labels) in enumerate(dataset.pictures.items()):
        if file.resolve() not in used:
            padded = scratch / f"labelled-{number}.jpg"
            try:
                height, width = _pad(file, min(aspects), max(aspects), padded)
            except SourceError as error:
                log.warning("picture skipped", cause=str(error))
                continue
            scale = (width, height) * 2 if dataset.in_fractions else (1,) * 4
            pictures[padded] = [_scaled(label, scale) for label in labels]
    if not any(pictures.values()):
        raise DatasetError(f"{data} has no labels, beyond the pictures that calibrate the model")
    return Dataset(pictures, dataset.names)


def _pad(file: Path, narrowest: float, widest: float, target: Path) -> Size:
    """Give a picture the site's shape, so that an input refitted to the site is judged fairly."""
    pixels = read_picture(file).bgr()
    height, width = pixels.shape[:2]
    more = max(0, round(width / widest) - height), max(0, round(height * narrowest) - width)
    padded = np.pad(pixels, [(0, more[0]), (0, more[1]), (0, 0)], constant_values=114)
    cv2.imwrite(str(target), padded, [cv2.IMWRITE_JPEG_QUALITY, 98])
    return height, width


def _scaled(label: Labelled, scale: tuple[int, ...]) -> Labelled:
    left, top, width, height = (side * by for side, by in zip(label.box, scale, strict=True))
    return label._replace(box=(left, top, width, height))
