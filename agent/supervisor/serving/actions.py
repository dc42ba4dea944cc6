"""What the serving machine asks its driver to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.config.requirements import Requirement
from agent.protocol import ipc


@dataclass(frozen=True)
class Load:
    """Load a candidate. The answer is `ipc.Loaded` or `ipc.Refused`, unless the worker is lost."""

    id: int
    candidate: ipc.Candidate
    known_answers: Path | None = None
    required: Sequence[Sequence[Requirement]] = ()
    compare: bool = False
    isolation_seconds: float = 0
    may_assume: bool = False


@dataclass(frozen=True)
class Compare:
    """Compare a serving model with the previous one. The answer, if any, is `ipc.Compared`."""

    id: int
    previous: Load


@dataclass(frozen=True)
class Unload:
    pass


@dataclass(frozen=True)
class RestartWorker:
    reason: str


@dataclass(frozen=True)
class Build:
    """Compile a candidate for its backend. The answer is `Built`."""

    candidate: ipc.Candidate


Action = Load | Compare | Unload | ipc.Exercise | RestartWorker | Build
