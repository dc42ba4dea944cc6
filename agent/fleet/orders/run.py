"""The path of every order at the desk: choose the devices, build, send, and follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.devices import WHOLE_FLEET, Device, Scope, is_device_id
from agent.fleet.orders import clock
from agent.fleet.orders.outcomes import Outcome, succeeded, tally
from agent.fleet.orders.recorder import Recorder
from agent.fleet.orders.request import Request
from agent.fleet.orders.rollout import Plan, Rollout, Share, make_plan
from agent.fleet.orders.sender import OrderSender
from agent.fleet.watcher import FleetWatcher, follow
from agent.signing.minisign import SecretKey

Progress = Callable[[int, str, Outcome], None]  # It gets the total, one device and its outcome.


@dataclass(frozen=True)
class Job:
    request: Request
    mqtt: Mqtt
    names: list[str] | None
    scope: Scope = WHOLE_FLEET
    stages: list[Share] | None = None  # None sends to all at once, with no rollback.
    max_failures: Share | None = None
    timeout: float = 900
    check_clock: bool = True

    def plan(self, devices: Sequence[Device]) -> Plan:
        return make_plan(devices, self.request, self.stages, self.max_failures)


class DryRun(NamedTuple):
    plan: Plan
    preview: dict[str, Any]  # This is what `Request.preview` returned.
    skipped: dict[str, str]  # the reason, by device
    unknown: list[str]  # the broker has never heard of them


class Result(NamedTuple):
    outcomes: dict[str, Outcome]
    failure: str | None  # None if it succeeded
    not_taken_back: list[str]  # A failed rollout left these, as they had the change before it.
    sites: dict[str, str]  # of the devices that have one


async def dry_run(job: Job) -> DryRun:
    async with follow(job.mqtt, job.names, orders=job.request.topic) as watcher:
        chosen = choose(watcher, job.scope)
        skipped = await job.request.prepare(watcher, chosen)
        preview = await job.request.preview(watcher, chosen)
    plan = job.plan([device for device in chosen if device.name not in skipped])
    return DryRun(plan, preview, skipped, [device.name for device in chosen if not device.known])


async def carry_out(job: Job, key: SecretKey, progress: Progress) -> Result:
    request, stopped, not_taken_back = job.request, None, []
    async with follow(job.mqtt, job.names, orders=request.topic) as watcher:
        chosen = choose(watcher, job.scope)
        skipped = await request.prepare(watcher, chosen)
        devices = [device for device in chosen if device.name not in skipped]
        if devices and job.check_clock:
            await clock.check(watcher)
        recorder = Recorder(watcher, request, [device.name for device in chosen])

        def report(name: str, outcome: Outcome) -> None:
            recorder.note(name, outcome)
            progress(len(chosen), name, outcome)

        sender = OrderSender(watcher, key, job.timeout, report)
        async with recorder.publishing():
            for name, why in skipped.items():
                sender.skip(name, why)
            if devices and job.stages:
                rollout = Rollout(sender, request, job.plan(devices), recorder)
                stopped, not_taken_back = await rollout.run(), rollout.not_taken_back
            else:
                await _all_at_once(sender, request, devices)
            failure = stopped and f"the rollout stopped: {stopped}"
            if (request.must_reach_all and sender.has_skipped) or not succeeded(sender.outcomes):
                failure = failure or f"not done: {tally(sender.outcomes)}"
            recorder.end(failure)
        await request.clean_up(watcher)
    sites = {device.name: device.site_name for device in chosen if device.site_name}
    return Result(sender.outcomes, failure, not_taken_back, sites)


async def _all_at_once(sender: OrderSender, request: Request, devices: Sequence[Device]) -> None:
    """Offline devices are waited for only while no other has answered."""
    names = []
    for device in devices:
        if request.is_met(device) and not request.is_sent_again:
            sender.note(device.name, Outcome("active", f"it runs {request.noun} already"))
        else:
            names.append(device.name)

    def enough() -> bool:
        states = {sender.outcomes[name].state for name in names}
        return states - {"skipped"} != {"offline"} and not sender.awaits(names)

    await sender.send(request, names)
    await sender.follow(names, enough)


def choose(watcher: FleetWatcher, scope: Scope) -> list[Device]:
    devices = [device for name, device in sorted(watcher.devices.items()) if is_device_id(name)]
    if chosen := [device for device in devices if scope.holds(device)]:
        return chosen
    where = f"under {watcher.settings.prefix}/ on {watcher.settings.name()}"
    raise AgentError(f"no device {where} is {scope}; {scope.alternatives(devices)}")
