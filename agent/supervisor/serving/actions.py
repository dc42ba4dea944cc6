"""What the serving machine asks its driver to do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.models.record import Record, Stored
from agent.protocol import ipc, messages
from agent.signing.orders import BundleRef


@dataclass(frozen=True)
class Load:
    """Answered by `ipc.Loaded` or `ipc.Refused`, unless the worker is lost."""

    id: int
    candidate: ipc.Candidate
    known_answers: Path | None = None
    update: bool = False
    compare: bool = False
    turn_seconds: float = 0


@dataclass(frozen=True)
class Unload:
    pass


@dataclass(frozen=True)
class RestartWorker:
    reason: str


@dataclass(frozen=True)
class Build:
    """Answered by `Built`."""

    candidate: ipc.Candidate


@dataclass(frozen=True)
class ReadRecord:
    """Answered by `RecordRead` or `ReadFailed`."""

    last_try: bool = False  # if it fails again, the file is set aside as damaged


@dataclass(frozen=True)
class Save:
    """Answered by `Saved` or `SaveFailed`."""

    record: Record


@dataclass(frozen=True)
class Prune:
    """Delete all downloads and all other models. Answered by `Pruned`."""

    keep: Collection[str]


@dataclass(frozen=True)
class Fetch:
    id: int
    bundle: BundleRef
    held: Stored | None  # a stored copy, which saves the download if it is whole


@dataclass(frozen=True)
class CopyLocal:
    id: int


@dataclass(frozen=True)
class Examine:
    id: int
    stored: Stored


Prepare = Fetch | CopyLocal | Examine  # each is answered by `Prepared` or `PrepareFailed`


@dataclass(frozen=True)
class Cancel:
    id: int  # of a `Prepare`


@dataclass(frozen=True)
class WakeAt:
    """Answered by `Tick`. It replaces the one before."""

    time: float


@dataclass(frozen=True)
class Show:
    """All that the rest of the daemon may know, whenever any of it changes."""

    model: messages.Model | None = None
    labels: Sequence[str] = ()
    buffer_bytes: int = 0
    problems: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # subject: code, message
    state: messages.ModelState | None = None  # None until the record has been looked for
    wanted: bool = True  # a source uses it
    on_trial: bool = False  # a new model has yet to get its verdict
    guesses: Sequence[str] = ()


WorkerAction = Load | Unload | ipc.Exercise | RestartWorker | Build
Action = WorkerAction | ReadRecord | Save | Prune | Prepare | Cancel | WakeAt | Show
