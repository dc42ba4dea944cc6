"""Carrying out orders, one at a time, and saying how the last one fares."""

from collections.abc import Iterator
from typing import Any, Protocol

from agent.config.settings import Updates
from agent.models.record import Job, Record
from agent.protocol import messages
from agent.signing.orders import Order, OrderError
from agent.supervisor.serving import actions, events, jobs
from agent.supervisor.serving.change import Change, promote
from agent.supervisor.serving.inventory import Inventory
from agent.supervisor.serving.lineup import Lineup
from agent.supervisor.serving.release import Release
from agent.supervisor.serving.trial import MAX_ATTEMPTS, Terms


class Verifier(Protocol):
    """Both raise OrderError."""

    def open(self, payload: bytes) -> tuple[Order, str]:
        """An order that a trusted key signed for this device, and that key's id."""

    def spend(self, order: Order, key: str, record: Record) -> dict[str, Any]:
        """The changes to the record after which this order, if it is fresh, no longer is."""


class Orders:
    """A verdict is on disk before it is shown, in the same write as the model that it names."""

    def __init__(
        self,
        settings: Updates,
        verifier: Verifier,
        lineup: Lineup,
        inventory: Inventory,
        ids: Iterator[int],
    ) -> None:
        self.change: Change | None = None
        self._settings, self._verifier, self._ids = settings, verifier, ids
        self._lineup, self._inventory = lineup, inventory
        self._order: Order | None = None
        self._offered: bytes | None = None
        self._shown: Job | None = None
        self._progress: float | None = None
        self._refused: messages.Refusal | None = None

    def resume(self) -> None:
        """Pick up from the record, which has just been read."""
        job = self._shown = self._inventory.record.job
        self._refused = None
        if job is None:
            return
        try:
            self._order, _ = self._verifier.open(job.payload.encode())
        except OrderError as error:
            if not job.finished:
                self._finish("rejected", str(error))
            return
        if not job.finished and job.attempts >= MAX_ATTEMPTS:
            self._finish("rejected", f"the device went down {MAX_ATTEMPTS} times while trying it")
        elif not job.finished:
            self.change = Change(next(self._ids))

    def stop(self) -> None:
        """A clean stop says nothing against the model."""
        if self.change and self.change.counted:
            self._count_attempt(-1)

    def hear(self, event: events.OrderOffered | events.SaveFailed | events.PrepareEvent) -> None:
        change = self.change
        match event:
            case events.OrderOffered(payload):
                self._offered = payload
            case events.SaveFailed(record, reason) if self._is_unrecorded(record):
                # Nothing was begun, and the operator should not wait on a card that takes nothing.
                self._shown = self._finish("rejected", reason)
            case events.Downloading(id, progress) if change and id == change.id:
                self._progress = progress
                self._show("checking" if progress is None else "downloading")
            case events.Prepared(id, release) if change and id == change.id:
                change.preparing, change.release = False, release
                self._show("checking")
            case events.PrepareFailed(id, reason) if change and id == change.id:
                self._finish("rejected", reason)

    def act(self, now: float, may_try: bool) -> Iterator[actions.Action]:
        if self._offered is not None:
            yield from self._consider(self._offered)
        change, order = self.change, self._order
        if not change or not order:
            return
        if change.trial:
            self._follow_trial(change, order, now)
        elif change.preparing or not self._inventory.is_saved:
            return
        elif change.release is None:
            yield from self._prepare(change, order)
        elif may_try and self._lineup.is_settled:  # only then is the backend in use known
            self._try(change, change.release, order, now)

    def state(self, active: messages.Model | None) -> messages.ModelState:
        inventory, job = self._inventory, self._inventory.record.job
        if job and job.finished and inventory.is_tidy and self._lineup.is_settled:
            self._shown = job
        state: messages.ModelState = {
            **jobs.status(self._shown, inventory.error, self._refused),  # type: ignore[typeddict-item]
            "active": active,
            "bundle": inventory.saved.bundle,
        }
        if self._progress is not None:
            state["progress"] = self._progress
        return state

    def _consider(self, payload: bytes) -> Iterator[actions.Action]:
        inventory = self._inventory
        if not inventory.is_read:  # the serials are not known, so the order has to wait
            if inventory.is_unreadable:
                waiting = OrderError(f"{inventory.error}; the order waits for that")
                self._refused = jobs.refusal(payload, waiting)
            return
        self._offered = None
        try:
            order, key = self._verifier.open(payload)
            spent = (
                self._verifier.spend(order, key, inventory.record) if order != self._order else {}
            )
        except OrderError as error:
            if not self._was_taken(payload):  # and its key has been retired since
                self._refused = jobs.refusal(payload, error)
            return
        self._refused = None
        if order == self._order:
            return
        if self.change:
            yield from self.change.abandon(self._lineup, inventory)
        is_install = order.action == "install"
        self._shown = jobs.begun(payload, order.serial, "downloading" if is_install else "checking")
        inventory.change(job=self._shown, **spent)
        self._order, self.change, self._progress = order, Change(next(self._ids)), None

    def _was_taken(self, payload: bytes) -> bool:
        job = self._inventory.record.job
        return job is not None and job.payload.encode() == payload

    def _is_unrecorded(self, failed: Record) -> bool:
        """Whether this write was the first that would have held the present order."""
        if not (self.change and self._order and failed.job):
            return False
        saved = self._inventory.saved.job
        return failed.job.serial == self._order.serial != (saved.serial if saved else None)

    def _prepare(self, change: Change, order: Order) -> Iterator[actions.Action]:
        record, bundle = self._inventory.record, order.bundle
        if order.action == "install" and bundle:
            held = [m for m in (record.active, record.previous) if m and m.key == bundle.sha256]
            yield actions.Fetch(change.id, bundle, held[0] if held else None)
        elif record.bundle is None or (bundle and bundle.sha256 != record.bundle):
            self._finish("active", "nothing to do, as it does not run that deployed model")
        elif order.action == "revert" and record.previous:
            yield actions.Examine(change.id, record.previous)
        else:
            yield actions.CopyLocal(change.id)
        change.preparing = True

    def _try(self, change: Change, release: Release, order: Order, now: float) -> None:
        record = self._inventory.record
        if change.counted:
            change.trial = self._lineup.begin_trial(release, self._terms(order), now)
        elif release.stored == record.active and self._lineup.serves(release):
            self._finish("active", None)
        else:
            change.counted = True
            self._count_attempt(+1)

    def _terms(self, order: Order) -> Terms:
        if order.action == "revert" and self._inventory.record.previous:
            return Terms(0)  # it has had its probation
        new = order.action == "install"
        compare = new and self._settings.compare and order.compare is not False
        return Terms(self._settings.probation, order.min_fps, new, compare)

    def _follow_trial(self, change: Change, order: Order, now: float) -> None:
        trial = change.trial
        assert trial
        if trial.ends is not None:
            self._show("probation", trial.note)
            self._progress = trial.progress(now)
        if trial.verdict is None:
            return
        if trial.verdict.state == "active" and order.action == "install":
            promote(trial.release, self._lineup, self._inventory)
        elif trial.verdict.state == "active":  # the model that was left is no fallback
            self._inventory.promote(trial.release, previous=None)
        self._lineup.trial = None
        self._finish(trial.verdict.state, trial.verdict.reason)

    def _count_attempt(self, step: int) -> None:
        job = self._inventory.record.job
        assert job
        self._inventory.change(job=job.model_copy(update={"attempts": job.attempts + step}))

    def _show(self, state: messages.OrderState, reason: str | None = None) -> None:
        assert self._shown
        self._shown = self._shown.model_copy(update={"state": state, "reason": reason})

    def _finish(self, state: messages.OrderState, reason: str | None) -> Job:
        job = self._inventory.record.job
        assert job
        job = jobs.finished(job, state, reason)
        self._inventory.change(job=job)
        self._inventory.ask_to_prune()
        self.change = self._progress = None
        return job
