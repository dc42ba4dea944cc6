"""What `deploy` prints: its plan, its progress and each device's verdict."""

import dataclasses
import json
import shlex
import sys
import time
from collections.abc import Mapping, Sequence

from agent.fleet.orders.outcomes import Outcome, tally
from agent.fleet.orders.run import DryRun, Job
from agent.fleet.table import plain
from agent.signing.orders import BundleRef

FEW_DEVICES = 20  # with more, only failures and a tally are printed along the way
TALLY_SECONDS = 2
MAX_REASON = 1000


class Printer:
    """Progress goes to standard error, and the verdicts to standard output."""

    def __init__(self, as_json: bool, target_flags: Sequence[str] = ()) -> None:
        self._as_json, self._target_flags, self._few = as_json, target_flags, True
        self._outcomes: dict[str, Outcome] = {}
        self._printed: dict[str, tuple[str, float]] = {}

    def started(self, devices: int) -> None:
        self._few = devices <= FEW_DEVICES

    def changed(self, name: str, outcome: Outcome) -> None:
        self._outcomes[name] = outcome
        if self._few or outcome.failed:
            share = "" if outcome.progress is None else f" {outcome.progress:.0%}"
            reason = outcome.reason if outcome.state != "waiting" else ""
            line = f"{name}: {outcome.state}{share}  {plain(reason, MAX_REASON)}"
            if self._is_due(name, outcome.state):
                print(line.rstrip(), file=sys.stderr)
        elif self._is_due("", ""):
            print(tally(self._outcomes), file=sys.stderr)

    def finished(self, outcomes: Mapping[str, Outcome]) -> None:
        _print_outcomes(outcomes, self._as_json)

    def not_taken_back(self, names: Sequence[str], bundle: BundleRef) -> None:
        command = ["edge-agent", "deploy", "--revert", "--from", bundle.version]
        print(
            f"{len(names):,} had {bundle.name} {bundle.version} before this run, and kept it. "
            f"To take it back from them too:\n  {shlex.join([*command, *self._target_flags])}",
            file=sys.stderr,
        )

    def _is_due(self, subject: str, state: str) -> bool:
        printed, at = self._printed.get(subject, (None, 0.0))
        if due := state != printed or time.monotonic() - at > TALLY_SECONDS:
            self._printed[subject] = state, time.monotonic()
        return due


def _print_outcomes(outcomes: Mapping[str, Outcome], as_json: bool) -> None:
    """Failures come last, where a long list leaves them on the screen."""
    rows = sorted(outcomes.items(), key=lambda r: (r[1].failed, r[1].state != "active", r[0]))
    if as_json:
        print(json.dumps([{"device": n, "state": o.state, "reason": o.reason} for n, o in rows]))
        return
    width = max(map(len, outcomes), default=0)
    for name, outcome in rows:
        _print(f"{name:{width}}  {outcome.state:11}  {plain(outcome.reason, MAX_REASON)}".rstrip())


def print_plan(dry_run: DryRun, job: Job, as_json: bool) -> None:
    plan, action, staged = dry_run.plan, job.request.action, job.stages is not None
    stages = plan.stages()
    left_out = plan.queue[sum(map(len, stages)) :]
    if as_json:
        fields = dataclasses.asdict(plan)
        listed = {key: fields[key] for key in ("current", "offline", "unsuited", "max_failures")}
        bundle = dry_run.bundles[0].model_dump(exclude={"url"}) if dry_run.bundles else None
        head = {"action": action, "bundle": bundle, "stages": stages, "left_out": left_out}
        others = {key: getattr(dry_run, key) for key in ("running", "left_alone", "unknown")}
        print(json.dumps(head | listed | others))
        return
    what = ",".join(f" {bundle.name} {bundle.version}" for bundle in dry_run.bundles)
    if action == "install":
        what += f" ({dry_run.bundles[0].size / 1e6:,.1f} MB)"
    _print(f"Would {action}{what}." if what or action == "reset" else "Would revert nothing.")
    for number, names in enumerate(stages, 1):
        print_names(f"Stage {number}" if staged else "At once", names)
    print_names("Running it already", plan.current)
    print_names("Beyond the last stage", left_out)
    print_names("Left alone", dry_run.left_alone)
    offline = sorted(set(plan.offline) - set(dry_run.unknown))
    print_names(f"Offline, {'to take it on return' if plan.everyone else 'left out'}", offline)
    print_names("The broker has never heard of", dry_run.unknown)
    print_names(
        f"No file suits their backends, so {'skipped' if staged else 'will reject'}", plan.unsuited
    )
    for release, names in dry_run.running.items():
        print_names(f"Now on {release}", names)
    if staged:
        print(f"Past {plan.max_failures:,} failed, it stops and rolls back.")


def print_names(heading: str, names: Sequence[str]) -> None:
    if names:
        _print(f"{heading} ({len(names):,}): {' '.join(names)}")


def _print(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)
