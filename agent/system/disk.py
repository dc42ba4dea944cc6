"""Writing to a card that may fill up, or lose its power.

The launcher imports this and must stay small, so `shutil` is loaded only where it is used.
"""

import errno
import os
from functools import partial
from pathlib import Path

SPARE_BYTES = 16_000_000  # left free, for the outbox and the device's records


def check_space(folder: Path, size: int, doing: str) -> None:
    import shutil

    free, needed = shutil.disk_usage(folder).free, size + SPARE_BYTES
    if free < needed:
        figures = f"{doing} takes {needed / 1e6:.0f} MB, and {free / 1e6:.0f} MB are free"
        raise OSError(errno.ENOSPC, f"not enough disk space: {figures}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def move_into_place(draft: Path, target: Path) -> None:
    """Rename a file or folder so that, after a power cut, it is there whole or not at all."""
    for path in [*draft.rglob("*"), draft]:
        sync(path)
    draft.replace(target)
    sync(target.parent)


def write_whole(file: Path, content: bytes, mode: int = 0o666) -> None:
    make_folder(file.parent)
    draft = file.with_name(f".{file.name}.draft")
    with open(draft, "wb", opener=partial(os.open, mode=mode)) as stream:
        stream.write(content)
    move_into_place(draft, file)


def remove(path: Path) -> None:
    import shutil

    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
