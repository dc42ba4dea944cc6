"""Getting signed orders to devices, and following each to its verdict."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from agent import mqtt
from agent.fleet import retained
from agent.fleet.deploy import clock
from agent.fleet.deploy.chunks import ChunkTopics
from agent.fleet.deploy.outcomes import UNDER_WAY, VERDICTS, Outcome, read_outcome
from agent.fleet.devices import Device
from agent.fleet.watcher import FleetWatcher
from agent.signing.minisign import SecretKey
from agent.signing.orders import Action, BundleRef, Order, OrderError, sign, verify

POLL_SECONDS = 0.1  # however fast a large fleet reports
REUPLOAD_SECONDS = 15  # another sender's sweep may take chunks that no order named yet
NEVER_HEARD_OF = "the broker has never heard of it; check the id"
SUPERSEDED = Outcome("superseded", "somebody sent it a newer order")


@dataclass(frozen=True)
class Request:
    """An order, but for its device and serial."""

    action: Action
    bundle: BundleRef | None = None
    expires: datetime | timedelta | None = None  # a span starts when each order is signed
    min_fps: float | None = None
    compare: bool = True  # whether the device compares the model with the one that it serves


@dataclass
class _PendingOrder:
    order: Order
    payload: bytes = field(repr=False)
    earlier_serial: int | None  # what the device reported beforehand
    published_on: int = 0  # which of the watcher's connections; 0 if none yet


class OrderSender:
    """Keeps orders and chunks on the broker until they are answered, whatever it forgets."""

    def __init__(
        self,
        watcher: FleetWatcher,
        key: SecretKey,
        timeout: float,
        chunk_topics: ChunkTopics | None = None,
        report: Callable[[str, Outcome], None] = lambda name, outcome: None,
    ) -> None:
        self.watcher, self.timeout = watcher, timeout
        self.outcomes: dict[str, Outcome] = {}
        self._key, self._chunk_topics, self._report = key, chunk_topics, report
        self._pending_orders: dict[str, _PendingOrder] = {}
        self._serial = 0
        self._uploaded_on, self._uploaded_at = 0, 0.0

    def note(self, name: str, outcome: Outcome) -> None:
        if self.outcomes.get(name) != outcome:
            self.outcomes[name] = outcome
            self._report(name, outcome)

    async def send(self, requests: Mapping[str, Request]) -> None:
        """Returns once the broker has them. An equal order under way is followed, not replaced."""
        self._serial = max(self._serial + 1, clock.new_serial())
        busy = [name for name in requests if self._reported(name, "state") in UNDER_WAY]
        standing = await standing_orders(self.watcher, busy)
        for name, request in requests.items():
            self._pending_orders[name] = self._sign(name, request, standing.get(name, b""))
            self.outcomes.pop(name, None)
        deadline = time.monotonic() + self.timeout
        while failure := await self._try_to_publish(list(requests)):
            if time.monotonic() > deadline:
                raise failure

    async def follow(self, names: Sequence[str], enough: Callable[[], bool]) -> None:
        """Until `enough`, or the timeout. A device that began and never finished has failed."""
        deadline = time.monotonic() + self.timeout
        while True:
            for name in names:
                self._update_outcome(name)
            if enough():
                return
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(POLL_SECONDS)
            await self._try_to_publish([n for n in names if self.outcomes[n].state not in VERDICTS])
        for name in names:
            if (state := self.outcomes[name].state) in UNDER_WAY:
                self.note(name, Outcome("timed_out", self._why_late(name, state)))

    def ordered(self) -> list[str]:
        return list(self._pending_orders)

    def awaits(self, names: Iterable[str]) -> bool:
        """Whether any of them has begun, or is online and should."""
        return any(self.outcomes[name].state in ("waiting", *UNDER_WAY) for name in names)

    def _sign(self, name: str, request: Request, standing: bytes) -> _PendingOrder:
        expires, earlier = request.expires, self._reported(name, "serial")
        if isinstance(expires, timedelta):
            expires = datetime.now(timezone.utc) + expires
        order = Order(
            prefix=self.watcher.settings.prefix,
            device=name,
            serial=self._serial,
            action=request.action,
            bundle=request.bundle,
            expires=expires,
            min_fps=request.min_fps,
            compare=None if request.compare or _never_compares(self.device(name)) else False,
        )
        with contextlib.suppress(OrderError):
            begun, _ = verify(standing, [self._key.public])
            if begun == order.model_copy(update={"serial": earlier, "expires": begun.expires}):
                return _PendingOrder(begun, standing, earlier)
        return _PendingOrder(order, sign(order, self._key), earlier)

    async def _try_to_publish(self, names: list[str]) -> mqtt.BrokerError | None:
        """A lost link is returned, after a pause. A refusal is raised: it would only repeat."""
        try:
            await self._publish(names)
        except mqtt.BrokerError as error:
            if isinstance(error.__cause__, mqtt.RefusedError):
                raise
            await asyncio.sleep(1)
            return error
        return None

    async def _publish(self, names: list[str]) -> None:
        connection = self.watcher.connections
        pending_orders = {name: self._pending_orders[name] for name in names}
        installing = any(pending.order.action == "install" for pending in pending_orders.values())
        stale = time.monotonic() - self._uploaded_at > REUPLOAD_SECONDS
        if self._chunk_topics and installing and (stale or self._uploaded_on != connection):
            await self._chunk_topics.upload()
            self._uploaded_on, self._uploaded_at = connection, time.monotonic()
        for name, pending in pending_orders.items():
            if pending.published_on == connection:
                continue
            standing = self.device(name).order
            if pending.published_on and standing and _is_newer(standing.serial, pending.order):
                self.note(name, SUPERSEDED)
            else:
                await self.watcher.publish(self._topic(name), pending.payload, retain=True)
            pending.published_on = connection

    def _update_outcome(self, name: str) -> None:
        pending, device = self._pending_orders[name], self.device(name)
        before = self.outcomes.get(name)
        outcome = read_outcome(device.model_state, pending.order, pending.payload)
        serial = self._reported(name, "serial")
        if outcome:
            self.note(name, outcome)
        elif before and before.state in VERDICTS:
            pass
        elif serial != pending.earlier_serial and _is_newer(serial or 0, pending.order):
            self.note(name, SUPERSEDED)
        elif before and before.state in UNDER_WAY:
            pass
        elif self.watcher.expects(name):
            self.note(name, Outcome("waiting", "it has not answered"))
        elif not device.known:
            self.note(name, Outcome("offline", NEVER_HEARD_OF))
        else:
            self.note(name, Outcome("offline", "it takes the order when it returns"))

    def _why_late(self, name: str, state: str) -> str:
        if self.device(name).reachable:
            return f"still in {state} after {self.timeout:g} s; allow longer with --timeout"
        return f"it went offline in {state}"

    def _reported(self, name: str, field: str) -> Any:
        state = self.device(name).model_state
        return state.get(field) if state else None

    def device(self, name: str) -> Device:
        return self.watcher.devices.get(name) or Device(name)

    def _topic(self, name: str) -> str:
        return self.watcher.topics(name)("model", "desired")


async def standing_orders(watcher: FleetWatcher, names: Sequence[str]) -> dict[str, bytes]:
    """What the broker holds for these devices; nothing if it cannot be asked."""
    topics, found = {watcher.topics(name)("model", "desired"): name for name in names}, {}
    if topics:
        with contextlib.suppress(mqtt.BrokerError):
            async with mqtt.connect(watcher.settings) as client:
                found = await retained.read(client, list(topics))
    return {topics[topic]: payload for topic, payload in found.items()}


def _is_newer(serial: int, ours: Order) -> bool:
    return serial > ours.serial and not clock.is_far_ahead(serial)


def _never_compares(device: Device) -> bool:
    """Release 0.1 does not, and would refuse an order with the field."""
    return device.status is not None and device.status["version"].startswith("0.1.")
