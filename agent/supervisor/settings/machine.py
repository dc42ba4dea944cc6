"""Taking orders for settings to their verdicts. It is synchronous, and does no I/O.

The driver asks for the next step, carries it out and says how it went, one step at a time. An order
is on disk before it is tried, and a verdict before it is shown.
"""

import hashlib
import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from agent.config.settings import Settings
from agent.models.record import Job
from agent.protocol import messages
from agent.signing import settings_orders
from agent.signing.orders import OrderError
from agent.signing.settings_orders import SettingsOrder
from agent.supervisor.serving import jobs
from agent.supervisor.settings.probation import Health, Probation
from agent.supervisor.settings.record import SettingsRecord
from agent.supervisor.updates.verify import OrderVerifier

MAX_ATTEMPTS = 3
MAX_WAITING = 8  # orders that came during one step
RETRY_SECONDS = 5


@dataclass(frozen=True)
class Save:
    record: SettingsRecord


@dataclass(frozen=True)
class Apply:
    payload: str | None  # a signed order
    new: bool  # if so it may be refused, and else as much of it as fits is applied


class SettingsMachine:
    def __init__(
        self,
        settings: Settings,
        verifier: OrderVerifier,
        record: SettingsRecord,
        applied: str | None,
    ) -> None:
        self.saved = self._record = record
        self.wake_at = math.inf
        self._seconds, self._patience = settings.updates.probation, settings.worker.load_timeout
        self._verifier, self._applied = verifier, applied
        self._offered: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._shown, self._refused = record.job, record.refused
        self._before: Health | None = None  # from when a trial begins, until its verdict
        self._probation: Probation | None = None
        self._note: str | None = None
        self._waiting_since: float | None = None
        self._disk_error: str | None = None
        self._retry_at = -math.inf
        if self._job:
            self._resume(self._job)

    @property
    def on_trial(self) -> bool:
        """Whether other settings are applied than those that the device would start with."""
        return self._before is not None or self._applied != self.saved.in_force

    def state(self, fingerprint: str) -> messages.SettingsState:
        in_force = self.saved.in_force
        return {
            **jobs.status(self._shown, self._disk_error, self._refused),
            "in_force": settings_orders.digest(in_force.encode()) if in_force else None,
            "fingerprint": fingerprint,
        }

    def offer(self, payload: bytes) -> None:
        self._offered.append(payload)

    def next_step(self, health: Health, now: float) -> Save | Apply | None:
        """None if there is nothing to do before `wake_at`, an order or a change in health."""
        self.wake_at = math.inf
        while self._offered:
            self._consider(self._offered.popleft())
        if self._probation:
            self._judge(self._probation, health, now)
        if self._before is None and self._applied != self._record.in_force:
            return Apply(self._record.in_force, new=False)
        if self._record != self.saved:
            if now >= self._retry_at:
                return Save(self._record)
            self.wake_at = min(self.wake_at, self._retry_at)
        elif self._job is None:
            self._shown = self._record.job
        elif self._before is None and self._is_ready(health, now):
            self._before = health
            return Apply(self._job.payload, new=True)
        return None

    def applied(self, step: Apply, note: str | None, now: float) -> None:
        self._applied = step.payload
        if not (step.new and self._job and self._before):
            return
        self._note = note
        if _order(self._job.payload).action == "revert_settings":  # they have had their probation
            self._finish("active", note)
        else:
            self._probation = Probation(self._before, self._seconds, now)
            self._shown = self._job.model_copy(update={"state": "probation", "reason": note})

    def apply_failed(self, reason: str) -> None:
        self._finish("rejected", reason)

    def was_saved(self, step: Save) -> None:
        self.saved, self._disk_error = step.record, None

    def save_failed(self, reason: str, now: float) -> None:
        self._disk_error, self._retry_at = reason, now + RETRY_SECONDS
        if self._job and not (self.saved.job and self.saved.job.serial == self._job.serial):
            # Nothing was begun, and the operator should not wait on a card that takes nothing.
            self._finish("rejected", reason)
            self._shown = self._record.job

    def stop(self) -> Save | None:
        """A clean stop says nothing against the settings."""
        if self._job:
            self._count_attempt(self._job, -1)
        return Save(self._record) if self._job or self._record != self.saved else None

    @property
    def _job(self) -> Job | None:
        """The order in hand."""
        job = self._record.job
        return job if job and not job.finished else None

    def _resume(self, job: Job) -> None:
        try:
            self._verifier.open_as(SettingsOrder, job.payload.encode())
        except OrderError as error:
            self._finish("rejected", str(error))
            return
        if job.attempts >= MAX_ATTEMPTS:
            self._finish("rejected", f"the device went down {MAX_ATTEMPTS} times while trying them")
        else:
            self._count_attempt(job, +1)

    def _consider(self, payload: bytes) -> None:
        record, digest = self._record, hashlib.sha256(payload).hexdigest()
        if record.refused and record.refused["digest"] == digest:
            self._refused = record.refused
            return
        if record.job and record.job.payload.encode() == payload:  # its key may be retired by now
            self._refused = None
            return
        spent: dict[str, Any] = {}
        try:
            order, key = self._verifier.open_as(SettingsOrder, payload)
            if record.job and order == _order(record.job.payload):
                self._refused = None
                return
            spent = self._verifier.spend(order, key, record)
            self._check_base(order)
        except OrderError as error:
            self._refused = jobs.refusal(payload, error)
            if spent:  # its sender has been told no, so it must not be taken at a better time
                self._change(**spent, refused=self._refused)
            return
        self._shown = jobs.begun(payload, order.serial, "checking", attempts=1)
        self._change(**spent, job=self._shown, refused=None)
        self._refused = self._before = self._probation = self._waiting_since = None
        self._retry_at = -math.inf

    def _check_base(self, order: SettingsOrder) -> None:
        in_force, job = self._record.in_force, self._job
        # A board that was replaced has no settings to protect, and should get its predecessor's.
        if order.action == "reset_settings" or self._record.job is None:
            return
        if job and job.serial > (order.replaces or -1):
            reason = "another change is under way; wait for its verdict, or add --replace"
            raise OrderError(reason, order.serial)
        if in_force and order.takes_back(_order(in_force)):
            return
        if order.base != (settings_orders.digest(in_force.encode()) if in_force else None):
            reason = "the order was built on other settings than those in force; run it again"
            raise OrderError(reason, order.serial)

    def _is_ready(self, health: Health, now: float) -> bool:
        """Labels are checked against a loaded model. But the settings may be why none loads."""
        if health.busy or self._waiting_since is None:
            self._waiting_since = now
        if health.busy:
            return False
        self.wake_at = self._waiting_since + self._patience
        return not health.starting or now >= self.wake_at

    def _judge(self, probation: Probation, health: Health, now: float) -> None:
        probation.observe(health, now)
        if probation.failure:
            self._finish("rolled_back", probation.failure)
        elif probation.passed:
            self._finish("active", self._note)
        else:
            self.wake_at = probation.wake_at

    def _finish(self, state: messages.OrderState, reason: str | None) -> None:
        job = self._job
        assert job
        self._change(job=jobs.finished(job, state, reason))
        if state == "active":
            self._change(in_force=job.payload)
        self._before = self._probation = None

    def _count_attempt(self, job: Job, step: int) -> None:
        self._change(job=job.model_copy(update={"attempts": job.attempts + step}))

    def _change(self, **fields: Any) -> None:
        self._record = self._record.model_copy(update=fields)


def _order(payload: str) -> SettingsOrder:
    return settings_orders.claimed(payload.encode())
