"""Signed orders for another broker, login or authority. Events wait until the new one is proven."""

import asyncio
import contextlib
import secrets
from pathlib import Path
from typing import Any

from agent.config.broker import Mqtt
from agent.config.settings import Settings
from agent.errors import AgentError
from agent.protocol import messages, mqtt
from agent.signing.connection_orders import ConnectionOrder
from agent.signing.key_lists import KeyLists
from agent.signing.minisign import PublicKey
from agent.signing.orders import OrderError, claimed_as
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.orders import device_key
from agent.supervisor.orders.kind import Change, OrderFailedError, Progress, SignedKind
from agent.supervisor.orders.lifecycle import Lifecycle
from agent.supervisor.orders.record import Job, Record, RecordKeeper
from agent.system import compat, records
from agent.system.logs import log
from agent.system.tasks import backoff, first_of

FILE = "connection.json"
MIN_TRIAL_SECONDS = 15
TOO_EARLY = "not usable yet, and kept for when the present connection stops working"


class ConnectionRecord(Record):
    proven: dict[str, str | None] | None = None  # as `Mqtt.login` gives it
    own: dict[str, str | None] | None = None  # The device's file had this login at that time.

    def applied_to(self, own: Mqtt) -> Mqtt:
        """Return the proven connection, unless the file's `mqtt` login was edited since."""
        is_current = self.proven and self.own == own.login()
        return own.with_login(self.proven or {}) if is_current else own


def stored_connection(settings: Settings) -> Mqtt:
    """Read the connection to start with. If that fails, the record's keeper tries again later."""
    with contextlib.suppress(OSError, AgentError):
        if record := records.read(settings.state_dir / FILE, ConnectionRecord):
            return record.applied_to(settings.mqtt)
    return settings.mqtt


class Connection(SignedKind):
    """It has no order in force, since a spare board keeps the login that it was given."""

    topic = "connection"
    order_type = ConnectionOrder

    def __init__(self, settings: Settings, connection: BrokerConnection, status: Status) -> None:
        self.record = RecordKeeper(settings.state_dir / FILE, ConnectionRecord, status)
        self.settings, self.connection, self.changed = settings, connection, status.changed
        self.other_broker: Mqtt | None = None  # It has yet to be told the verdict.
        connection.settings = self._in_force = stored_connection(settings)

    def signers(self, keys: KeyLists, payload: bytes) -> list[PublicKey]:
        if not self.settings.updates.access:
            raise OrderError("the broker cannot be changed from afar; set updates.access")
        return list(super().signers(keys, payload))

    def change(self, job: Job) -> Change:
        return _NewConnection(job, self, self._in_force, self.settings.state_dir)

    def state(self) -> dict[str, Any]:
        job, in_force = self.record.saved.job, self._in_force
        state: dict[str, Any] = {"broker": in_force.name(), "username": in_force.user()}
        return state | {"unopened": ["mqtt.password"]} if job and job.code == "unopened" else state

    async def run(self, lifecycle: Lifecycle) -> None:
        try:
            await first_of(self._start(), self._tell_verdicts(lifecycle), self._retry(lifecycle))
        finally:
            if isinstance(lifecycle.change, _NewConnection):
                lifecycle.change.end_trial()

    async def restore(self) -> None:
        self._in_force = self.record.value.applied_to(self.settings.mqtt)
        await self.connection.switch(self._in_force)
        self.connection.sender.hold_events(False)

    async def _start(self) -> None:
        """Apply the record once it is read, since it may have been unreadable at the start."""
        await self.changed.until(lambda: self.record.is_read)
        await self.restore()
        await asyncio.Future()

    async def _tell_verdicts(self, lifecycle: Lifecycle) -> None:
        """Tell the other broker of a move its verdict too, as the desk may listen on either."""

        def is_due() -> bool:
            return bool(self.other_broker and lifecycle.shown and lifecycle.shown.finished)

        while await self.changed.until(is_due):
            await self.connection.catch_up()
            other, self.other_broker = self.other_broker, None
            try:
                if other:
                    await self.connection.tell(other, self.connection.topics(self.topic, "state"))
            except mqtt.BrokerError as error:
                log.warning("cannot tell the other broker the verdict", cause=str(error))

    async def _retry(self, lifecycle: Lifecycle) -> None:
        """Try a login that came before the broker knew it, whenever the present one fails."""

        def is_due() -> bool:
            job = lifecycle.job
            return bool(job and job.code == "too_early" and self.connection.failure)

        while await self.changed.until(is_due):
            pauses = backoff(20, 600)
            while (job := lifecycle.job) and is_due():
                lifecycle.accept(Job(payload=job.payload, serial=job.serial))
                await self.changed.until(lambda: not lifecycle.is_pending)
                await asyncio.sleep(next(pauses))


