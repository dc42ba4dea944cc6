"""Taking orders, one at a time, and saying on `model/state` how the last one fares."""

import hashlib
import json

from agent import messages
from agent.config.settings import Settings
from agent.logs import log
from agent.models.record import Job
from agent.signing.orders import Order, OrderError
from agent.supervisor.broker.connection import BrokerConnection
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.trial import Trials
from agent.supervisor.updates.install import OrderInstaller
from agent.supervisor.updates.local_files import LocalModel
from agent.supervisor.updates.verify import OrderVerifier
from agent.tasks import Signal, first_of


class OrderReceiver:
    def __init__(
        self,
        settings: Settings,
        connection: BrokerConnection,
        status: Status,
        releases: InstalledModels,
        trials: Trials,
        local: LocalModel,
    ) -> None:
        self._connection, self._status, self._releases = connection, status, releases
        self._verifier = OrderVerifier(settings)
        self._installer = OrderInstaller(
            settings.updates, connection, releases, trials, local, self._show
        )
        self._order: Order | None = None
        self._job: Job | None = None
        self._serials: dict[str, int] = {}
        self._progress: float | None = None
        self._refused: messages.Refusal | None = None
        self._ordered = Signal()
        connection.listen(connection.topics("model", "desired"), self._receive)

    def recall(self) -> None:
        """Pick up from the record, before the link brings anything new."""
        record = self._releases.record
        self._serials, self._job = dict(record.serials), record.job
        if job := record.job:
            try:
                self._order, _ = self._verifier.open(job.payload.encode())
            except OrderError as error:
                if not job.finished:
                    self._job = job.model_copy(update={"state": "rejected", "reason": str(error)})

    async def run(self) -> None:
        await first_of(self._obey(), self._follow_status())

    async def _obey(self) -> None:
        if self._job and self._job.finished:  # the power may have gone just after the verdict
            await self._installer.tidy_up()
        while await self._ordered.until(lambda: self._job and not self._job.finished):
            assert self._order and self._job
            await first_of(
                self._installer.run(self._order, self._job, dict(self._serials)),
                self._replaced(self._order),
            )

    async def _replaced(self, order: Order) -> None:
        await self._ordered.until(lambda: self._order is not order)

    async def _follow_status(self) -> None:
        while True:
            model = self._status.model
            self._publish()
            await self._status.changed.until(lambda: self._status.model != model)  # noqa: B023

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # the topic was cleared
            return
        try:
            order, key = self._verifier.open(payload)
            if order != self._order:
                self._verifier.check_fresh(order, self._serials)
                self._accept(order, key, payload)
            self._refused = None
        except OrderError as error:
            log.warning("refused an order", cause=str(error))
            self._refused = {"reason": str(error), "digest": hashlib.sha256(payload).hexdigest()}
            if error.serial is not None:
                self._refused["serial"] = error.serial
        self._publish(again=not retained)

    def _accept(self, order: Order, key: str, payload: bytes) -> None:
        log.info("took an order", action=order.action, serial=order.serial)
        self._job = Job(
            payload=json.dumps(json.loads(payload)),  # ASCII, however it came
            serial=order.serial,
            state="downloading" if order.action == "install" else "checking",
        )
        self._order, self._serials[key], self._progress = order, order.serial, None
        self._ordered.fire()

    def _show(self, job: Job, progress: float | None) -> None:
        if self._job and job.payload == self._job.payload:  # and not one that is being replaced
            if job.state != self._job.state:
                log.info("update", serial=job.serial, state=job.state, reason=job.reason)
            self._job, self._progress = job, progress
            self._publish()

    def _publish(self, again: bool = False) -> None:
        job = self._job
        state: messages.ModelState = {
            "serial": job.serial if job else None,
            "state": job.state if job else None,
            "reason": job.reason if job else None,
            "active": self._status.model,
            "bundle": self._releases.bundle,
        }
        if self._progress is not None:
            state["progress"] = self._progress
        if self._refused:
            state["refused"] = self._refused
        self._connection.retain(self._connection.topics("model", "state"), state, again)
