"""What the serving machine is told. The worker's own reports, from `ipc`, are events too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agent.protocol import ipc
from agent.supervisor.serving.release import Release
from agent.supervisor.serving.trial import Trial

# A lost worker is blamed on this model alone, on it and others that were running, or not on it.
Blame = Literal["sole", "shared", "none"]


@dataclass(frozen=True)
class Tick:
    """The time has come that the machine asked for."""


@dataclass(frozen=True)
class Usage:
    """The settings have changed, so a candidate that was refused may suit them now."""

    wanted: bool = True  # if not, it is loaded only for a trial
    shared: bool = False  # other models serve from the same worker


@dataclass(frozen=True)
class Held:
    """The releases to serve, best first."""

    releases: Sequence[Release] = ()
    missing: str | None = None  # It says why the preferred model is not among them.
    reference: Release | None = None  # the first has yet to be compared with this one
    may_assume: Sequence[str] = ()  # the keys of releases that serve even with unsettled facts


@dataclass(frozen=True)
class OnTrial:
    trial: Trial | None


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


Event = Tick | Usage | Held | OnTrial | WorkerStarted | WorkerLost | Built | ipc.Report
