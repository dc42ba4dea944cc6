"""The models in the state directory. Every call here blocks, and may raise OSError."""

import contextlib
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from agent.errors import ModelError
from agent.models import bundle
from agent.models.discovery import combined_digest, contents_digest, sha256
from agent.signing.orders import Digest
from agent.system import disk

Digests = dict[str, str]  # the SHA-256 of each file of a model, by its name


class Stored(BaseModel):
    """A model that the device holds."""

    model_config = ConfigDict(frozen=True)

    key: Digest  # its folder: the SHA-256 of its bundle or, for a local model, `contents`
    contents: Digest  # of its files' names and bytes
    name: str
    version: str | None = None  # a deployed model's
    source: str | None = None  # a local model's path or URL
    copied: bool = True  # if not, it is served from `source`

    @property
    def deployed(self) -> bool:
        return self.source is None


class Store:
    """Holds models. A record never names one whose files are incomplete or being deleted."""

    def __init__(self, state_dir: Path) -> None:
        self._models = state_dir / "models"
        self._incoming = state_dir / "incoming"

    def folder(self, key: str) -> Path:
        return self._models / key

    def digests(self, key: str) -> Digests:
        """Return the digests of a stored model's files, or none if any cannot be read."""
        with contextlib.suppress(ModelError, OSError):
            return _digests(self.folder(key))
        return {}

    def copy(self, files: Mapping[str, Path]) -> Digests:
        """Take in local files, by their names in the copy. Their combined digest is its key."""
        if any(self._models.glob("*")):  # A model that is already held is not copied again.
            key = contents_digest(files)
            if combined_digest(digests := self.digests(key)) == key:
                return digests
        with self._drafting() as draft:
            disk.check_space(draft, sum(f.stat().st_size for f in files.values()), "a copy")
            for name, file in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, draft / name)
            digests = _digests(draft)  # the files may have changed meanwhile
            self._move_in(draft, combined_digest(digests))
        return digests

    def download_file(self, key: str, size: int) -> Path:
        """Return the file to download a bundle into, and delete other unfinished downloads."""
        disk.make_folder(self._incoming)
        file = self._incoming / key
        self.clear_downloads(keep=file)
        file.touch()
        disk.check_space(self._incoming, size - file.stat().st_size, "the download")
        return file

    def clear_downloads(self, keep: Path | None = None) -> None:
        for file in self._incoming.glob("*"):
            if file != keep:
                disk.remove(file)

    def unpack(self, archive: Path, key: str) -> Digests:
        with self._drafting() as draft:
            bundle.unpack(archive, draft)
            digests = _digests(draft)
            self._move_in(draft, key)
        return digests

    def prune(self, keep: Collection[str]) -> None:
        for folder in self._models.glob("*"):
            if folder.name not in keep:
                disk.remove(folder)

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Path]:
        draft = self._models / "draft"
        disk.make_folder(self._models)
        disk.remove(draft)
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _move_in(self, draft: Path, key: str) -> None:
        disk.remove(self.folder(key))  # A folder of this name is either damaged or unused.
        disk.move_into_place(draft, self.folder(key))


def _digests(folder: Path) -> Digests:
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): sha256(file) for file in files}
