"""One kind's topics: orders come on `desired`, and the device answers on `state` and `in_force`."""

import contextlib
import hashlib
import json
from collections import deque
from typing import Any

from agent.protocol import messages
from agent.signing import orders
from agent.signing.orders import OrderError, claimed_as
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.orders.kind import SignedKind
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job
from agent.supervisor.orders.verify import OrderVerifier, check_expiry
from agent.system.logs import log

MAX_WAITING = 8


class OrderTopic:
    def __init__(
        self,
        kind: SignedKind,
        lifecycle: Lifecycle,
        verifier: OrderVerifier,
        connection: BrokerConnection,
    ) -> None:
        self.kind, self.lifecycle = kind, lifecycle
        self.offered: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._record, self._verifier, self._connection = kind.record, verifier, connection
        self._refused: messages.Refusal | None = None
        self._published: dict[str, Any] | None = None
        self._in_force: list[str] = []  # the orders that were last published on that topic

    @property
    def is_changing_keys(self) -> bool:
        return self.kind.changes_keys and self.lifecycle.is_pending

    def named(self, level: str) -> str:
        return self._connection.topics(self.kind.topic, level)

    def consider(self) -> None:
        """Take or refuse each order that was offered. One that cannot be judged yet stays."""
        for payload in [self.offered.popleft() for _ in list(self.offered)]:
            try:
                self._take(payload)
                self._refused = None
            except _NotYetError as error:
                self.offered.append(payload)
                self._refuse(payload, OrderError(f"{error}; the order waits for that"))
            except OrderError as error:
                self._refuse(payload, error)

    def inherit(self, payload: bytes | None) -> None:
        """Take the order that was in force on the board before this one, even if it has expired."""
        if not payload:
            self.kind.inherit_nothing()
            return
        try:
            order, key = self._verifier.open(self.kind, payload)
            spent = self._verifier.spend(self.kind, order.serial, key)
        except OrderError as error:
            log.warning("cannot take over the order in force", cause=str(error))
        else:
            fields = spent | {"orders": self._sound_orders(orders.previous(payload))}
            self._accept(orders.with_previous(payload, []), order, fields, inherited=True)

    def publish(self, again: bool = False) -> None:
        if not (self._record.is_read or self._record.error):
            return
        # A board that never had an order in force must not erase its predecessor's.
        saved = self._record.saved
        in_force = [saved.in_force, *saved.orders.values()] if saved.in_force else []
        if in_force != self._in_force or (again and in_force):
            self._connection.retain(self.named("in_force"), self._as_one_message(in_force), again)
        state, before = self._state(), self._published
        if before and any(state[key] != before[key] for key in ("serial", "state")):
            log.info(self.kind.topic, **{key: state[key] for key in ("serial", "state", "reason")})
        self._published, self._in_force = state, in_force
        self._connection.retain(self.named("state"), state, again)

    def _as_one_message(self, in_force: list[str]) -> bytes:
        """Join the order in force with the earlier ones whose effects last, if they fit."""
        if not in_force:
            return b""
        payload, *earlier = (each.encode() for each in in_force)
        whole = orders.with_previous(payload, earlier) if earlier else payload
        return whole if len(whole) <= self.kind.order_type.MAX_BYTES else payload

    def _sound_orders(self, payloads: list[bytes]) -> dict[str, str]:
        """Return those that were signed for this device, oldest first, under their digests."""
        by_serial = {}
        for payload in payloads:
            with contextlib.suppress(OrderError):
                by_serial[self._verifier.open(self.kind, payload)[0].serial] = payload
        return {orders.digest(each): each.decode() for _, each in sorted(by_serial.items())}

    def _take(self, payload: bytes) -> None:
        record = self._record.value
        if not self._record.is_read:  # so the serials are not known
            raise _NotYetError(self._record.error)
        if record.refused and record.refused["digest"] == hashlib.sha256(payload).hexdigest():
            raise OrderError(record.refused["reason"], record.refused.get("serial"))
        if record.job and self._is_the_same(payload, record.job):  # its key may be retired by now
            return
        try:
            order, key = self._verifier.open(self.kind, payload)
        except OrderError:
            if reason := self._verifier.why_incomplete:
                raise _NotYetError(reason) from None
            raise
        spent = self._verifier.spend(self.kind, order.serial, key)
        check_expiry(order)
        try:
            self.kind.check_timing(order)
        except OrderError as error:  # its sender is told no, so it must not be taken later
            self._record.change(**spent, refused=_refusal(payload, error))
            raise
        self._accept(payload, order, spent)

    def _is_the_same(self, payload: bytes, job: Job) -> bool:
        with contextlib.suppress(OrderError):
            order_type = self.kind.order_type
            return claimed_as(order_type, payload) == claimed_as(order_type, job.payload.encode())
        return False

    def _accept(
        self, payload: bytes, order: Any, fields: dict[str, Any], inherited: bool = False
    ) -> None:
        text = json.dumps(json.loads(payload))  # ASCII, however it came
        state = self.kind.first_state(order)
        job = Job(payload=text, serial=order.serial, state=state, inherited=inherited)
        self.lifecycle.accept(job, **fields, refused=None)
        self.lifecycle.queue.reconsider_after(order.serial)

    def _refuse(self, payload: bytes, error: OrderError) -> None:
        before, self._refused = self._refused, _refusal(payload, error)
        if self._refused != before:
            log.warning("refused an order", cause=str(error))

    def _state(self) -> dict[str, Any]:
        job, state = self.lifecycle.shown, dict.fromkeys(("serial", "state", "reason"))
        if job:
            state = {"serial": job.serial, "state": job.state, "reason": job.reason}
            if self._record.error and not job.finished:
                state["reason"] = f"waiting for the disk: {self._record.error}"
        more = {
            "code": job and job.code,
            "progress": self.lifecycle.progress,
            "refused": self._refused,
        }
        return state | {k: v for k, v in more.items() if v is not None} | {**self.kind.state()}


class _NotYetError(Exception):
    """A file that is needed to judge the order cannot be read."""


def _refusal(payload: bytes, error: OrderError) -> messages.Refusal:
    digest = hashlib.sha256(payload).hexdigest()
    refused: messages.Refusal = {"reason": str(error), "digest": digest}
    if error.serial is not None:
        refused["serial"] = error.serial
    return refused
