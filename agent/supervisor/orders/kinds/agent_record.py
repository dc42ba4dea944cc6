"""What a device remembers of its upgrades, and what the launcher tells the release that it starts.

The installed launcher may be years older than this code, so no field here may change its meaning.
"""

import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from agent import __version__
from agent.supervisor.orders.record import Record
from agent.upgrades import launcher


class Release(BaseModel, frozen=True):
    key: Annotated[str, Field(pattern=f"^{launcher.KEY}$")]
    version: str
    installed: str  # the version of the installed release when this one came


class Trial(BaseModel, frozen=True):
    """The release that the launcher is to try, while the record's job is on `probation`."""

    release: Release | None  # None for the installed one
    patience: float  # seconds in which it must start
    deadline: float  # seconds in which it must reach a verdict
    previous: Release | None  # the one that a revert would return to afterwards
    sources: list[str]  # those that worked before
    backends: dict[str, str]  # of each model that served before
    fallbacks: list[str]  # the models that were already served by a second choice


class AgentRecord(Record):
    """`orders` holds the order that installed `previous`, under that release's key."""

    active: Release | None = None  # None for the installed one
    previous: Release | None = None
    trial: Trial | None = None


class Launch(BaseModel, frozen=True):
    state_dir: Path | None = None  # where the launcher looked
    installed: str = __version__
    key: str | None = None  # of the release that runs
    trial: int | None = None  # the serial of the order for which it is on probation
    failure: str | None = None  # why the launcher gave up the release that was on probation
    damage: str | None = None  # why the active release could not be started

    @classmethod
    def current(cls) -> "Launch":
        return cls.model_validate_json(os.environ.get(launcher.FACTS, "{}"))
