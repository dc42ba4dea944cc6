"""The folder of samples: pictures, their labels in YOLO's format, a data.yaml and a list."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import yaml

from agent.config.textfiles import read_text, read_yaml
from agent.errors import AgentError
from agent.fleet.sample.camera import Example
from agent.system.disk import make_folder, write_whole
from agent.workbench.accuracy.yolo import class_names, label_file, sampled_set

NOTE = """\
# Made by `edge-agent sample`. The labels are a model's own answers, and hold its mistakes.
# Once you have corrected them, remove the line `model_labelled`.
"""


class SampleFolder:
    def __init__(self, path: Path) -> None:
        self._path, self._data, self._images = path, path / "data.yaml", path / "images"
        if self._data.exists() and not sampled_set(path):
            raise AgentError(
                f"{self._data} is not model-labelled, and a model's labels would be mixed with "
                "true ones; choose another --output"
            )

    def pictures(self, device: str, source: str) -> list[Path]:
        """List the pictures that earlier runs took from this camera."""
        own = re.compile(re.escape(_safe(f"{device}_{source}")) + r"_\d{8}T\d{9}Z")
        return [file for file in self._all_pictures() if own.fullmatch(file.stem)]

    @staticmethod
    def objects_in(picture: Path) -> int:
        labels = label_file(picture)
        return len(read_text(labels).splitlines()) if labels.exists() else 0

    def add(self, device: str, source: str, example: Example) -> Path:
        """The picture is written after its labels, so that one which is there is complete."""
        now = datetime.now(timezone.utc)
        name = f"{_safe(f'{device}_{source}')}_{now:%Y%m%dT%H%M%S}{now.microsecond // 1000:03}Z"
        folder = self._images / _safe(example.top_class) if example.top_class else self._images
        with self._writing():
            ids = self._describe(example)
            if example.names:
                rows = ((ids[label], *numbers) for label, numbers in example.labels)
                text = "".join(
                    " ".join(f"{n:.5f}".rstrip("0").rstrip(".") for n in row) + "\n" for row in rows
                )
                write_whole(self._path / "labels" / f"{name}.txt", text.encode())
            write_whole(folder / f"{name}.jpg", example.jpeg)
        self.write_list()
        return folder / f"{name}.jpg"

    def write_list(self) -> None:
        """List the pictures that are there now, since the user may have removed some."""
        with self._writing():
            lines = (f"./{file.relative_to(self._path)}\n" for file in self._all_pictures())
            write_whole(self._path / "pictures.txt", os.fsencode("".join(lines)))

    def _describe(self, example: Example) -> dict[str, int]:
        """Update data.yaml. A class keeps its id, though the device's model may change."""
        old = read_yaml(self._data) if self._data.exists() else {}
        names = class_names(self._data, old.get("names")) or dict(enumerate(example.names))
        for name in dict.fromkeys(example.names):
            if name not in names.values():
                names[max(names) + 1] = name
        content: dict[str, Any] = {"model_labelled": True, "train": "images", "val": "images"}
        if example.keypoints:
            content["kpt_shape"] = [example.keypoints, 3]
        if not old or names != class_names(self._data, old.get("names")) or content.keys() - old:
            content = {**content, **old, "model_labelled": True, "names": names}
            text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
            write_whole(self._data, (NOTE + text).encode())
        return {name: number for number, name in reversed(names.items())}

    def _all_pictures(self) -> list[Path]:
        return sorted(self._images.rglob("[!.]*.jpg"))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """One at a time, as several cameras may be sampled into one folder at once."""
        try:
            make_folder(self._path)
            with (self._path / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise AgentError(f"cannot write in {self._path}: {error.strerror}") from error


def _safe(text: str) -> str:
    """Make a device's text safe to use as a file's name."""
    return re.sub(r"[^\w-]", "_", text)[:80]
