"""What every command that sends orders prints: stages, progress and each device's verdict."""

import json
import sys
import time
from collections.abc import Collection, Mapping, Sequence

from agent.fleet.orders.outcomes import Outcome, tally
from agent.fleet.orders.rollout import Plan
from agent.fleet.table import MAX_CELL, plain

FEW_DEVICES = 20  # with more, only failures and a tally are printed along the way
TALLY_SECONDS = 2
MAX_REASON = 1000


class ProgressPrinter:
    """Progress goes to standard error, which leaves standard output to the verdicts."""

    def __init__(self) -> None:
        self._outcomes: dict[str, Outcome] = {}
        self._printed: dict[str, tuple[str, float]] = {}

    def __call__(self, devices: int, name: str, outcome: Outcome) -> None:
        self._outcomes[name] = outcome
        if devices <= FEW_DEVICES or outcome.failed:
            share = "" if outcome.progress is None else f" {outcome.progress:.0%}"
            reason = outcome.reason if outcome.state != "waiting" else ""
            line = f"{name}: {outcome.state}{share}  {plain(reason, MAX_REASON)}"
            if self._is_due(name, outcome.state):
                print(line.rstrip(), file=sys.stderr)
        elif self._is_due("", ""):
            print(tally(self._outcomes), file=sys.stderr)

    def _is_due(self, subject: str, state: str) -> bool:
        printed, at = self._printed.get(subject, (None, 0.0))
        if due := state != printed or time.monotonic() - at > TALLY_SECONDS:
            self._printed[subject] = state, time.monotonic()
        return due


def print_outcomes(
    outcomes: Mapping[str, Outcome], sites: Mapping[str, str], as_json: bool
) -> None:
    """Failures come last, where a long list leaves them on the screen."""
    rows = sorted(outcomes.items(), key=lambda r: (r[1].failed, r[1].state != "active", r[0]))
    if as_json:
        places = {name: {"site": site} for name, site in sites.items()}
        verdicts = [
            {"device": n, "state": o.state, "reason": o.reason} | places.get(n, {}) for n, o in rows
        ]
        print(json.dumps(verdicts))
        return
    titles = {
        name: f"{name} ({plain(sites[name], MAX_CELL)})" if name in sites else name
        for name in outcomes
    }
    width = max(map(len, titles.values()), default=0)
    for name, outcome in rows:
        reason = plain(outcome.reason, MAX_REASON)
        print_line(f"{titles[name]:{width}}  {outcome.state:11}  {reason}".rstrip())


def print_stages(plan: Plan, staged: bool) -> None:
    for number, names in enumerate(plan.stages(), 1):
        print_names(f"Stage {number}" if staged else "At once", names)


def print_offline(plan: Plan, but_for: Collection[str] = ()) -> None:
    names = [name for name in plan.offline if name not in but_for]
    print_names(f"Offline, {'to take it on return' if plan.everyone else 'left out'}", names)


def print_names(heading: str, names: Sequence[str]) -> None:
    if names:
        print_line(f"{heading} ({len(names):,}): {' '.join(names)}")


def print_line(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)
