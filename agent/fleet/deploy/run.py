"""One `deploy`, from choosing the devices to the last verdict."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from agent import mqtt
from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.deploy import chunks
from agent.fleet.deploy.all_at_once import deliver
from agent.fleet.deploy.outcomes import Outcome, succeeded, tally
from agent.fleet.deploy.packing import Release
from agent.fleet.deploy.rollout import Plan, Rollout, Share, make_plan
from agent.fleet.deploy.sender import OrderSender, Request
from agent.fleet.devices import Device, is_device_id
from agent.fleet.watcher import FleetWatcher, follow
from agent.logs import log
from agent.signing.minisign import SecretKey


@dataclass(frozen=True)
class Job:
    mqtt: Mqtt
    names: list[str] | None
    group: str | None
    request: Request
    stages: list[Share] | None  # None: all at once, with no rollback
    max_failures: Share | None
    timeout: float
    release: Release | None = None

    def with_release(self, release: Release, url: str | None) -> "Job":
        bundle = release.ref.model_copy(update={"url": url})
        return replace(self, release=release, request=replace(self.request, bundle=bundle))


class Observer(Protocol):
    def started(self, devices: int) -> None: ...
    def changed(self, name: str, outcome: Outcome) -> None: ...
    def finished(self, outcomes: Mapping[str, Outcome]) -> None: ...


def check_hosted(url: str, release: Release, file: Path) -> None:
    from agent.fleet.deploy import url_check

    advice = f"upload {file} there and run this again, or add --no-check"
    asyncio.run(url_check.check(url, release.ref.size, release.ref.sha256, advice))


async def dry_run(job: Job) -> Plan:
    async with follow(job.mqtt, job.names) as watcher:
        backends = job.release.backends if job.release else None
        devices = _choose(watcher, job.group)
        return make_plan(devices, job.request, backends, job.stages, job.max_failures)


async def carry_out(job: Job, key: SecretKey, observer: Observer) -> None:
    """Raises AgentError, after the observer has had the outcomes, unless it succeeded."""
    request, release, stopped = job.request, job.release, None
    chunk_topics = None
    if release and request.bundle and not request.bundle.url:
        chunk_topics = chunks.ChunkTopics(job.mqtt, release.ref, release.archive)
    async with follow(job.mqtt, job.names) as watcher:
        devices = _choose(watcher, job.group)
        observer.started(len(devices))
        sender = OrderSender(watcher, key, job.timeout, chunk_topics, observer.changed)
        if job.stages and release:
            plan = make_plan(devices, request, release.backends, job.stages, job.max_failures)
            stopped = await Rollout(sender, request, plan).run()
        else:
            await deliver(sender, [device.name for device in devices], request)
        observer.finished(sender.outcomes)
        await _clear_old_chunks(watcher)
    if stopped:
        raise AgentError(f"the rollout stopped: {stopped}")
    if not succeeded(sender.outcomes):
        raise AgentError(f"not done: {tally(sender.outcomes)}")


def _choose(watcher: FleetWatcher, group: str | None) -> list[Device]:
    devices = [device for device in watcher.devices.values() if is_device_id(device.name)]
    if chosen := [device for device in devices if group in (None, device.group)]:
        return chosen
    groups = sorted({d.group for d in devices if d.group and is_device_id(d.group)})
    raise AgentError(
        f"no device under {watcher.settings.prefix}/ on {watcher.settings.name()} is in the group "
        f"{group}; known groups: {', '.join(groups[:20]) or 'none (try --devices FILE)'}"
    )


async def _clear_old_chunks(watcher: FleetWatcher) -> None:
    try:
        await chunks.sweep(watcher.settings)
    except mqtt.BrokerError as error:
        log.warning("old chunks stay on the broker until the next deploy", cause=str(error))
