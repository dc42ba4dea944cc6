"""What a kind of order supplies to the lifecycle."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from agent.errors import AgentError
from agent.protocol.messages import OrderState
from agent.signing.key_lists import KeyLists, ListName
from agent.signing.minisign import PublicKey
from agent.signing.orders import Addressed, OrderError
from agent.supervisor.orders.record import Job, RecordKeeper

if TYPE_CHECKING:
    from agent.supervisor.orders.lifecycle import Lifecycle

Progress = Callable[[float | None], None]  # told the share that is downloaded, and then None


class OrderFailedError(AgentError):
    """The code `unsuited` means that an order of another kind could have made this one fit."""

    def __init__(self, reason: str, code: str | None = None) -> None:
        super().__init__(reason)
        self.code = code


class RestartNeeded(Exception):
    """A kind's `run` raises this when the launcher must choose the release again."""


class Change:
    """The steps that carry out one order. An AgentError from `fetch` or `apply` rejects it."""

    is_waiting = False  # It waits for a download or another order, so others may go first.
    is_urgent = False  # The device's start waits for it, so it goes before all others.
    is_needless = False  # `fetch` has found that nothing has to be applied.
    has_probation = True  # It has none if there is nothing better to go back to.
    worked_before: Collection[str] | None = None  # These sources worked before it restarted us.
    note: str | None = None  # The operator sees this with the verdict.
    code: str | None = None  # Programs read this in place of the note.

    async def fetch(self, progress: Progress) -> None:
        """Get all that it needs, while the device runs as before."""

    async def apply(self) -> None:
        """Check it, and then switch to it."""

    def is_proven(self) -> bool:
        """Tell whether it has passed any test of its own yet. Raises OrderFailedError."""
        return True

    def kept(self) -> Mapping[str, Any]:
        """Return the fields to write to the record with the verdict, once it has passed."""
        return {}

    async def settle(self) -> None:
        """Make the device run what the record says, which undoes whatever was not kept."""

    async def clean_up(self) -> None:
        """Delete what the verdict has made needless."""


class Kind(ABC):
    slot: ClassVar[str] = "job"  # the field of the record that holds its order
    record: RecordKeeper[Any]

    @abstractmethod
    def change(self, job: Job) -> Change: ...

    async def run(self, lifecycle: "Lifecycle") -> None:
        """Do the work that falls between orders, until cancelled."""
        await asyncio.Future()


class SignedKind(Kind):
    """Takes signed orders from `<topic>/desired`, and answers on `<topic>/state`."""

    topic: str
    order_type: ClassVar[type[Addressed]]
    key_list: ClassVar[ListName] = "trusted"
    changes_keys: ClassVar[bool] = False  # if so, it is carried out before others are verified
    has_heard_order = False  # on `desired`, since this process started

    def signers(self, keys: KeyLists, payload: bytes) -> Sequence[PublicKey]:
        """Return the keys that may have signed this order. Raises OrderError."""
        if not (allowed := keys.named(self.key_list)):
            setting = f"updates.{self.key_list}_keys"
            raise OrderError(f"remote updates are off; set {setting} on the device")
        return allowed

    def check_address(self, order: Any) -> None:
        """Raises OrderError if it was signed for another topic."""

    def check_timing(self, order: Any) -> None:
        """Raises OrderError if it would undo a change that its sender knew nothing of."""

    def inherit_nothing(self) -> None:
        """Note that the broker holds no order of this kind that an earlier board had in force."""

    def first_state(self, order: Any) -> OrderState:
        return "checking"

    def state(self) -> Mapping[str, Any]:
        """Return further fields for its `state` topic."""
        return {}
