"""A model that the device holds, with every way to run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.models.store import Stored
from agent.protocol.ipc import Candidate


@dataclass(frozen=True)
class Release:
    stored: Stored
    candidates: Sequence[Candidate]  # best first
    folder: Path
    shown_as: str  # stands for `folder` in messages, as the store's paths mean nothing to users
    known_answers: Path | None = None
    error: str | None = None  # why it has no candidates


Choice = tuple[Release, Candidate]
