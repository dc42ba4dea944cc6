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
    """From a kind's `run`: the launcher must choose the release again."""


class Change:
    """One order on its way in. An AgentError from `fetch` or `apply` rejects it."""

    is_waiting = False  # for a download or for another order, so others may go before it
    is_urgent = False  # the device's start is waiting for it
    is_needless = False  # `fetch` has found that nothing has to be applied
    has_probation = True  # if not, there is nothing better to go back to
    worked_before: Collection[str] | None = None  # the sources, if that was before a restart
    note: str | None = None  # for the operator
    code: str | None = None  # of the note, for programs

    async def fetch(self, progress: Progress) -> None:
        """Get all that it needs, while the device runs as before."""

    async def apply(self) -> None:
        """Check it, and then switch to it."""

    def is_proven(self) -> bool:
        """A test of its own, beside that of the device's health. Raises OrderFailedError."""
        return True

    def kept(self) -> Mapping[str, Any]:
        """It has passed. These fields go into the record, in one write with the verdict."""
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
        """Whatever it has to do between orders, until cancelled."""
        await asyncio.Future()


class SignedKind(Kind):
    """Takes signed orders from `<topic>/desired`, and answers on `<topic>/state`."""

    topic: str
    order_type: ClassVar[type[Addressed]]
    key_list: ClassVar[ListName] = "trusted"
    changes_keys: ClassVar[bool] = False  # if so, it is carried out before others are verified
    has_heard_order = False  # on `desired`, since this process started

    def signers(self, keys: KeyLists, payload: bytes) -> Sequence[PublicKey]:
        """The keys that may have signed this order. Raises OrderError."""
        if not (allowed := keys.named(self.key_list)):
            setting = f"updates.{self.key_list}_keys"
            raise OrderError(f"remote updates are off; set {setting} on the device")
        return allowed

    def check_address(self, order: Any) -> None:
        """Raises OrderError if it was signed for another topic."""

    def check_timing(self, order: Any) -> None:
        """Raises OrderError if it would undo a change that its sender knew nothing of."""

    def first_state(self, order: Any) -> OrderState:
        return "checking"

    def state(self) -> Mapping[str, Any]:
        """Further fields for its `state` topic."""
        return {}
