"""A model as it travels: a reproducible tar.gz of plain files, with a manifest first."""

import gzip
import io
import json
import os
import shutil
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from agent.errors import AgentError
from agent.models.discovery import (
    MAX_DEPTH,
    MAX_FILES,
    VERSION_DIGITS,
    contents_digest,
    is_code,
    list_files,
    model_files,
)
from agent.signing.orders import MAX_BUNDLE_BYTES, check_title
from agent.system.disk import check_space

SCHEMA = 1
MANIFEST = ".bundle.json"
KNOWN_ANSWERS = ".known-answers"
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_HEADER_BYTES = 32_768  # tarfile holds a header in memory, whatever size it claims


class BundleError(AgentError):
    """A bundle cannot be made or unpacked."""


@dataclass(frozen=True)
class Manifest:
    name: str
    version: str


def is_packed(path: Path) -> bool:
    return path.name.lower().endswith((".tar.gz", ".tgz")) and path.is_file()


def gather(model: Path, known_answers: Path | None = None) -> dict[str, Path]:
    """Return the files that go into this model's bundle, by their names in it."""
    root = model.parent if model.is_file() else model
    kept = [file for file in model_files(model) if not (is_code(file.name) or is_packed(file))]
    files = {file.relative_to(root).as_posix(): file for file in kept}
    if known_answers:
        files |= {f"{KNOWN_ANSWERS}/{file.name}": file for file in list_files(known_answers)}
    return files


def pack(files: Mapping[str, Path], archive: Path, name: str, version: str | None = None) -> None:
    """Write a bundle, whose bytes depend only on its contents.

    With no version, the start of the contents' digest is used.
    """
    version = version or contents_digest(files)[:VERSION_DIGITS]
    manifest = json.dumps({"schema": SCHEMA, "name": name, "version": version}).encode()
    limits = _Limits()
    try:
        with (
            archive.open("wb") as raw,
            gzip.GzipFile("", "wb", 6, raw, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w", format=tarfile.PAX_FORMAT) as tar,
        ):
            tar.addfile(limits.admit(_header(MANIFEST, len(manifest))), io.BytesIO(manifest))
            for path in sorted(files):
                with files[path].open("rb") as stream:
                    size = os.fstat(stream.fileno()).st_size
                    tar.addfile(limits.admit(_header(path, size)), stream)
    except OSError as error:
        raise BundleError(f"{error.filename or archive}: {error.strerror or error}") from error
    if archive.stat().st_size > MAX_BUNDLE_BYTES:
        raise BundleError(f"the bundle is over the limit of {MAX_BUNDLE_BYTES:,} bytes")


def unpack(archive: Path, folder: Path) -> None:
    """Fill a new or empty folder. After a failure the folder is gone."""
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with gzip.open(archive) as zipped:
                _extract(_Metered(zipped), folder)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
            raise BundleError(f"the bundle is no whole tar.gz ({error}); pack it again") from error
        except OSError as error:
            raise BundleError(f"cannot unpack the bundle: {error.strerror}") from error
        read_manifest(folder)
    except BundleError:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def read_manifest(folder: Path) -> Manifest | None:
    """Read an unpacked bundle's manifest. A bundle that was made with plain `tar` has none."""
    if not (folder / MANIFEST).is_file():
        return None
    try:
        with (folder / MANIFEST).open("rb") as stream:
            fields = json.loads(stream.read(MAX_HEADER_BYTES))
        if fields["schema"] != SCHEMA:
            raise BundleError("the bundle is of a newer format; upgrade edge-agent")
        return Manifest(check_title(fields["name"]), check_title(fields["version"]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BundleError("the bundle's manifest is damaged; pack it again") from None


class _Limits:
    """What a bundle may hold: the same for whoever packs and whoever unpacks."""

    def __init__(self) -> None:
        self._entries = self._bytes = 0

    def admit(self, entry: tarfile.TarInfo) -> tarfile.TarInfo:
        path, shown = PurePosixPath(entry.name), f"the bundle's entry {entry.name[:100]!r}"
        self._entries += 1
        self._bytes += entry.size
        if path.is_absolute() or ".." in path.parts:
            raise BundleError(f"{shown} leaves the model's directory")
        if not (entry.isfile() or entry.isdir()) or entry.issparse() or entry.size < 0:
            raise BundleError(f"{shown} is a link or a special file; only plain files are allowed")
        if len(path.parts) > MAX_DEPTH + 1:
            raise BundleError(f"{shown} lies over {MAX_DEPTH} folders deep")
        if entry.isfile() and is_code(path.name):
            raise BundleError(f"{shown} is in a format that can run code; export it, as to ONNX")
        if self._entries > MAX_FILES:
            raise BundleError(f"the bundle is over the limit of {MAX_FILES:,} files")
        if self._bytes > MAX_UNPACKED_BYTES:
            raise BundleError(f"the bundle unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit")
        return entry


class _Metered:
    """A stream that gives out no more bytes than it has been allowed."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self.allowance = MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if self.allowance <= 0:
            raise BundleError(f"the bundle has a header of over {MAX_HEADER_BYTES:,} bytes")
        block = self._stream.read(size)
        self.allowance -= len(block)
        return block


def _extract(stream: _Metered, folder: Path) -> None:
    limits = _Limits()
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as tar:
        while entry := tar.next():
            if limits.admit(entry).isfile():
                stream.allowance = entry.size + MAX_HEADER_BYTES
                _write(cast(IO[bytes], tar.extractfile(entry)), entry, folder)
            stream.allowance = MAX_HEADER_BYTES
    stream.read(MAX_HEADER_BYTES)  # past the padding, to gzip's checksum


def _write(content: IO[bytes], entry: tarfile.TarInfo, folder: Path) -> None:
    check_space(folder, entry.size, f"unpacking {entry.name[:100]!r}")
    file = folder / entry.name
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            shutil.copyfileobj(content, stream)
    except FileExistsError:
        raise BundleError(f"the bundle holds {entry.name[:100]!r} twice") from None


def _header(path: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path)  # owned by nobody in particular, and dated 1970
    entry.size = size
    return entry
