"""What the serving machine is told. The worker's own reports, from `ipc`, are events too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agent.models.record import Record
from agent.protocol import ipc
from agent.supervisor.serving.release import Release

# For a lost worker: this model alone, this or another that was at work too, or another.
Blame = Literal["sole", "shared", "none"]


@dataclass(frozen=True)
class Tick:
    """The first event, and the answer to `WakeAt`."""


@dataclass(frozen=True)
class Stopping:
    """The last event before a clean stop or a restart."""


@dataclass(frozen=True)
class Reloaded:
    """The settings were read again, and may now suit a model that was refused."""


@dataclass(frozen=True)
class Usage:
    """What the settings in force ask of this model. Until it is told, it is the only one."""

    wanted: bool = True  # if not, it is loaded only for an order's trial
    shared: bool = False  # other models serve from the same worker


@dataclass(frozen=True)
class SettingsOnTrial:
    """While they are, no model's trial begins. If both were undone, the rest might not match."""

    now: bool


@dataclass(frozen=True)
class OrderOffered:
    payload: bytes  # not verified yet


@dataclass(frozen=True)
class LocalFilesSeen:
    """The files that the settings name were looked at for the first time, changed or settled."""

    source: str
    fingerprint: str
    settled: bool


@dataclass(frozen=True)
class LocalFilesMissing:
    """The model that the settings name could not be pulled."""

    reason: str


@dataclass(frozen=True)
class WorkerStarted:
    pass


@dataclass(frozen=True)
class WorkerLost:
    reason: str
    model: int | None = None  # the one that the worker named, if it had the time
    blame: Blame = "sole"


@dataclass(frozen=True)
class Built:
    candidate: ipc.Candidate
    failure: str | None


@dataclass(frozen=True)
class RecordRead:
    record: Record
    releases: Sequence[Release]
    damage: str | None = None  # why the record is a new one


@dataclass(frozen=True)
class ReadFailed:
    reason: str


@dataclass(frozen=True)
class Saved:
    record: Record


@dataclass(frozen=True)
class SaveFailed:
    record: Record
    reason: str


@dataclass(frozen=True)
class Pruned:
    pass


@dataclass(frozen=True)
class Downloading:
    id: int
    progress: float | None  # None once the whole bundle is there


@dataclass(frozen=True)
class Prepared:
    id: int
    release: Release


@dataclass(frozen=True)
class PrepareFailed:
    id: int
    reason: str


WorkerEvent = WorkerStarted | WorkerLost | Built | ipc.Report
DiskEvent = RecordRead | ReadFailed | Saved | SaveFailed | Pruned
PrepareEvent = Downloading | Prepared | PrepareFailed
LocalEvent = LocalFilesSeen | LocalFilesMissing
DaemonEvent = Tick | Stopping | Reloaded | Usage | SettingsOnTrial
Event = DaemonEvent | OrderOffered | LocalEvent | WorkerEvent | DiskEvent | PrepareEvent
