"""What passes between the supervisor and the worker: pickles, over a private socket pair."""

import pickle
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agent.protocol.messages import Event
from agent.protocol.topics import DEFAULT_MODEL

if TYPE_CHECKING:
    from agent.config.requirements import Requirement
    from agent.config.sources import Source
    from agent.protocol.views import KnownViews, ViewFault

HEADER = struct.Struct("!I")  # the length of the pickle that follows


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body


@dataclass(frozen=True)
class Candidate:
    """One way to run a model: a file and a backend."""

    file: Path
    backend: str
    root: Path  # the model directory: metadata is looked for from the file's folder up to here
    name: str  # unless the metadata gives one
    digest: str  # SHA-256; its start is the version, unless the metadata gives one


@dataclass(frozen=True)
class ModelInfo:
    """The `model` field of messages."""

    name: str
    version: str
    task: str
    backend: str


SourceProblem = Literal[
    "source_down", "source_black", "source_frozen", "source_damaged", "source_starved"
]


@dataclass(frozen=True)
class SourceState:
    state: Literal["up", "down", "ended"]
    problem: "SourceProblem | ViewFault | None" = None
    message: str = ""
    # When the fault began, by the monotonic clock. Before it is a problem, it is only suspected.
    onset: float | None = None
    transform: list[list[float]] | None = None  # of a moved view, as in messages.Problem

    @property
    def fault(self) -> str | None:
        """The source's problem, if that keeps it from counting correctly."""
        return None if self.problem == "source_damaged" else self.problem

    @property
    def may_have_moved(self) -> bool:
        """Whether the camera may have moved, so that its privacy masks may be out of place."""
        if self.fault:  # A starved source does not say what the check of its view suspects.
            return self.fault in ("source_moved", "source_starved")
        return self.onset is not None


@dataclass(frozen=True, kw_only=True)
class Numbered:
    """A request or its answer, which share an id. A loaded model has the id of its `Load`."""

    id: int = 0


# To the worker.


@dataclass(frozen=True)
class Setup:
    """The first message to a new worker."""

    sources: Mapping[str, "Source"]
    resume: Mapping[str, tuple[int, float]]  # the index and time of the last frame handled
    next_track_id: int
    hang_timeout: float
    load_timeout: float
    keep_frames: bool = True  # which `Load.compare` needs
    certificates: Mapping[str, str] = field(default_factory=dict)  # fingerprints, by address
    views: Mapping[str, "KnownViews"] = field(default_factory=dict)  # by source


@dataclass(frozen=True)
class Load(Numbered):
    """Check a candidate beside the serving model, then switch. Answered by Loaded or Refused."""

    candidate: Candidate
    room: int  # bytes that the worker may take up in all
    pinned: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    cache_dir: Path | None = None
    known_answers: Path | None = None
    # The model must meet all the requirements of at least one of these lists.
    required: Sequence[Sequence["Requirement"]] = ()
    compare: bool = False  # it must find again what the serving model was sure of
    name: str = DEFAULT_MODEL  # It replaces the model of this name, and no other.
    # For this long, it never runs at the same time as another model that is suspected of a crash.
    isolation_seconds: float = 0
    may_assume: bool = False  # it may serve although a fact about it is unsettled


@dataclass(frozen=True)
class Compare(Numbered):
    """Compare a serving model with the one before it, on the first frames that show something.

    The id is that of the serving model. It is answered by Compared, unless that model goes first.
    """

    previous: Load


@dataclass(frozen=True)
class Unload:
    """No source uses this model any more."""

    name: str


@dataclass(frozen=True)
class Configure(Numbered):
    """Change to these settings between two frames. Answered by Configured."""

    sources: Mapping[str, "Source"]


@dataclass(frozen=True)
class Exercise(Numbered):
    """Infer once on the warm-up picture. Answered by Exercised."""

    name: str = DEFAULT_MODEL


@dataclass(frozen=True)
class Watch:
    """Render every result of these sources for a while, whatever their `publish` mode."""

    sources: Sequence[str]
    seconds: float


@dataclass(frozen=True)
class TakeSnapshot(Numbered):
    """Answered by Snapshot."""

    source: str
    annotated: bool


@dataclass(frozen=True)
class TakeSample(Numbered):
    """Answered by Sample."""

    source: str


@dataclass(frozen=True)
class RecordClip(Numbered):
    """Record from now on, with a margin on each side. Answered by Clip."""

    source: str
    seconds: float


@dataclass(frozen=True)
class StopClip:
    source: str


@dataclass(frozen=True)
class ReadHealth(Numbered):
    """Answered by Health."""


Request = (
    Setup
    | Load
    | Compare
    | Unload
    | Configure
    | Exercise
    | Watch
    | TakeSnapshot
    | TakeSample
    | RecordClip
    | StopClip
    | ReadHealth
)

# From the worker.


