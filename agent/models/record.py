"""What a device remembers about models: `models.json` in its state directory."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from agent.protocol.messages import OrderState

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class Stored(_Part):
    """A model that the device holds."""

    key: Digest  # its folder: the SHA-256 of its bundle or, for a local model, `contents`
    contents: Digest  # of its files' names and bytes
    name: str
    version: str | None = None  # a deployed model's
    source: str | None = None  # a local model's path or URL
    copied: bool = True  # if not, it is served from `source`

    @property
    def deployed(self) -> bool:
        return self.source is None


class Job(_Part):
    """The last order that was verified, and how far it has got."""

    payload: str
    serial: int
    state: OrderState
    reason: str | None = None
    attempts: int = 0

    @property
    def finished(self) -> bool:
        return self.state in ("active", "rejected", "rolled_back")


class Suspect(_Part):
    """Local files whose trial did not end well."""

    fingerprint: str
    attempts: int
    reason: str


class Record(_Part):
    format: Literal[1] = 1
    serials: dict[str, int] = {}  # the highest, by key id
    spent: list[int] = []  # earlier ones, as a serial from the future is dropped from `serials`
    active: Stored | None = None
    previous: Stored | None = None
    job: Job | None = None
    suspect: Suspect | None = None

    @property
    def bundle(self) -> str | None:
        """The SHA-256 of the deployed bundle that the device starts with."""
        return self.active.key if self.active and self.active.deployed else None
