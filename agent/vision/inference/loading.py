"""Loading a candidate, and for one-off commands the best candidate that loads."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from agent.config import defaults
from agent.errors import ModelError
from agent.models.discovery import find_candidates
from agent.models.metadata.merge import read_beside
from agent.protocol.ipc import Candidate
from agent.system.logs import log
from agent.vision.inference.model import Model
from backends.contract import BackendError, Builder, NotBuiltError, Options
from backends.table import BACKENDS, import_backend

DEFAULT_CONF = 0.25
FORK_SECONDS = 120


class AbsentError(ModelError):
    """This board has no such hardware or runtime."""


def check_present(candidate: Candidate, pinned: bool) -> str | None:
    """Raise AbsentError if this board lacks the backend, unless that is pinned.

    A pinned backend is tried anyway, as containers hide what probes look for. The probe's
    complaint, if any, is then returned.
    """
    absent = import_backend(candidate.backend).probe()
    if absent and not pinned:
        raise AbsentError(f"{candidate.file} needs {candidate.backend}: {absent}")
    return absent


def load(
    candidate: Candidate,
    options: Options,
    pinned: bool,
    guard: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Model:
    absent = check_present(candidate, pinned)
    try:
        return Model(candidate, options, guard)
    except ModelError as error:
        if absent and absent not in str(error):
            raise ModelError(f"{error} ({absent})") from error
        raise


def build(candidate: Candidate, options: Options) -> None:
    """Build with the metadata that loading will use, since `imgsz` fixes a dynamic input."""
    options = replace(options, metadata=read_beside(candidate.file, candidate.root).values)
    cast(Builder, import_backend(candidate.backend)).build(candidate.file, options)


def load_best(
    path: Path | str,
    backend: str = "auto",
    conf: float = DEFAULT_CONF,
    iou: float = 0.7,
    backend_options: Mapping[str, Any] | None = None,
    cache_dir: Path | None = None,
    quiet: bool = False,  # If set, assumptions are not logged.
) -> Model:
    cache_dir = cache_dir or defaults.state_dir() / "cache"
    failures: list[ModelError] = []
    candidates = find_candidates(Path(path), backend)
    for candidate in candidates:
        settings = (backend_options or {}).get(candidate.backend) or {}
        options = Options(conf, iou, settings=settings, cache_dir=cache_dir)
        try:
            if BACKENDS[candidate.backend].accelerator and candidate is not candidates[-1]:
                _try_in_fork(candidate, options, pinned=backend != "auto")
            model = _load_or_build(candidate, options, pinned=backend != "auto")
        except ModelError as error:
            failures.append(error)
            continue
        for failure in failures:
            if not isinstance(failure, AbsentError):
                log.warning("fell back", backend=candidate.backend, cause=str(failure))
        for guess in () if quiet else model.guesses:
            log.warning(guess, code="model_guessed")
        return model
    real = [failure for failure in failures if not isinstance(failure, AbsentError)]
    raise real[0] if real else ModelError("\n".join(map(str, failures)))


def _try_in_fork(candidate: Candidate, options: Options, pinned: bool) -> None:
    """Load it in a fork first, so that a crash or a hang does not stop the next candidate."""
    from agent.system.isolate import isolated

    def attempt() -> tuple[()]:
        with suppress(Exception):  # the real load will raise it again
            Model(candidate, options).close()
        return ()

    check_present(candidate, pinned)
    if threading.active_count() == 1:  # or the fork might wait for another thread's lock
        for fault in isolated(candidate.backend, attempt, FORK_SECONDS):
            raise ModelError(f"{candidate.file} on {candidate.backend}: {fault.detail}")


def _load_or_build(candidate: Candidate, options: Options, pinned: bool) -> Model:
    try:
        try:
            return load(candidate, options, pinned)
        except NotBuiltError:
            log.info("building, which can take minutes", backend=candidate.backend)
            build(candidate, options)
            return load(candidate, options, pinned)
    except BackendError as error:
        raise ModelError(f"{candidate.file}: {error}") from error
