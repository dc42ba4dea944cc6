"""Reading whatever a user gives as a data set: labels in either format, pictures or a video."""

from pathlib import Path

from agent.vision.sources.inputs.images import SUFFIXES
from agent.workbench.accuracy.coco import read_coco
from agent.workbench.accuracy.dataset import Dataset, DatasetError, find_pictures, spread
from agent.workbench.accuracy.yolo import read_labels, read_yolo, sampled_set

VIDEO_FRAMES = 200  # unless a limit is given


def read_dataset(
    path: Path, split: str, images: Path | None, limit: int | None, scratch: Path
) -> Dataset:
    """Read a data set of any kind. The frames of a video are saved in `scratch`."""
    path = sampled_set(path) or path
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in SUFFIXES:
        files = find_pictures(path) if path.is_dir() else [path]
        dataset = Dataset({file: read_labels(file, {}) for file in files}, {}, in_fractions=True)
    elif suffix == ".json":
        dataset = read_coco(path, images)
    elif suffix in (".yaml", ".yml") or not _is_binary(path):
        dataset = read_yolo(path, split)
    else:
        from agent.workbench.accuracy.video import extract_frames

        dataset = Dataset({f: [] for f in extract_frames(path, limit or VIDEO_FRAMES, scratch)}, {})
    chosen = spread(list(dataset.pictures), limit)
    return dataset._replace(pictures={file: dataset.pictures[file] for file in chosen})


def _is_binary(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return b"\0" in stream.read(1 << 16)
    except OSError as error:
        raise DatasetError(f"{file}: {error.strerror}") from error
