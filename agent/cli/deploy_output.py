"""What `deploy` and `upgrade` print: the plan, and how to go back."""

import json
import shlex

from agent.cli.order_output import print_line, print_names, print_offline, print_stages
from agent.cli.shared_flags import OrderFlags, RolloutFlags
from agent.fleet.orders.kinds.bundle import BundleRequest
from agent.fleet.orders.run import DryRun
from agent.signing.orders import BundleRef


def how_to_revert(verb: str, bundle: BundleRef | None, flags: OrderFlags, *more: str) -> str:
    """Return the advice for devices that a failed rollout did not take back."""
    if not bundle:
        return ""
    given = {
        "--device": ",".join(flags.device or ()),
        "--devices": flags.devices,
        "--group": flags.group,
        "--site": flags.site,
        "--key": flags.key,
        "--config": flags.config,
        "--broker": flags.broker and flags.mqtt.name(),  # This leaves out any login.
    }
    words = [word for flag, value in given.items() if value for word in (flag, str(value))]
    command = shlex.join(["edge-agent", verb, "--revert", "--from", bundle.version, *more, *words])
    return (
        f"had {bundle.name} {bundle.version} before this run, and kept it. "
        f"To take it back from them too:\n  {command}"
    )


def print_plan(found: DryRun, request: BundleRequest, flags: RolloutFlags) -> None:
    plan, action, staged = found.plan, request.action, flags.is_staged
    named = [request.bundle] if request.bundle else request.leaving.values()
    bundles = list({bundle.sha256: bundle for bundle in named}.values())
    left_alone = [name for name in found.skipped if name not in found.unknown]
    running: dict[str, list[str]] = {}
    for name, release in found.preview.items():
        running.setdefault(release, []).append(name)
    if flags.as_json:
        first = bundles[0].model_dump(exclude={"url"}) if bundles else None
        turns = {"stages": plan.stages(), "left_out": plan.left_out()}
        listed = {k: getattr(plan, k) for k in ("current", "offline", "unsuited", "max_failures")}
        others = {"running": running, "left_alone": left_alone, "unknown": found.unknown}
        print(json.dumps({"action": action, "bundle": first, **turns, **listed, **others}))
        return
    what = ",".join(f" {bundle.name} {bundle.version}" for bundle in bundles)
    if action == "install":
        what += f" ({bundles[0].size / 1e6:,.1f} MB)"
    print_line(f"Would {action}{what}." if what or action == "reset" else "Would revert nothing.")
    print_stages(plan, staged)
    print_names("Running it already", plan.current)
    print_names("Beyond the last stage", plan.left_out())
    print_names("Left alone", left_alone)
    print_offline(plan, but_for=found.unknown)
    print_names("The broker has never heard of", found.unknown)
    print_names(
        f"No file suits their backends, so {'skipped' if staged else 'will reject'}", plan.unsuited
    )
    for release, names in running.items():
        print_names(f"Now on {release}", names)
    if staged:
        print(f"Past {plan.max_failures:,} failed, it stops and rolls back.")
