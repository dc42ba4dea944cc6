"""Settings from afar: `settings/desired` in, `settings/state` out, and the steps between."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from agent.config.overlay import Overlay, dotted
from agent.config.settings import Settings
from agent.errors import SettingsError
from agent.protocol import ipc
from agent.signing import settings_orders
from agent.supervisor.broker.connection import BrokerConnection, Fields
from agent.supervisor.broker.status import Status
from agent.supervisor.serving.installed import disk_thread
from agent.supervisor.settings import record
from agent.supervisor.settings.live import LiveSettings
from agent.supervisor.settings.machine import (
    MAX_WAITING,
    RETRY_SECONDS,
    Apply,
    Save,
    SettingsMachine,
)
from agent.supervisor.settings.probation import Health
from agent.supervisor.updates.receiver import log_changes
from agent.supervisor.updates.verify import OrderVerifier
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.tasks import Signal, first_of

T = TypeVar("T")


def stored_order(settings: Settings) -> str | None:
    """The one to start with. If it cannot be read, `RemoteSettings` tries again and says so."""
    with contextlib.suppress(OSError, SettingsError):
        return record.read(settings.state_dir).in_force
    return None


def overlay_of(payload: str | None) -> Overlay:
    return settings_orders.claimed(payload.encode()).overlay if payload else {}


class RemoteSettings:
    def __init__(
        self,
        started_with: str | None,
        live: LiveSettings,
        verifier: OrderVerifier,
        connection: BrokerConnection,
        status: Status,
        watchdog: WorkerWatchdog,
    ) -> None:
        self.on_trial: list[Callable[[bool], None]] = []
        self.on_applied: list[Callable[[], None]] = []
        self.model_is_on_trial: Callable[[], bool] = lambda: False
        self._started_with, self._live, self._verifier = started_with, live, verifier
        self._connection, self._status, self._watchdog = connection, status, watchdog
        self._state_dir = watchdog.settings.state_dir
        self._offered: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._changed = Signal()
        self._last_loss = ""
        self._is_awaited = False  # whether somebody waits to hear the state, even if it is the same
        connection.listen(connection.topics("settings", "desired"), self._receive)
        watchdog.listeners.append(self)

    async def run(self) -> None:
        held = await self._read()
        machine = SettingsMachine(self._watchdog.settings, self._verifier, held, self._started_with)
        try:
            await first_of(self._drive(machine), self._follow_status())
        finally:
            if step := machine.stop():
                await self._save(machine, step)

    async def announce(self, request: Fields) -> Fields:
        """For `cmd/settings`, as the broker may have lost what we retained, or had it replaced."""
        self._is_awaited = True
        self.look_again()
        return {}

    def look_again(self) -> None:
        self._changed.fire()

    def report(self, report: ipc.Report) -> None:
        """The status says all that matters of these."""

    def worker_lost(self, lost: Exception) -> None:
        self._last_loss = str(lost)
        self.look_again()

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if payload:  # else the topic was cleared
            self._offered.append(payload)
            self._is_awaited |= not retained
            self.look_again()

    async def _follow_status(self) -> None:
        await self._status.changed.until(self.look_again)

    async def _drive(self, machine: SettingsMachine) -> None:
        topics, shown, on_trial = self._connection.topics, None, False
        while True:
            awaited, self._is_awaited = self._is_awaited, False
            while self._offered:
                machine.offer(self._offered.popleft())
            health = self._health()
            step = machine.next_step(health, time.monotonic())
            if machine.on_trial != on_trial:
                on_trial = machine.on_trial
                for listener in self.on_trial:
                    listener(on_trial)
            state = machine.state(self._status.fingerprint)
            log_changes("settings", shown, state)
            shown = state
            in_force = (machine.saved.in_force or "").encode()
            self._connection.retain(topics("settings", "in_force"), in_force, awaited)
            self._connection.retain(topics("settings", "state"), state, awaited)
            if isinstance(step, Save):
                await self._save(machine, step)
            elif isinstance(step, Apply):
                await self._apply(machine, step)
            else:
                await self._await_news(health, machine.wake_at)

    async def _await_news(self, health: Health, wake_at: float) -> None:
        def has_news() -> bool:
            return bool(self._offered) or self._is_awaited or self._health() != health

        await self._changed.until(
            has_news, None if wake_at == math.inf else wake_at - time.monotonic()
        )

    def _health(self) -> Health:
        status, sources = self._status, self._watchdog.settings.sources
        codes = {problem["code"] for problem in status.problems}
        stopped = frozenset(p["message"] for p in status.problems if p["code"] == "no_model")
        opening = ipc.SourceState("down") in status.sources.values()
        return Health(
            sources,
            dict(status.sources),
            stopped,
            serving=any(status.models.values()),
            losses=self._watchdog.restarts,
            last_loss=self._last_loss,
            starting="starting" in codes or opening or not (status.models_serve or stopped),
            busy="building" in codes or self.model_is_on_trial(),
        )

    async def _apply(self, machine: SettingsMachine, step: Apply) -> None:
        overlay = overlay_of(step.payload)
        try:
            await self._live.change(overlay, whole=step.new)
        except SettingsError as error:
            if not step.new:
                raise
            machine.apply_failed(str(error))
            return
        for listener in self.on_applied:
            listener()
        note = None
        if keys := self._live.local.overrides(overlay):
            note = f"a flag or a variable on the device overrides {', '.join(map(dotted, keys))}"
        machine.applied(step, note, time.monotonic())

    async def _save(self, machine: SettingsMachine, step: Save) -> None:
        try:
            await self._on_disk(lambda: record.write(self._state_dir, step.record))
        except OSError as error:
            reason = f"cannot write {self._state_dir / record.FILE}: {error.strerror}"
            machine.save_failed(reason, time.monotonic())
            self._status.report("settings record", "state_unwritable", reason)
        else:
            machine.was_saved(step)
            self._status.clear("settings record")

    async def _read(self) -> record.SettingsRecord:
        """Until then the serials are not known, so orders wait."""
        while True:
            try:
                held = await self._on_disk(self._read_or_set_aside)
            except OSError as error:
                reason = f"cannot read {self._state_dir / record.FILE}: {error.strerror}"
                self._status.report("settings record", "state_unreadable", reason)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._status.clear("settings record")
            if isinstance(held, record.SettingsRecord):
                return held
            self._status.report_for_a_while("settings damage", "state_damaged", held)

    def _read_or_set_aside(self) -> record.SettingsRecord | str:
        try:
            return record.read(self._state_dir)
        except SettingsError as error:
            record.set_aside(self._state_dir)
            return f"{error}, and was set aside"

    def _on_disk(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(disk_thread(self._state_dir), work)
