"""Ordering an audit from a device, and fetching its clips as they are recorded.

All that is needed to go on is in the folder, so the desk may sleep or stop at any moment.
"""

import asyncio
import base64
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from agent.config.broker import Mqtt
from agent.errors import AgentError, SettingsError
from agent.fleet.audit.folder import Audit, Folder, clip_id, read_json, write
from agent.fleet.devices import Device
from agent.fleet.orders import clock, run
from agent.fleet.orders.outcomes import FAILURES, NEVER_HEARD_OF
from agent.fleet.orders.request import Request
from agent.fleet.requests import RequestError, SilentError
from agent.fleet.table import plain
from agent.fleet.watcher import FleetWatcher, follow
from agent.protocol import clips
from agent.protocol.messages import AuditProgress
from agent.signing import orders, sealing
from agent.signing.audit_orders import MAX_SEALED_BYTES, AuditOrder, Recording, unseal_clip
from agent.signing.minisign import SecretKey

NO_AUDITS = "it records no audits; set `audit: true` on the source, in the device's own file"
VERDICT_SECONDS = 60
GONE_SECONDS = 30  # for which a device must say that it has no such audit
RETRY_SECONDS = 2

Say = Callable[[str], None]


class Pending(BaseModel):
    """An audit whose clips are still on the device."""

    format: Literal[1] = 1
    device: str
    id: str
    secret: str  # which opens the clips
    recording: Recording
    first: int  # the number that its first clip has in the folder
    is_accepted: bool = False


@dataclass
class AuditRequest(Request):
    audit: str
    recording: Recording | None  # With none, the audit is deleted.
    expires = timedelta(days=clips.KEEP_DAYS)

    order_type = AuditOrder
    topic = "audit"
    noun = "this audit"

    async def prepare(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, str]:
        if not self.recording:
            return {}
        unable = [device for device in devices if not self.topics_of(device).state]
        return {each.name: NO_AUDITS if each.known else NEVER_HEARD_OF for each in unable}

    async def preview(self, watcher: FleetWatcher, devices: Sequence[Device]) -> dict[str, Any]:
        return {}

    def order(self, to: Device, **fields: Any) -> AuditOrder:
        if self.recording:
            fields |= {"action": "record_audit", "recording": self.recording}
        return AuditOrder(**{"action": "delete_audit", **fields}, audit=self.audit)

    def is_held(self, device: Device) -> bool:
        return bool(self.recording) and _progress(device, self.audit) is not None

    def is_met(self, device: Device) -> bool:
        return device.reachable and self.is_held(device)


def begin(folder: Folder, device: str, add: bool, replace: bool, **wanted: Any) -> None:
    """Note a new audit in the folder, unless the same one is under way there."""
    audit = folder.read() if folder.index.exists() else Audit()
    if _pending_file(folder).exists():
        pending = _read_pending(folder)
        asked = pending.recording.model_copy(update=wanted)
        if (pending.device, pending.recording) == (device, asked):
            return
        raise SettingsError(
            f"{folder.path} has another audit under way; use `audit fetch` or `audit cancel` on it"
        )
    if audit.clips and not (add and (audit.device, audit.source) == (device, wanted["source"])):
        raise SettingsError(
            f"{folder.path} holds an audit already; choose another --output, "
            "or use --add for more clips of the same source"
        )
    secret = os.urandom(sealing.KEY_BYTES)
    try:
        recipient = sealing.public_key(secret).hex()
        recording = Recording(recipient=recipient, replace=replace, **wanted)
    except ValidationError as error:
        raise SettingsError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    pending = Pending(
        device=device,
        id=secrets.token_hex(8),
        secret=secret.hex(),
        recording=recording,
        first=max((int(clip.id[1:]) for clip in audit.clips), default=0),
    )
    folder.write(audit.model_copy(update={"device": device, "source": wanted["source"]}))
    _write_pending(folder, pending)