class _NewConnection(Change):
    has_probation = False  # Cameras and models cannot suffer from it, so only the trial counts.

    def __init__(self, job: Job, kind: Connection, old: Mqtt, state_dir: Path) -> None:
        self._order = claimed_as(ConnectionOrder, job.payload.encode())
        self._kind, self._connection, self._state_dir = kind, kind.connection, state_dir
        self._old = self._new = old
        self._trial: asyncio.Task[None] | None = None

    async def fetch(self, progress: Progress) -> None:
        order, password = self._order, None
        if order.password:
            context = order.password_context(self._old.name())
            if (password := device_key.unseal(self._state_dir, order.password, context)) is None:
                reason = "mqtt.password was sealed for another board or broker; send it again"
                raise OrderFailedError(reason, "unopened")
        self._new = self._old.changed(order.url, order.username, password, order.ca)

    async def apply(self) -> None:
        self._connection.sender.hold_events(True)
        self._trial = asyncio.create_task(self._try())
        self._trial.add_done_callback(lambda _: self._kind.changed.fire())

    def is_proven(self) -> bool:
        assert self._trial
        return self._trial.done() and self._trial.result() is None

    def kept(self) -> dict[str, Any]:
        self._kind.other_broker = self._old if self._is_a_move else None
        return {"proven": self._new.login(), "own": self._kind.settings.mqtt.login()}

    def end_trial(self) -> None:
        if self._trial:
            self._trial.cancel()

    async def settle(self) -> None:
        self.end_trial()
        await self._kind.record.flush()  # The state that is told names the broker in force.
        await self._kind.restore()

    @property
    def _is_a_move(self) -> bool:
        return self._new.name() != self._old.name()

    async def _try(self) -> None:
        connection, seconds = self._connection, self._kind.settings.updates.probation
        with contextlib.suppress(asyncio.TimeoutError):
            async with compat.timeout(max(seconds, MIN_TRIAL_SECONDS)):
                await connection.switch(self._new)
                while await connection.changed.until(lambda: connection.client):
                    self._kind.other_broker = self._new if self._is_a_move else None
                    with contextlib.suppress(mqtt.MqttError):
                        return await self._prove()
        reason = connection.failure or f"{self._new.name()} did not answer in time"
        if not self._is_a_move:
            raise OrderFailedError(f"{TOO_EARLY} ({reason})", "too_early")
        if "login" in reason and not self._order.password:
            reason += "; a stored password never goes to a new address, so give it with --secret"
        raise OrderFailedError(reason)

    async def _prove(self) -> None:
        """A broker may take a login, and still refuse its topics or withhold its orders."""
        connection, name = self._connection, self._new.name()
        await connection.catch_up()
        if not (client := connection.client):
            raise mqtt.MqttError
        topic = connection.topics("events", "connection")
        event: messages.ConnectionTest = {"type": "connection_test", "id": secrets.token_hex(8)}
        try:
            await client.put(topic, messages.encode(connection.stamp(topic), event))
        except mqtt.RefusedError as error:
            raise OrderFailedError(f"{name} refuses events ({error}); check its ACL") from None
        if refusal := connection.refusal():
            raise OrderFailedError(refusal)
        # The same user keeps its rights, and a broker that restarts for a new password may forget
        # the order. Going back to the old password would then lock the device out.
        if not self._is_a_move and self._new.user() == self._old.user():
            return
        own_order = connection.topics(self._kind.topic, "desired")
        if client.limits.retain and own_order not in connection.subscriptions.heard:
            raise OrderFailedError(f"{name} gives it no orders; check the address and the ACL")
