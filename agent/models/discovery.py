"""Finding the model files under a path, and the backends that could run each."""

import fnmatch
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from agent.errors import ModelError
from agent.protocol.ipc import Candidate
from backends.table import BACKENDS, Entry

MAX_FILES = 2000
MAX_DEPTH = 3  # of subfolders
VERSION_DIGITS = 12  # of a digest, where a model has no version
SAVED_MODEL_NOTES = ("fingerprint.pb", "keras_metadata.pb")  # named like graphs, but are none
LABEL_FILES = ("labels.txt", "classes.txt", "labelmap.txt", "label_map.txt", "coco_labels.txt")
METADATA = (
    "metadata.yaml",
    "metadata.yml",
    *LABEL_FILES,
    "*.names",
    "*.cfg",
    "config.json",
    "preprocessor_config.json",
)
WEIGHTS = ("*.bin", "*.data", "*_data")  # kept apart from the network


def find_candidates(
    path: Path,
    backend: str = "auto",
    name: str | None = None,
    digest: Callable[[Path], str] | None = None,
) -> list[Candidate]:
    """List every way to run the model at `path`, best first. `digest` defaults to SHA-256."""
    if is_server(path):
        return [_on_server(path, backend, name)]
    files = list_files(path)
    root = path.parent if files == [path] else path
    name = name or (path.stem if files == [path] else path.absolute().name)
    models = list(filter(_is_model, files))
    if backend == "auto":
        # The checkpoint that an export was made from often lies beside it, and is no fallback.
        models = [file for file in models if not is_code(file.name)] or models
    pairs = [
        (file, runner)
        for runner, entry in BACKENDS.items()
        if runner == backend or (backend == "auto" and entry.automatic)
        for file in models
        if runner in backends_for(file.name)
    ]
    if not pairs:
        raise ModelError(_why_no_model(path, files, backend))
    digests = {file: _digest(file, digest or sha256) for file in {file for file, _ in pairs}}
    return [Candidate(file, runner, root, name, digests[file]) for file, runner in pairs]


def backends_for(name: str) -> list[str]:
    """Return the backends for a file of this name. `a_edgetpu.tflite` is not just any `.tflite`."""
    claims = {runner: _claim(entry, name) for runner, entry in BACKENDS.items()}
    strongest = max(claims.values())
    return [runner for runner, claim in claims.items() if claim and claim == strongest]


def is_code(name: str) -> bool:
    """Tell whether loading a model file of this name can run any program."""
    return any(BACKENDS[runner].code for runner in backends_for(name))


def is_server(path: Path | str) -> bool:
    """Tell whether this is the URL of a model on a Triton server, which may have become a Path."""
    return str(path).startswith(("http:/", "https:/", "grpc:/"))


def model_parts(file: Path) -> list[Path]:
    """Return a model file and, in formats that keep them apart, the file of its weights."""
    suffixes = {BACKENDS[runner].weights for runner in backends_for(file.name)}
    return [file, *(file.with_suffix(suffix) for suffix in suffixes if suffix)]


def list_files(folder: Path) -> list[Path]:
    """List a model's files, nearest first. Hidden ones, such as rsync's, are skipped."""
    files: list[Path] = []
    level = [folder]
    try:
        if folder.is_file():
            return [folder]
        for _ in range(MAX_DEPTH + 1):
            entries = [e for d in level for e in sorted(d.iterdir()) if not e.name.startswith(".")]
            if len(files) + len(entries) > MAX_FILES:
                raise ModelError(f"{folder} holds over {MAX_FILES} files; name the model's folder")
            files += [entry for entry in entries if entry.is_file()]
            level = [entry for entry in entries if entry.is_dir()]
    except FileNotFoundError as error:
        raise ModelError(f"{error.filename} does not exist") from error
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}") from error
    return files


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    try:
        with file.open("rb") as stream:
            while block := stream.read(1 << 16):
                digest.update(block)
    except OSError as error:
        raise ModelError(f"{file}: {error.strerror}") from error
    return digest.hexdigest()


