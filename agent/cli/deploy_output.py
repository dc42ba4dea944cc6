"""What `deploy` prints: its plan, its progress and each device's verdict."""

import dataclasses
import json
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from agent.fleet.deploy.outcomes import Outcome
from agent.fleet.deploy.rollout import Plan
from agent.fleet.deploy.sender import Request
from agent.fleet.table import plain

FEW_DEVICES = 20  # with more, each step is not told: only failures, and a tally
TALLY_SECONDS = 2
MAX_REASON = 1000


class Progress:
    """Tells of changes, on standard error."""

    def __init__(self, devices: int) -> None:
        self._few = devices <= FEW_DEVICES
        self._outcomes: dict[str, Outcome] = {}
        self._told: dict[str, tuple[str, float]] = {}

    def __call__(self, name: str, outcome: Outcome) -> None:
        self._outcomes[name] = outcome
        if self._few or outcome.failed:
            share = "" if outcome.progress is None else f" {outcome.progress:.0%}"
            reason = outcome.reason if outcome.state != "waiting" else ""
            line = f"{name}: {outcome.state}{share}  {plain(reason, MAX_REASON)}"
            if self._is_news(name, outcome.state):
                print(line.rstrip(), file=sys.stderr)
        elif self._is_news("", ""):
            print(tally(self._outcomes), file=sys.stderr)

    def _is_news(self, subject: str, state: str) -> bool:
        told, at = self._told.get(subject, (None, 0.0))
        if news := state != told or time.monotonic() - at > TALLY_SECONDS:
            self._told[subject] = state, time.monotonic()
        return news


def tally(outcomes: Mapping[str, Outcome]) -> str:
    states = Counter(outcome.state for outcome in outcomes.values())
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common())


def print_outcomes(outcomes: Mapping[str, Outcome], as_json: bool) -> None:
    """Failures come last, where a long list leaves them on the screen."""
    rows = sorted(outcomes.items(), key=lambda r: (r[1].failed, r[1].state != "active", r[0]))
    if as_json:
        print(json.dumps([{"device": n, "state": o.state, "reason": o.reason} for n, o in rows]))
        return
    width = max(map(len, outcomes), default=0)
    for name, outcome in rows:
        _print(f"{name:{width}}  {outcome.state:11}  {plain(outcome.reason, MAX_REASON)}".rstrip())


def print_plan(plan: Plan, request: Request, staged: bool, as_json: bool) -> None:
    bundle, stages = request.bundle, plan.stages()
    left_out = plan.queue[sum(map(len, stages)) :]
    if as_json:
        fields = dataclasses.asdict(plan)
        listed = {key: fields[key] for key in ("current", "offline", "unsuited", "max_failures")}
        release = bundle and bundle.model_dump(exclude={"url"})
        head = {"action": request.action, "bundle": release, "stages": stages, "left_out": left_out}
        print(json.dumps(head | listed))
        return
    what = f" {bundle.name} {bundle.version} ({bundle.size / 1e6:,.1f} MB)" if bundle else ""
    _print(f"Would {request.action}{what}.")
    for number, names in enumerate(stages, 1):
        _list(f"Stage {number}" if staged else "At once", names)
    _list("Running it already", plan.current)
    _list("Beyond the last stage", left_out)
    _list(f"Offline, {'to take it on return' if plan.everyone else 'left out'}", plan.offline)
    _list(
        f"No file suits their backends, so {'skipped' if staged else 'will reject'}", plan.unsuited
    )
    if staged:
        print(f"Past {plan.max_failures:,} failed, it stops and rolls back.")


def _list(heading: str, names: Sequence[str]) -> None:
    if names:
        print(f"{heading} ({len(names):,}): {' '.join(names)}")


def _print(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)
