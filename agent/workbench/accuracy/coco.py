"""Data sets in COCO's JSON format."""

import os
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from agent.workbench.accuracy.dataset import Dataset, DatasetError, Labelled

MAX_BYTES = 200_000_000


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False
    area: FiniteFloat | None = None


class _Category(BaseModel):
    id: int
    name: str


class _Document(BaseModel):
    images: list[_Image] = Field(min_length=1)
    annotations: list[_Annotation] = []
    categories: list[_Category]


def read_coco(file: Path, pictures: Path | None) -> Dataset:
    document = _read(file)
    folder = pictures or _picture_folder(file, document.images[0].file_name)
    files = {image.id: folder / image.file_name for image in document.images}
    names = {category.id: category.name for category in document.categories}
    labels: dict[Path, list[Labelled]] = {picture: [] for picture in files.values()}
    for index, note in enumerate(document.annotations):
        if note.image_id not in files or note.category_id not in names:
            raise DatasetError(f"{file}: annotations.{index} names an unknown image or category")
        found = Labelled(note.category_id, note.bbox, note.iscrowd, note.area)
        labels[files[note.image_id]].append(found)
    return Dataset(labels, dict(sorted(names.items())))


def _read(file: Path) -> _Document:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise DatasetError(f"{file} is over the limit of {MAX_BYTES:,} bytes")
        return _Document.model_validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise DatasetError(f"{file}: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "not COCO JSON"
        raise DatasetError(f"{file}: {place}: {first['msg']}") from None


def _picture_folder(file: Path, first: str) -> Path:
    """Try the layouts of Roboflow, CVAT and COCO itself (annotations/instances_val2017.json)."""
    here, split = file.absolute().parent, file.stem.rpartition("_")[2]
    for root in (here, here.parent):
        for folder in (root, root / split, root / "images", root / "images" / split):
            if os.path.isfile(folder / first):  # noqa: PTH113 - it bears any name
                return folder
    raise DatasetError(f"cannot find {first!r} near {file}; name its folder with --images")