@dataclass(frozen=True)
class Alive:
    """A sign of life. Unless another follows within `seconds`, the worker has hung in `doing`."""

    seconds: float
    doing: str
    model: int | None = None  # the one that it is working on


@dataclass(frozen=True)
class Failed:
    """The worker cannot go on, and must be replaced."""

    reason: str
    model: int | None = None  # the one that hung or failed
    # These are the names of all the models that were stuck, as one that hangs can block others.
    suspects: frozenset[str] = frozenset()


@dataclass(frozen=True)
class AtWork:
    """Names the only models that can crash the worker until the next such message."""

    names: frozenset[str]


@dataclass(frozen=True)
class Loading:
    """Work on a `Load` begins. Until now, its candidate could not bring the worker down."""

    model: int


@dataclass(frozen=True)
class Unloaded:
    """A serving model was closed, as when it had to make room for its successor."""

    model: int


@dataclass(frozen=True)
class Loaded(Numbered):
    """The model now serves, so every later result of its sources comes from it."""

    model: ModelInfo
    labels: Sequence[str]
    buffer_bytes: int
    note: str | None = None  # It says why the model was not compared.
    guesses: Sequence[str] = ()  # They say what is assumed, if `may_assume` allowed it.
    uncompared: bool = False  # it can be compared, but there were no frames to do so yet


@dataclass(frozen=True)
class Compared(Numbered):
    blind: str | None = None  # If the model missed too much, this says what.
    note: str | None = None  # why it could not be compared after all


@dataclass(frozen=True)
class Refused(Numbered):
    # absent: no such hardware or runtime. needs_restart: it may load in a new worker.
    kind: Literal["absent", "failed", "unsuited", "blind", "not_built", "needs_restart"]
    reason: str


@dataclass(frozen=True)
class Configured(Numbered):
    """The settings have changed. Earlier reports used the old ones, and later ones the new."""


@dataclass(frozen=True)
class Exercised(Numbered):
    started: float  # by the monotonic clock, which both processes share
    finished: float


@dataclass(frozen=True)
class Health(Numbered):
    backends: Sequence[str]  # those that this board has
    accelerator: Mapping[str, float]


@dataclass(frozen=True)
class Snapshot(Numbered):
    source: str
    jpeg: bytes | None  # None before the first frame


@dataclass(frozen=True)
class Sample(Numbered):
    """The latest frame, and what the model found in it. See messages.Sample and SampleItem."""

    jpeg: bytes = b""  # empty if there is no frame
    whole_size: bool = False
    thumbnail: bytes = b""
    uncertainty: float = 0
    names: Sequence[str] = ()
    labels: Sequence[list[float]] = ()
    keypoints: int | None = None
    top_class: str | None = None


@dataclass(frozen=True)
class Clip(Numbered):
    video: bytes = b""  # an MP4, with the margins
    start: float = 0  # the time of the frame with which the clip itself begins
    lead: float = 0  # how many seconds into the video that is
    failure: str | None = None


@dataclass(frozen=True)
class SourceChanged:
    source: str
    state: SourceState


@dataclass(frozen=True)
class CertificateAccepted:
    """An `rtsps://` camera has shown this certificate, and is to show the same one from now on."""

    address: str
    fingerprint: str


@dataclass(frozen=True)
class ViewsChanged:
    source: str
    views: "KnownViews"


@dataclass(frozen=True)
class Observed:
    """What a source shows now. Sent when that changes, or something happens."""

    source: str
    at: float  # by the wall clock
    events: Sequence[Event]
    present: Mapping[str, int]
    zones: Mapping[str, Mapping[str, int]]
    snapshot: bytes | None = None
    alerts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in force, by zone


@dataclass(frozen=True)
class Processed:
    """One frame. It carries its own events, so that a restart neither loses nor repeats them."""

    source: str
    index: int
    time: float
    captured: float
    size: tuple[int, int]
    dropped: int
    started: float  # by the monotonic clock
    stages: Mapping[str, float]  # seconds by stage; none if the motion gate skipped the frame
    next_track_id: int
    result: bytes | None  # the task's fields, as a JSON object, if they are to be published
    observed: Observed | None
    model: int = 0
    work: Mapping[str, int] = field(default_factory=dict)  # counts of tiles and crops
    skipped: int = 0  # by the motion gate since the last report, this frame included

    @property
    def seconds(self) -> float:
        """Return the time that the source's own model took, or 0 if it did not run."""
        ran = "infer" in self.stages
        return sum(self.stages.values()) - self.stages.get("classify", 0) if ran else 0


@dataclass(frozen=True)
class CropClassified:
    """A second stage has classified one crop."""

    name: str
    model: int
    started: float
    seconds: float


Answer = Loaded | Refused | Configured | Exercised | Health | Snapshot | Sample | Clip
Report = (
    Alive
    | Failed
    | AtWork
    | Loading
    | Unloaded
    | SourceChanged
    | CertificateAccepted
    | ViewsChanged
    | Observed
    | Processed
    | CropClassified
    | Compared
    | Answer
)
