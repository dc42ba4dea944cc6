"""Getting signed orders to devices, and following each to its verdict."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from agent.fleet import retained
from agent.fleet.devices import Device
from agent.fleet.orders import clock
from agent.fleet.orders.bundles.chunks import ChunkTopics
from agent.fleet.orders.outcomes import UNDER_WAY, VERDICTS, Outcome, read_outcome
from agent.fleet.orders.request import AnyRequest
from agent.fleet.watcher import FleetWatcher
from agent.protocol import mqtt
from agent.signing.minisign import SecretKey
from agent.signing.orders import Addressed, Order, OrderError, sign, verify_as

POLL_SECONDS = 0.1  # however fast a large fleet reports
ORDERS_AT_ONCE = 20  # or a large fleet would wait for one round trip each
REUPLOAD_SECONDS = 15  # another sender's sweep may take chunks that no order named yet
REPEAT_SECONDS = 5  # between copies of an unanswered order that the broker does not retain
NEVER_HEARD_OF = "the broker has never heard of it; check the id"
NOT_KEPT = "the broker retains no order for it; run this again when it returns"
SUPERSEDED = Outcome("superseded", "somebody sent it a newer order")


@dataclass
class _PendingOrder:
    request: AnyRequest
    order: Addressed
    payload: bytes = field(repr=False)
    earlier_serial: int | None  # what the device reported beforehand
    published_on: int = 0  # which of the watcher's connections; 0 if none yet
    published_at: float = 0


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
        self.obstructed = False  # whether an order had to be held back
        self._key, self._chunk_topics, self._report = key, chunk_topics, report
        self._pending_orders: dict[str, _PendingOrder] = {}
        self._serial = 0
        self._uploaded_on, self._uploaded_at = 0, 0.0

    def note(self, name: str, outcome: Outcome) -> None:
        if self.outcomes.get(name) != outcome:
            self.outcomes[name] = outcome
            self._report(name, outcome)

    async def send(self, requests: Mapping[str, AnyRequest], failure: str = "") -> None:
        """Returns once the broker has them. An equal order under way is followed, not replaced."""
        self._serial = max(self._serial + 1, clock.new_serial())
        standing: dict[str, bytes] = {}
        busy = {n: r.topic for n, r in requests.items() if is_busy(r, self.device(n))}
        for topic in set(busy.values()):
            names = [name for name in busy if busy[name] == topic]
            standing |= await standing_orders(self.watcher, names, topic)
        names = []
        for name, request in requests.items():
            self.outcomes.pop(name, None)
            if obstacle := request.obstacle(self.device(name)):
                self.note(name, Outcome("skipped", obstacle))
                self.obstructed = True
            else:
                self._pending_orders[name] = self._sign(
                    name, request, standing.get(name, b""), failure
                )
                names.append(name)
        deadline = time.monotonic() + self.timeout
        while error := await self._try_to_publish(names):
            if time.monotonic() > deadline:
                raise error

    async def follow(self, names: Sequence[str], enough: Callable[[], bool]) -> None:
        """Until `enough`, or the timeout. A device that began and never finished has failed."""
        names = [name for name in names if name in self._pending_orders]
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

    def ordered(self) -> dict[str, Addressed]:
        return {name: pending.order for name, pending in self._pending_orders.items()}

    def awaits(self, names: Iterable[str]) -> bool:
        """Whether any of them has begun, or is online and should."""
        return any(self.outcomes[name].state in ("waiting", *UNDER_WAY) for name in names)

    def _sign(self, name: str, request: AnyRequest, standing: bytes, failure: str) -> _PendingOrder:
        device, prefix, expires = self.device(name), self.watcher.settings.prefix, request.expires
        if isinstance(expires, timedelta):
            expires = datetime.now(timezone.utc) + expires
        order = request.order(
            device, prefix=prefix, device=name, serial=self._serial, expires=expires
        )
        earlier = (request.report(device) or {}).get("serial")
        with contextlib.suppress(OrderError):
            begun, _ = verify_as(type(order), standing, [self._key.public])
            if begun.serial == earlier and begun.asks_the_same_as(order):
                return _PendingOrder(request, begun, standing, earlier)
        return _PendingOrder(request, order, sign(order, self._key, failure), earlier)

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
        installing = any(_installs(pending.order) for pending in pending_orders.values())
        stale = time.monotonic() - self._uploaded_at > REUPLOAD_SECONDS
        if self._chunk_topics and installing and (stale or self._uploaded_on != connection):
            await self._chunk_topics.upload()
            self._uploaded_on, self._uploaded_at = connection, time.monotonic()
        due = [name for name in names if self._is_due(name, connection)]
        # The brokers that need a list of devices also limit how fast a client may publish.
        at_once = 1 if self.watcher.listed else ORDERS_AT_ONCE
        for start in range(0, len(due), at_once):
            batch = (self._publish_one(name, connection) for name in due[start : start + at_once])
            for failure in filter(None, await asyncio.gather(*batch, return_exceptions=True)):
                raise failure

    async def _publish_one(self, name: str, connection: int) -> None:
        pending = self._pending_orders[name]
        standing = pending.request.standing(self.device(name))
        if pending.published_on and standing and _is_newer(standing.serial, pending.order):
            self.note(name, SUPERSEDED)
        else:
            topic = self.watcher.topics(name)(pending.request.topic, "desired")
            await self.watcher.publish(topic, pending.payload, retain=True)
        pending.published_on, pending.published_at = connection, time.monotonic()

    def _is_due(self, name: str, connection: int) -> bool:
        pending, outcome = self._pending_orders[name], self.outcomes.get(name)
        if pending.published_on != connection:
            return True
        may_have_missed = not self.watcher.retains and outcome and outcome.state == "waiting"
        return bool(may_have_missed) and time.monotonic() - pending.published_at > REPEAT_SECONDS

    def _update_outcome(self, name: str) -> None:
        pending, device = self._pending_orders[name], self.device(name)
        before = self.outcomes.get(name)
        report = pending.request.report(device)
        outcome = read_outcome(report, pending.order, pending.payload)
        serial = report.get("serial") if report else None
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
        elif not self.watcher.retains:
            self.note(name, Outcome("offline", NOT_KEPT))
        elif not device.known:
            self.note(name, Outcome("offline", NEVER_HEARD_OF))
        else:
            self.note(name, Outcome("offline", "it takes the order when it returns"))

    def _why_late(self, name: str, state: str) -> str:
        if self.device(name).reachable:
            return f"still in {state} after {self.timeout:g} s; allow longer with --timeout"
        return f"it went offline in {state}"

    def device(self, name: str) -> Device:
        return self.watcher.devices.get(name) or Device(name)


def is_busy(request: AnyRequest, device: Device) -> bool:
    report = request.report(device)
    return report is not None and report["state"] in UNDER_WAY


async def standing_orders(
    watcher: FleetWatcher, names: Sequence[str], under: str = "model"
) -> dict[str, bytes]:
    """What the broker holds for these devices; nothing if it cannot be asked."""
    topics, found = {watcher.topics(name)(under, "desired"): name for name in names}, {}
    if topics:
        with contextlib.suppress(mqtt.BrokerError):
            async with mqtt.connect(watcher.settings) as client:
                found = await retained.read(client, list(topics))
    return {topics[topic]: payload for topic, payload in found.items()}


def _is_newer(serial: int, ours: Addressed) -> bool:
    return serial > ours.serial and not clock.is_far_ahead(serial)


def _installs(order: Addressed) -> bool:
    return isinstance(order, Order) and order.action == "install"
