"""One `deploy`, from choosing the devices to the last verdict."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.devices import Device, is_device_id
from agent.fleet.orders import clock
from agent.fleet.orders.all_at_once import deliver
from agent.fleet.orders.bundles import chunks, revert
from agent.fleet.orders.bundles.packing import Release
from agent.fleet.orders.outcomes import Outcome, succeeded, tally
from agent.fleet.orders.request import Request
from agent.fleet.orders.rollout import Plan, Rollout, Share, make_plan
from agent.fleet.orders.sender import NEVER_HEARD_OF, OrderSender, standing_orders
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol import mqtt
from agent.signing.minisign import SecretKey
from agent.signing.orders import BundleRef
from agent.system.logs import log


@dataclass(frozen=True)
class Job:
    mqtt: Mqtt
    names: list[str] | None
    group: str | None
    request: Request
    stages: list[Share] | None  # None: all at once, with no rollback
    max_failures: Share | None
    timeout: float
    from_version: str | None = None  # the one that a revert leaves; else the newest
    check_clock: bool = True
    release: Release | None = None

    def with_release(self, release: Release, url: str | None) -> "Job":
        bundle = release.ref.model_copy(update={"url": url})
        return replace(self, release=release, request=replace(self.request, bundle=bundle))


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    bundles: list[BundleRef]  # to install, or to leave
    running: dict[str, list[str]]  # the chosen devices, by the name and version of their model
    left_alone: list[str]  # not on the release that is reverted
    unknown: list[str]  # the broker has never heard of them


class Observer(Protocol):
    def started(self, devices: int) -> None: ...
    def changed(self, name: str, outcome: Outcome) -> None: ...
    def finished(self, outcomes: Mapping[str, Outcome]) -> None: ...
    def not_taken_back(self, names: Sequence[str], bundle: BundleRef) -> None: ...


def check_hosted(url: str, release: Release, file: Path) -> None:
    from agent.fleet.orders.bundles import url_check

    advice = f"upload {file} there and run this again, or add --no-check"
    asyncio.run(url_check.check(url, release.ref.size, release.ref.sha256, advice))


async def dry_run(job: Job) -> DryRun:
    async with follow(job.mqtt, job.names, model=job.request.model) as watcher:
        devices = choose(watcher, job.group)
        requests = await _requests(watcher, devices, job)
    backends = job.release.backends if job.release else None
    ordered = [device for device in devices if device.name in requests]
    bundles = {r.bundle.sha256: r.bundle for r in requests.values() if r.bundle}
    running: dict[str, list[str]] = {}
    for device in sorted(devices, key=lambda device: device.name):
        if device.known:
            running.setdefault(revert.running(device, job.request.model), []).append(device.name)
    return DryRun(
        plan=make_plan(ordered, job.request, backends, job.stages, job.max_failures),
        bundles=list(bundles.values()),
        running=running,
        left_alone=sorted(d.name for d in devices if d.known and d.name not in requests),
        unknown=sorted(device.name for device in devices if not device.known),
    )


async def carry_out(job: Job, key: SecretKey, observer: Observer) -> None:
    """Raises AgentError, after the observer has had the outcomes, unless it succeeded."""
    request, release, stopped = job.request, job.release, None
    chunk_topics = None
    if release and request.bundle and not request.bundle.url:
        chunk_topics = chunks.ChunkTopics(job.mqtt, release.ref, release.archive, request.is_named)
    async with follow(job.mqtt, job.names, model=job.request.model) as watcher:
        devices = choose(watcher, job.group)
        if job.check_clock:
            await clock.check(watcher)
        observer.started(len(devices))
        sender = OrderSender(watcher, key, job.timeout, chunk_topics, observer.changed)
        if job.stages and release:
            plan = make_plan(devices, request, release.backends, job.stages, job.max_failures)
            rollout = Rollout(sender, request, plan)
            stopped = await rollout.run()
            observer.finished(sender.outcomes)
            if rollout.not_taken_back:
                observer.not_taken_back(rollout.not_taken_back, release.ref)
        else:
            requests = await _requests(watcher, devices, job)
            for device in devices:
                if device.name not in requests:
                    sender.note(
                        device.name, Outcome("skipped", _why_left_alone(device, request.model))
                    )
            await deliver(sender, requests)
            observer.finished(sender.outcomes)
        await _clear_old_chunks(watcher, request.is_named)
    if stopped:
        raise AgentError(f"the rollout stopped: {stopped}")
    if not succeeded(sender.outcomes):
        raise AgentError(f"not done: {tally(sender.outcomes)}")


async def _requests(
    watcher: FleetWatcher, devices: Sequence[Device], job: Job
) -> dict[str, Request]:
    """What to ask of each device. A revert that names no bundle is only for some of them."""
    names, request = [device.name for device in devices], job.request
    if request.action != "revert" or request.bundle:
        return dict.fromkeys(names, request)
    standing = await standing_orders(watcher, names, request.topic)
    leaving = revert.choose(devices, standing, job.from_version)
    return {name: replace(request, bundle=bundle) for name, bundle in leaving.items()}


def _why_left_alone(device: Device, model: str) -> str:
    if not device.known:
        return NEVER_HEARD_OF
    if not (device.model_state and device.model_state["bundle"]):
        return "left alone: it reports no deployed model to revert"
    return f"left alone: it runs {revert.running(device, model)}"


def choose(watcher: FleetWatcher, group: str | None) -> list[Device]:
    devices = [device for device in watcher.devices.values() if is_device_id(device.name)]
    if chosen := [device for device in devices if group in (None, device.group)]:
        return chosen
    groups = sorted({d.group for d in devices if d.group and is_device_id(d.group)})
    raise AgentError(
        f"no device under {watcher.settings.prefix}/ on {watcher.settings.name()} is in the group "
        f"{group}; known groups: {', '.join(groups[:20]) or 'none (try --devices FILE)'}"
    )


async def _clear_old_chunks(watcher: FleetWatcher, named: bool) -> None:
    try:
        await chunks.sweep(watcher.settings, named)
    except mqtt.BrokerError as error:
        log.warning("old chunks stay on the broker until the next deploy", cause=str(error))
