"""Carrying out one serving machine's actions, and telling it what happens. It decides nothing."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from agent.config.settings import Settings
from agent.protocol import ipc
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.broker.status import Status
from agent.supervisor.serving import actions, engine_build, events
from agent.supervisor.serving.installed import InstalledModels
from agent.supervisor.serving.machine import ServingMachine
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.logs import log
from agent.system.tasks import Signal

Tell = Callable[[events.Event], None]
Preparer = Callable[[actions.Prepare, Tell], Coroutine[Any, Any, events.Event]]


class ServingDriver:
    def __init__(
        self,
        name: str,
        settings: Settings,
        machine: ServingMachine,
        watchdog: WorkerWatchdog,
        installed: InstalledModels,
        prepare: Preparer,
        status: Status,
    ) -> None:
        self.name = name
        self.shown = actions.Show(wanted=name in settings.models_in_use())
        self.changed = Signal()
        self.on_show: list[Callable[[], None]] = []
        self._settings = settings.narrowed_to(name)
        self._machine, self._watchdog = machine, watchdog
        self._installed, self._prepare, self._status = installed, prepare, status
        self._tasks: dict[asyncio.Future[events.Event], actions.Action] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._failure: BaseException | None = None
        self._stopped = False

    async def run(self) -> None:
        try:
            self.tell(events.Tick())
            await self.changed.until(lambda: self._failure)
            raise RuntimeError("serving failed") from self._failure
        finally:
            for task in self._tasks:
                task.cancel()
            self.tell(events.Stopping())
            self._stopped = True
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def tell(self, event: events.Event) -> None:
        if self._stopped:
            return
        if isinstance(event, events.RecordRead) and event.damage:
            self._status.report_for_a_while(f"record {self.name}", "state_damaged", event.damage)
        try:
            for action in self._machine.handle(event, time.monotonic()):
                self._carry_out(action)
        except Exception as error:  # most callers are callbacks, which would swallow it
            self._fail(error)

    def _carry_out(self, action: actions.Action) -> None:
        installed = self._installed
        match action:
            case actions.Load():
                self._watchdog.send(self._request(action))
            case ipc.Exercise():
                self._watchdog.send(ipc.Exercise(self.name, id=action.id))
            case actions.Unload():
                self._watchdog.send(ipc.Unload(self.name))
            case actions.RestartWorker(reason):
                self._watchdog.replace(reason)
            case actions.Build(candidate):
                self._start(action, engine_build.build(self._request(actions.Load(0, candidate))))
            case actions.ReadRecord(last_try):
                self._start(action, installed.submit(installed.read, last_try))
            case actions.Save(record):
                self._start(action, installed.submit(installed.save, record))
            case actions.Prune(keep):
                self._start(action, installed.submit(installed.prune, keep))
            case actions.Cancel():
                self._cancel(action.id)
            case actions.WakeAt():
                self._wake_at(action.time)
            case actions.Show():
                self._show(action)
            case _:
                self._start(action, self._prepare(action, self.tell))

    def _request(self, load: actions.Load) -> ipc.Load:
        return ipc.Load(
            load.candidate,
            self._watchdog.room(),
            pinned=self._settings.backend != "auto",
            settings=self._settings.backend_options.get(load.candidate.backend) or {},
            cache_dir=self._settings.cache_dir,
            known_answers=load.known_answers,
            update=load.update,
            compare=load.compare,
            name=self.name,
            turn_seconds=load.turn_seconds,
            id=load.id,
        )

    def _start(self, action: actions.Action, work: Awaitable[events.Event]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks[task] = action
        task.add_done_callback(self._on_done)

    def _on_done(self, task: "asyncio.Future[events.Event]") -> None:
        del self._tasks[task]
        if task.cancelled():
            return
        if error := task.exception():
            self._fail(error)
        else:
            self.tell(task.result())

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        self.changed.fire()

    def _cancel(self, number: int) -> None:
        for task, action in self._tasks.items():
            if isinstance(action, actions.Prepare) and action.id == number:
                task.cancel()

    def _wake_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        if when < math.inf:
            wait = max(when - time.monotonic(), 0)
            self._timer = asyncio.get_running_loop().call_later(wait, self.tell, events.Tick())

    def _show(self, shown: actions.Show) -> None:
        before, self.shown = self.shown, shown
        if shown.model and shown.model != before.model:
            named = {} if self.name == DEFAULT_MODEL else {"as": self.name}
            log.info("serving", **shown.model, **named)
        for listener in self.on_show:
            listener()
        self.changed.fire()
