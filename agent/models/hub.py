"""Fetching a model from Hugging Face, as `hf:OWNER/NAME[@REVISION][/FILE]`."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from agent.errors import ModelError
from agent.models.discovery import METADATA, backends_for, check_content, is_code, matches
from backends.contract import BackendError
from backends.library import Library, how_to_install

HUB = Library("Hugging Face's client", ("huggingface_hub",), how_to_install("hf"))
NAME = re.compile(r"(?:hf:)?(\w[\w.-]*/(\w[\w.-]*))(?:@([\w.-]+))?(?:/(.+))?", re.ASCII)
MAX_FILES_SHOWN = 8


def pull_hf(name: str, folder: Path) -> Path:
    """Fetch one model file and its metadata into a new directory in `folder`, and return that."""
    if not (match := NAME.fullmatch(name)):
        raise ModelError(f"{name!r} is not of the form hf:OWNER/NAME[@REVISION][/FILE]")
    repository, title, revision, wanted = match.groups()
    target = folder / "-".join(filter(None, [title, revision, wanted and Path(wanted).stem]))
    if target.exists():
        raise ModelError(f"{target} exists already; remove it to fetch the model again")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    client = HUB.load().HfApi()
    with _fetching(repository):
        info = client.model_info(repository, revision=revision, timeout=30)
    files = [sibling.rfilename for sibling in info.siblings or ()]
    model = _choose(repository, files, wanted)
    folder.mkdir(parents=True, exist_ok=True)
    # The model appears whole or not at all, and all of it from one commit.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        fetched = Path(scratch, "model")
        for file in (model, *(file for file in files if _belongs(file, model))):
            with _fetching(repository):
                client.hf_hub_download(repository, file, revision=info.sha, local_dir=fetched)
        shutil.rmtree(fetched / ".cache", ignore_errors=True)
        check_content(fetched / model)
        fetched.rename(target)
    return target


@contextlib.contextmanager
def _fetching(repository: str) -> Iterator[None]:
    try:
        with HUB.failures(f"fetch {repository}"):
            yield
    except BackendError as error:
        if isinstance(error.__cause__, HUB.load().errors.RepositoryNotFoundError):
            hint = "if it is private or gated, set HF_TOKEN"
            raise ModelError(f"Hugging Face has no {repository}; {hint}") from None
        raise ModelError(str(error)) from error


def _choose(repository: str, files: list[str], wanted: str | None) -> str:
    """Choose a model file, but never one that is code or that sends frames to a server."""
    runnable = [
        file
        for file in files
        if set(backends_for(name := PurePosixPath(file).name)) - {"triton"} and not is_code(name)
    ]
    if not runnable:
        raise ModelError(
            f"{repository} holds no file that runs without a framework; export it to ONNX, "
            "or look for a copy that has been"
        )
    plain = [file for file in runnable if PurePosixPath(file).name == "model.onnx"]
    choices = [file for file in runnable if file == wanted] if wanted else plain or runnable
    if len(choices) != 1:
        shown = ", ".join(map(repr, runnable[:MAX_FILES_SHOWN]))
        raise ModelError(f"name one of its model files, as hf:{repository}/FILE: {shown}")
    return choices[0]


def _belongs(file: str, model: str) -> bool:
    """Tell whether a file is the model's weights, or metadata in or above its folder."""
    path, main = PurePosixPath(file), PurePosixPath(model)
    weights = (f"{model}_data", f"{model}.data", str(main.with_suffix(".bin")))
    return file in weights or (path.parent in main.parents and matches(path.name, METADATA))