def contents_digest(files: Mapping[str, Path]) -> str:
    """Return one digest of these files' names and bytes."""
    return combined_digest({name: sha256(file) for name, file in files.items()})


def combined_digest(digests: Mapping[str, str]) -> str:
    return text_digest(json.dumps(digests, sort_keys=True))


def check_content(file: Path) -> None:
    """Refuse what failed downloads leave behind, in plainer words than a runtime would use."""
    if not is_server(file):
        for part in model_parts(file):
            _check_part(part)


def _check_part(file: Path) -> None:
    try:
        with file.open("rb") as stream:
            start = stream.read(256).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
            size = stream.seek(0, os.SEEK_END)
    except OSError as error:
        raise ModelError(f"{file}: {error.strerror}") from error
    if size == 0:
        raise ModelError(f"{file} is empty; copy or download it again")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{file} is a Git LFS pointer, not a model; run `git lfs pull`")
    if start.startswith((b"<!doctype html", b"<html", b"<head")):
        raise ModelError(f"{file} is an HTML page, not a model; download it again")


def _claim(entry: Entry, name: str) -> int:
    """Return the length of the entry's longest pattern that matches this name, or 0."""
    return max((len(p) for p in entry.files if fnmatch.fnmatch(name.lower(), p)), default=0)


def _is_model(file: Path) -> bool:
    named_so = bool(backends_for(file.name)) and file.name not in SAVED_MODEL_NOTES
    return named_so and all(part.is_file() for part in model_parts(file))


def _digest(file: Path, digest: Callable[[Path], str]) -> str:
    digests = [digest(part) for part in model_parts(file)]
    return digests[0] if len(digests) == 1 else text_digest("".join(digests))


def text_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _on_server(url: Path, backend: str, name: str | None) -> Candidate:
    if any(mark in str(url) for mark in "@?") or backends_for(url.name):
        # The URL is not shown, as it may hold a secret.
        raise ModelError(
            "a model's URL must be that of a Triton server, such as http://host:8000/model, "
            "with no password; download a model file first"
        )
    if backend not in ("auto", "triton"):
        raise ModelError(f"a model on a server runs on the backend triton, not {backend}")
    return Candidate(url, "triton", url, name or url.name, text_digest(str(url)))


def _why_no_model(path: Path, files: list[Path], backend: str) -> str:
    for file in files:
        runners = backends_for(file.name)
        if backend == "auto" and _is_model(file) and not BACKENDS[runners[0]].automatic:
            return f"{file} runs only if you ask for it; add --backend {runners[0]}"
    for file in files:
        if missing := [part for part in model_parts(file) if not part.is_file()]:
            return f"{file} is no model without its weights; copy {missing[0].name} beside it"
    entries = BACKENDS.values() if backend == "auto" else [BACKENDS[backend]]
    patterns = ", ".join(dict.fromkeys(pattern for entry in entries for pattern in entry.files))
    what = "is not a model file" if path.is_file() else "holds no model file"
    return f"{path} {what}{'' if backend == 'auto' else f' for {backend}'}; expected {patterns}"


def model_files(model: Path) -> list[Path]:
    """List the files that make up a model, given its directory or one file in it."""
    if (files := list_files(model)) != [model]:
        return [f for f in files if backends_for(f.name) or matches(f.name, (*METADATA, *WEIGHTS))]
    try:
        beside = sorted(f for f in model.parent.iterdir() if not f.name.startswith("."))
    except OSError as error:
        raise ModelError(f"{model.parent}: {error.strerror}") from error
    own = {part.name for part in model_parts(model)}
    own |= {f"{model.name}.data", f"{model.name}_data", f"{model.stem}.data"}
    return [f for f in beside if (f.name in own or matches(f.name, METADATA)) and f.is_file()]


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)
