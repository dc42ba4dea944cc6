"""Putting a model in the store, and finding the ways to run it. Every call here blocks."""

from pathlib import Path

from agent.config.settings import Settings
from agent.errors import ModelError
from agent.models.bundle import KNOWN_ANSWERS
from agent.models.discovery import (
    combined_digest,
    find_candidates,
    is_code,
    is_server,
    model_files,
    sha256,
    text_digest,
)
from agent.models.store import Digests, Store, Stored
from agent.signing.orders import BundleRef
from agent.supervisor.serving.release import Release
from agent.system.logs import log


class ModelFiles:
    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings.state_dir)
        self._backend = settings.backend

    def unpack(self, archive: Path, bundle: BundleRef) -> Release:
        return self.examine_bundle(bundle, self.store.unpack(archive, bundle.sha256))

    def examine_bundle(self, bundle: BundleRef, digests: Digests) -> Release:
        contents = combined_digest(digests)
        model = Stored(
            key=bundle.sha256, contents=contents, name=bundle.name, version=bundle.version
        )
        return self.examine(model, digests)

    def copy(self, path: Path) -> Release:
        backend, digests = self._backend, None
        best = find_candidates(path, backend, digest=lambda file: "")[0]
        # A framework's checkpoint may be a whole tree of files that we know nothing of.
        if is_server(path) or is_code(best.file.name):
            key = text_digest("".join(each.digest for each in find_candidates(path, backend)))
        else:
            files = {file.relative_to(best.root).as_posix(): file for file in model_files(path)}
            try:
                digests = self.store.copy(files)
                key = combined_digest(digests)
            except OSError as error:
                log.warning("serving the model in place", cause=error.strerror)
                key = fingerprint(path)
        model = Stored(
            key=key, contents=key, name=best.name, source=str(path), copied=bool(digests)
        )
        return self.examine(model, digests)

    def examine(self, model: Stored, digests: Digests | None = None) -> Release:
        """`digests` are those of a copy that was just made, and save reading it again."""
        source = Path(model.source or model.name)
        folder = self.store.folder(model.key) if model.copied else source
        # A model given as a file is named without its suffix, and its copy stands for its folder.
        shown_as = str(source.parent if model.copied and source.name != model.name else source)
        # Two releases of one bundle are then different candidates.
        name = f"{model.name} {model.version}" if model.deployed else model.name
        known = (digests or self.store.digests(model.key)) if model.copied else {}

        def digest(file: Path) -> str:
            return known[file.relative_to(folder).as_posix()] if known else sha256(file)

        try:
            if model.copied and combined_digest(known) != model.contents:
                raise ModelError(f"the stored copy of {name} is damaged; check the card")
            candidates = find_candidates(folder, self._backend, name, digest)
        except ModelError as error:
            reason = str(error).replace(str(folder), shown_as)
            return Release(model, [], folder, shown_as, error=reason)
        answers = folder / KNOWN_ANSWERS
        # The verified listing is asked, so that a failing card cannot hide the known answers.
        has_answers = model.deployed and any(n.startswith(f"{KNOWN_ANSWERS}/") for n in known)
        return Release(model, candidates, folder, shown_as, answers if has_answers else None)


def fingerprint(path: Path) -> str:
    """Return a text that changes whenever the files do, without reading them."""
    try:
        stats = [(file, file.stat()) for file in model_files(path)]
    except (ModelError, OSError) as error:
        return text_digest(str(error))
    return text_digest(repr([(file, s.st_ino, s.st_size, s.st_ctime_ns) for file, s in stats]))