class Fetcher:
    def __init__(
        self, folder: Folder, mqtt: Mqtt, key: SecretKey, say: Say, check_clock: bool = True
    ) -> None:
        self.folder, self._mqtt, self._key, self._check_clock = folder, mqtt, key, check_clock
        self._pending = _read_pending(folder)
        self._print, self._said = say, ""
        self._lost: set[int] = set()
        self._partial = bytearray()  # of the clip that is on its way

    async def fetch(self, wait: bool) -> bool:
        """Return whether the audit is complete, and deleted from the device."""
        pending = self._pending
        if not pending.is_accepted:
            await self._send(pending.recording)
            pending.is_accepted = True
            _write_pending(self.folder, pending)
        async with follow(self._mqtt, [pending.device], orders="audit") as watcher:
            while missing := self._missing():
                if not await self._fetch_next(watcher, missing[0], wait):
                    return False
        await self.delete()
        return True

    async def delete(self) -> None:
        await self._send(None)
        _pending_file(self.folder).unlink()

    def _missing(self) -> list[int]:
        pending, have = self._pending, {clip.id for clip in self.folder.read().clips}
        numbers = (n for n in range(pending.recording.clips) if n not in self._lost)
        return [n for n in numbers if clip_id(pending.first + n) not in have]

    async def _send(self, recording: Recording | None) -> None:
        device, request = self._pending.device, AuditRequest(self._pending.id, recording)
        job = run.Job(
            request, self._mqtt, [device], timeout=VERDICT_SECONDS, check_clock=self._check_clock
        )
        outcome = (await run.carry_out(job, self._key, lambda *_: None)).outcomes[device]
        if outcome.state == "active":
            return
        reason = f"{device}: {outcome.state}: {plain(outcome.reason, 1000)}"
        if recording and outcome.state in (*FAILURES, "skipped"):
            _pending_file(self.folder).unlink()
            raise AgentError(reason)
        raise AgentError(f"{reason}; run this again to go on")

    async def _fetch_next(self, watcher: FleetWatcher, number: int, wait: bool) -> bool:
        """Fetch the clip, or wait for news of it. Returns whether the caller should go on."""
        pending, device = self._pending, watcher.devices[self._pending.device]
        progress, was_reachable = _progress(device, pending.id), device.reachable
        if progress and progress["recorded"] > number and was_reachable:
            try:
                await self._download(watcher, number)
                return True
            except SilentError as error:
                self._say(f"{device.name}: {error}")
            except RequestError as error:
                raise AgentError(f"{device.name}: {plain(str(error), 1000)}") from None
            await asyncio.sleep(RETRY_SECONDS)
            return wait

        def has_news() -> bool:
            return (_progress(device, pending.id), device.reachable) != (progress, was_reachable)

        if not was_reachable:
            self._say(f"{device.name} is offline; it keeps its clips")
        elif progress:
            late = f"; waiting, as {plain(why, 1000)}" if (why := progress["waiting"]) else ""
            self._say(f"{progress['recorded']} of {progress['clips']} clips are recorded{late}")
        elif not await watcher.until(has_news, GONE_SECONDS):
            raise AgentError(f"{device.name} no longer has this audit; end it with `audit cancel`")
        return wait and await watcher.until(has_news)

    async def _download(self, watcher: FleetWatcher, number: int) -> None:
        pending, name = self._pending, clip_id(self._pending.first + number)
        address: dict[str, Any] = {"prefix": self._mqtt.prefix, "device": pending.device}
        order = AuditOrder(
            action="fetch_clip", audit=pending.id, clip=number, serial=clock.new_serial(), **address
        )
        asked = {"signed": orders.sign(order, self._key).decode(), "after": len(self._partial)}
        try:
            async for page in watcher.requests.pages(pending.device, "clip", **asked):
                if page.get("withheld"):
                    raise ValueError(page["withheld"])
                self._partial += b"".join(base64.b64decode(str(piece)) for piece in page["items"])
                if len(self._partial) > MAX_SEALED_BYTES:
                    raise ValueError("it is larger than a clip can be")
            notes, video = unseal_clip(bytes(self._partial), pending.secret, pending.id, number)
            self.folder.add(pending.first + number, notes, video)
            self._say(f"fetched {name}, {len(video) / 1e6:.1f} MB")
        except (ValueError, sealing.SealError) as error:
            self._lost.add(number)
            self._say(f"{name} is left out: {plain(str(error), 1000)}")
        self._partial.clear()

    def _say(self, text: str) -> None:
        if text != self._said:
            self._print(text)
        self._said = text


def _progress(device: Device, audit: str) -> AuditProgress | None:
    state = device.under("audit").state
    audits: dict[str, AuditProgress] = state["audits"] if state else {}
    return audits.get(audit)


def _pending_file(folder: Folder) -> Path:
    return folder.path / "pending.json"


def _read_pending(folder: Folder) -> Pending:
    if not _pending_file(folder).exists():
        raise SettingsError(f"{folder.path} has no audit that is still on a device")
    return read_json(_pending_file(folder), Pending)


def _write_pending(folder: Folder, pending: Pending) -> None:
    write(_pending_file(folder), pending.model_dump_json(indent=1).encode(), mode=0o600)
