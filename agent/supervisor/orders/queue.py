"""The device's one queue of orders: in the order of signing, and one probation at a time."""

from typing import TYPE_CHECKING

from agent.supervisor.broker.status import Status

if TYPE_CHECKING:
    from agent.supervisor.orders.lifecycle import Lifecycle


class Queue:
    def __init__(self, status: Status) -> None:
        self.members: list[Lifecycle] = []  # each has one order at most
        self.current: Lifecycle | None = None  # the one whose turn it is
        self._status, self._changed = status, status.changed

    def is_next(self, member: "Lifecycle") -> bool:
        """An order that has to wait for something lets later ones pass, and an urgent one leads."""
        ready = [m for m in self.members if m.is_pending and not (m.change and m.change.is_waiting)]
        return self.current is None and member is min(ready, key=_place, default=None)

    def begin_turn(self, member: "Lifecycle") -> None:
        self.current = member
        self._status.on_probation = True
        self._changed.fire()

    def end_turn(self, member: "Lifecycle") -> None:
        if self.current is member:
            self.current = None
            self._status.end_probation()
        self._changed.fire()

    def reconsider_after(self, serial: int) -> None:
        """An order has come late, and those signed after it may have failed for the lack of it."""
        for member in self.members:
            if (job := member.job) and job.code == "unsuited" and job.serial > serial:
                again = {"state": "checking", "reason": None, "code": None, "attempts": 0}
                member.accept(job.model_copy(update=again))


def _place(member: "Lifecycle") -> tuple[bool, int]:
    is_urgent = member.change is not None and member.change.is_urgent
    return not is_urgent, member.job.serial if member.job else 0
