"""Checking a model and packing it as a release, for `model pack` and `deploy`."""

import contextlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.errors import AgentError, ModelError, SettingsError, UnsettledError
from agent.models import bundle
from agent.models.discovery import (
    VERSION_DIGITS,
    check_content,
    find_candidates,
    is_code,
    is_server,
    sha256,
)
from agent.models.metadata.merge import Metadata, read_beside
from agent.protocol.ipc import Candidate
from agent.signing.orders import MAX_TITLE, BundleRef, check_title
from agent.system.logs import log


@dataclass(frozen=True)
class Recipe:
    version: str | None = None
    pictures: Sequence[Path] = ()
    reference: Path | None = None
    check: bool = True

    def __post_init__(self) -> None:
        if self.reference and not self.pictures:
            raise SettingsError("--reference gives the answers for pictures; add --canary PICTURE")
        try:
            if self.version is not None:
                check_title(self.version)
        except ValueError as error:
            raise SettingsError(f"--version {error}") from None


@dataclass(frozen=True)
class Release:
    archive: Path
    ref: BundleRef
    backends: frozenset[str]  # The bundle has a file for each of these.

    def save(self, output: Path | None) -> Path:
        """Copy the bundle to a file, into a folder, or else into the current one."""
        name = re.sub(r"[^\w.+-]+", "_", f"{self.ref.name}-{self.ref.version}")[:60].lstrip(".-")
        name += ".zip" if self.archive.suffix == ".zip" else ".tar.gz"
        file = output if output and not output.is_dir() else Path(output or "", name)
        try:
            with contextlib.suppress(shutil.SameFileError):
                shutil.copyfile(self.archive, file)
        except OSError as error:
            raise AgentError(f"cannot write {file}: {error.strerror}; see --output") from error
        log.info("wrote the bundle", file=str(file), bytes=self.ref.size, sha256=self.ref.sha256)
        return file


def prepare(model: Path, recipe: Recipe, scratch: Path, lenient: bool = False) -> Release:
    """Pack a model, or take a bundle as it is. If `lenient`, wrong answers are only a warning."""
    archive, folder = scratch / "bundle.tar.gz", scratch / "unpacked"
    if bundle.is_packed(model):
        if recipe.pictures:
            raise SettingsError(f"{model} is packed already; give --canary to `model pack`")
        archive = model
    else:
        _pack(model, archive, recipe, scratch / "answers", lenient)
    bundle.unpack(archive, folder)
    try:
        backends = frozenset(candidate.backend for candidate in find_candidates(folder))
    except ModelError as error:
        raise ModelError(str(error).replace(str(folder), str(model))) from None
    if archive is model and recipe.check:
        _require_settled(folder, model)
    digest = sha256(archive)
    named = bundle.read_manifest(folder) or bundle.Manifest(
        _title(re.sub(r"(\.tar)?\.t?gz$", "", model.name)), digest[:VERSION_DIGITS]
    )
    version, size = recipe.version or named.version, archive.stat().st_size
    ref = BundleRef(name=named.name, version=version, size=size, sha256=digest)
    return Release(archive, ref, backends)


def _pack(model: Path, archive: Path, recipe: Recipe, answers: Path, lenient: bool) -> None:
    candidates = [] if is_server(model) else find_candidates(model)
    if not candidates or is_code(candidates[0].file.name):
        raise ModelError("devices take no model that is a URL or can run code; export it to ONNX")
    metadata = read_beside(candidates[0].file, candidates[0].root)
    if recipe.pictures:
        _record_answers(candidates, recipe, answers, poses="kpt_shape" in metadata.values)
    if recipe.check:
        metadata = metadata.over(_check(candidates, answers if recipe.pictures else None, lenient))
    name = _title(metadata.values.get("name", candidates[0].name))
    version = recipe.version or metadata.values.get("model_version")
    files = bundle.gather(model, answers if recipe.pictures else None)
    bundle.pack(files, archive, name, version and _title(version))


def _record_answers(
    candidates: list[Candidate], recipe: Recipe, answers: Path, poses: bool
) -> None:
    from agent.workbench.answer_recording import record
    from agent.workbench.load_check import loaded_here

    sources = find_candidates(recipe.reference) if recipe.reference else candidates
    # The plainest export is nearest to what was trained, so it comes first.
    models = loaded_here(sorted(sources, key=lambda candidate: candidate.file.suffix != ".onnx"))
    with contextlib.closing(models):
        model = next(models, None)
        if recipe.reference and not model:
            raise ModelError(f"{recipe.reference} cannot run on this machine; give an ONNX file")
        record(recipe.pictures, answers, model, poses)


def _check(candidates: list[Candidate], answers: Path | None, lenient: bool) -> Metadata:
    """Refuse a broken model, and return what those of its files that load say of it."""
    from agent.vision.checks.known_answers import MismatchError, verify
    from agent.workbench.load_check import loaded_here

    for candidate in candidates:
        check_content(candidate.file)
        read_beside(candidate.file, candidate.root)
    metadata = Metadata()
    for model in loaded_here(candidates):
        metadata = metadata.over(model.metadata)
        try:
            if answers:
                verify(model, answers)
        except MismatchError as error:
            if not lenient:
                raise
            log.warning(f"{error}. Devices that run this file will reject the bundle")
    return metadata


def _require_settled(unpacked: Path, archive: Path) -> None:
    """Refuse a finished bundle with unsettled facts. Devices judge whether it loads."""
    from agent.workbench.load_check import loaded_here

    candidates = [each for each in find_candidates(unpacked) if not is_code(each.file.name)]
    try:
        list(loaded_here(candidates))
    except UnsettledError as error:
        raise UnsettledError(str(error).replace(str(unpacked), str(archive))) from None
    except ModelError:
        pass


def _title(text: str) -> str:
    return "".join(char if char.isprintable() else "_" for char in text)[:MAX_TITLE] or "model"
