"""What became of an order, as its sender reads it from the `state` topic beside it."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from agent.fleet.order_topics import Report
from agent.signing.orders import Addressed

UNDER_WAY = ("downloading", "checking", "probation")
FAILURES = ("rejected", "rolled_back", "refused", "superseded")
VERDICTS = ("active", *FAILURES)
NEVER_HEARD_OF = "the broker has never heard of it; check the id"
COMPARING = "the comparison is pending: it goes back if the model proves to be blind"


@dataclass(frozen=True)
class Outcome:
    """`state` is the device's own word, or else one of the sender's:

    - `waiting`, `offline`: the order is on the broker, and has had no answer
    - `refused`: the order failed verification
    - `superseded`: somebody sent a newer one
    - `timed_out`: the device began, and gave no verdict in time
    - `skipped`: no order was sent
    - `reverted`: a rollout that failed took the change back
    """

    state: str
    reason: str = ""
    progress: float | None = None
    comparing: bool = False  # it is `active`, but may yet be `rolled_back`

    @property
    def failed(self) -> bool:
        return self.state in (*FAILURES, "timed_out")


def read_outcome(state: Report | None, order: Addressed, payload: bytes) -> Outcome | None:
    """Return what became of this order, or None if the state does not mention it."""
    if state is None:
        return None
    if state["serial"] == order.serial and state["state"] in (*UNDER_WAY, *VERDICTS):
        comparing = state["state"] == "active" and state.get("comparing", False)
        reason = "; ".join(filter(None, [state["reason"], comparing and COMPARING]))
        return Outcome(state["state"], reason, state.get("progress"), comparing)
    refusal = state.get("refused")
    if refusal and refusal["digest"] == hashlib.sha256(payload).hexdigest():
        return Outcome("refused", refusal["reason"])
    return None


def has_verdict(state: Report | None, order: Addressed, payload: bytes) -> bool:
    outcome = read_outcome(state, order, payload)
    return outcome is not None and outcome.state in VERDICTS


def succeeded(outcomes: Mapping[str, Outcome]) -> bool:
    """Tell whether at least one device took the order, and none failed."""
    taken = any(outcome.state == "active" for outcome in outcomes.values())
    return taken and not any(outcome.failed for outcome in outcomes.values())


def tally(outcomes: Mapping[str, Outcome]) -> str:
    states = Counter(outcome.state for outcome in outcomes.values())
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common())
