"""Getting signed orders to devices, and following each to its verdict."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from agent.fleet.devices import Device
from agent.fleet.orders import clock
from agent.fleet.orders.outcomes import NEVER_HEARD_OF, UNDER_WAY, VERDICTS, Outcome, read_outcome
from agent.fleet.orders.request import Request
from agent.fleet.watcher import FleetWatcher
from agent.protocol import mqtt
from agent.signing.minisign import SecretKey
from agent.signing.orders import Addressed, OrderError, sign, verify_as

POLL_SECONDS = 0.1  # Outcomes are read no more often, however fast a large fleet reports.
ORDERS_AT_ONCE = 20  # One at a time, a large fleet would wait for a round trip each.
REUPLOAD_SECONDS = 15  # Another desk may clear chunks that no order names yet.
REPEAT_SECONDS = 5  # between copies of an unanswered order that the broker does not retain
NOT_KEPT = "the broker retains no order for it; run this again when it returns"
SUPERSEDED = Outcome("superseded", "somebody sent it a newer order")


@dataclass
class _PendingOrder:
    order: Addressed
    payload: bytes = field(repr=False)
    earlier_serial: int | None  # what the device reported beforehand
    published_on: int = 0  # This is the number of the watcher's connection, or 0 if not yet.
    published_at: float = 0


class OrderSender:
    """Keeps orders and chunks on the broker until they are answered, whatever it forgets."""

    def __init__(
        self,
        watcher: FleetWatcher,
        key: SecretKey,
        timeout: float,
        report: Callable[[str, Outcome], None] = lambda name, outcome: None,
    ) -> None:
        self.watcher, self.timeout = watcher, timeout
        self.outcomes: dict[str, Outcome] = {}
        self.has_skipped = False  # whether an order had to be held back
        self._key, self._report = key, report
        self._request: Request  # This is the latest. All of a run's have the same topic.
        self._pending_orders: dict[str, _PendingOrder] = {}
        self._serial = 0
        self._uploaded_on, self._uploaded_at = 0, 0.0

    def note(self, name: str, outcome: Outcome) -> None:
        if self.outcomes.get(name) != outcome:
            self.outcomes[name] = outcome
            self._report(name, outcome)

    def skip(self, name: str, why: str) -> None:
        self.note(name, Outcome("skipped", why))
        self.has_skipped = True

    async def send(self, request: Request, names: Sequence[str]) -> None:
        """Returns once the broker has them. An equal order under way is followed, not replaced."""
        self._request, self._serial = request, max(self._serial + 1, clock.new_serial())
        signed = []
        for name in names:
            self.outcomes.pop(name, None)
            if obstacle := request.obstacle(self.device(name)):
                self.skip(name, obstacle)
            else:
                self._pending_orders[name] = self._sign(self.device(name))
                signed.append(name)
        deadline = time.monotonic() + self.timeout
        while error := await self._try_to_publish(signed):
            if time.monotonic() > deadline:
                raise error

    async def follow(self, names: Sequence[str], enough: Callable[[], bool]) -> None:
        """Wait until `enough` or the timeout. A device that began and never ended has failed."""
        comparing = [name for name, outcome in self.outcomes.items() if outcome.comparing]
        names = [n for n in dict.fromkeys([*names, *comparing]) if n in self._pending_orders]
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
        """Tell whether a verdict is still to be expected from any of these devices."""
        return any(self.outcomes[name].state in ("waiting", *UNDER_WAY) for name in names)

    def _sign(self, device: Device) -> _PendingOrder:
        request, prefix = self._request, self.watcher.settings.prefix
        if isinstance(expires := request.expires, timedelta):
            expires = datetime.now(timezone.utc) + expires
        order = request.order(
            device, prefix=prefix, device=device.name, serial=self._serial, expires=expires
        )
        held = request.topics_of(device)
        earlier = (held.state or {}).get("serial")
        if is_busy(request, device):
            with contextlib.suppress(OrderError):
                begun, _ = verify_as(type(order), held.desired, [self._key.public])
                if begun.serial == earlier and begun.asks_the_same_as(order):
                    return _PendingOrder(begun, held.desired, earlier)
        return _PendingOrder(order, sign(order, self._key, **request.beside(device)), earlier)

    async def _try_to_publish(self, names: list[str]) -> mqtt.BrokerError | None:
        """Return a lost link's error, after a pause. Raise a refusal, as it would only repeat."""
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
        stale = time.monotonic() - self._uploaded_at > REUPLOAD_SECONDS
        if stale or self._uploaded_on != connection:
            await self._request.upload(self.watcher)
            self._uploaded_on, self._uploaded_at = connection, time.monotonic()
        due = [name for name in names if self._is_due(name, connection)]
        if due:
            signed = {self._desired(name): self._pending_orders[name].payload for name in due}
            await self._request.forward(signed)
        # The brokers that need a list of devices also limit how fast a client may publish.
        at_once = 1 if self.watcher.listed else ORDERS_AT_ONCE
        for start in range(0, len(due), at_once):
            batch = (self._publish_one(name, connection) for name in due[start : start + at_once])
            for failure in filter(None, await asyncio.gather(*batch, return_exceptions=True)):
                raise failure

    async def _publish_one(self, name: str, connection: int) -> None:
        request, pending = self._request, self._pending_orders[name]
        standing = request.topics_of(self.device(name)).standing(request.order_type)
        if pending.published_on and standing and _is_newer(standing.serial, pending.order):
            self.note(name, SUPERSEDED)
        else:
            await self.watcher.publish(self._desired(name), pending.payload, retain=True)
        pending.published_on, pending.published_at = connection, time.monotonic()

    def _desired(self, name: str) -> str:
        return self.watcher.topics(name)(self._request.topic, "desired")

    def _is_due(self, name: str, connection: int) -> bool:
        pending, outcome = self._pending_orders[name], self.outcomes.get(name)
        if pending.published_on != connection:
            return True
        may_have_missed = not self.watcher.retains and outcome and outcome.state == "waiting"
        return bool(may_have_missed) and time.monotonic() - pending.published_at > REPEAT_SECONDS

    def _update_outcome(self, name: str) -> None:
        pending, device = self._pending_orders[name], self.device(name)
        before = self.outcomes.get(name)
        report = self._request.topics_of(device).state
        outcome = read_outcome(report, pending.order, pending.payload)
        serial = report.get("serial") if report else None
        if outcome:
            self.note(name, outcome)
        elif before and before.state in VERDICTS and not before.comparing:
            pass
        elif serial != pending.earlier_serial and _is_newer(serial or 0, pending.order):
            self.note(name, SUPERSEDED)
        elif before and (before.state in UNDER_WAY or before.comparing):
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


def is_busy(request: Request, device: Device) -> bool:
    report = request.topics_of(device).state
    return report is not None and (report["state"] in UNDER_WAY or report.get("comparing", False))


def _is_newer(serial: int, ours: Addressed) -> bool:
    return serial > ours.serial and not clock.is_far_ahead(serial)
