"""Trying a model's files on the operator's machine, before any device is asked to."""

import contextlib
from collections.abc import Generator, Sequence
from pathlib import Path

from agent.errors import ModelError
from agent.protocol.ipc import Candidate
from agent.vision.inference.loading import AbsentError, load
from agent.vision.inference.model import Model
from backends.contract import NoRoomError, NotBuiltError, Options
from backends.table import BACKENDS

CONF = 0.1  # for runtimes that do NMS themselves


def loaded_here(candidates: Sequence[Candidate]) -> Generator[Model, None, None]:
    """Load each file that this machine can run, and close it before loading the next.

    Raises ModelError for a file that fails on every backend, or that leaves a fact unsettled. An
    accelerator's own file is skipped if it fails, since it may be meant for another chip.
    """
    by_file: dict[Path, list[Candidate]] = {}
    for candidate in candidates:
        by_file.setdefault(candidate.file, []).append(candidate)
    for ways in by_file.values():
        if model := _load_any(ways):
            with contextlib.closing(model):
                model.require_settled()
                yield model


def _load_any(ways: Sequence[Candidate]) -> Model | None:
    failures = []
    for candidate in ways:
        try:
            return load(candidate, Options(CONF), pinned=False)
        except (AbsentError, NotBuiltError, NoRoomError):
            continue
        except ModelError as error:
            if not BACKENDS[candidate.backend].accelerator:
                failures.append(error)
    if failures:
        raise failures[0]
    return None
