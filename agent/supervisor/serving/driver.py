"""Carrying out one serving machine's actions, and telling it what happens. It decides nothing."""

import asyncio
import time
from collections.abc import Callable

from agent.protocol import ipc
from agent.supervisor.serving import actions, engine_build, events
from agent.supervisor.serving.machine import ServingMachine
from agent.supervisor.serving.shown import Shown, show
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.logs import log
from agent.system.tasks import Signal, first_of


class ServingDriver:
    def __init__(
        self, name: str, watchdog: WorkerWatchdog, changed: Signal, on_show: Callable[[], None]
    ) -> None:
        self.name = name
        self.machine = ServingMachine(watchdog.ids)  # for others to read, and never to change
        self.shown = Shown(wanted=name in watchdog.settings.models_in_use())
        self._settings = watchdog.settings.narrowed_to(name)
        self._watchdog, self._changed, self._on_show = watchdog, changed, on_show
        self._builds: asyncio.Queue[ipc.Load] = asyncio.Queue()
        self._stopped = False

    async def run(self) -> None:
        try:
            await first_of(self._keep_time(), self._build())
        finally:
            self._stopped = True

    def tell(self, event: events.Event) -> None:
        if self._stopped or not self.machine.cares_about(event):
            return
        for action in self.machine.handle(event, time.monotonic()):
            self._carry_out(action)
        before, self.shown = self.shown, show(self.machine, self.shown)
        if self.shown.model and self.shown.model != before.model:
            log.info("serving", **self.shown.model, **{"as": self.name})
        if self.shown != before:
            self._on_show()
        self._changed.fire()

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.Load():
                self._watchdog.send(self._request(action))
            case actions.Compare():
                self._watchdog.send(ipc.Compare(self._request(action.previous), id=action.id))
            case ipc.Exercise():
                self._watchdog.send(ipc.Exercise(self.name, id=action.id))
            case actions.Unload():
                self._watchdog.send(ipc.Unload(self.name))
            case actions.RestartWorker(reason):
                self._watchdog.replace(reason)
            case actions.Build(candidate):
                self._builds.put_nowait(self._request(actions.Load(0, candidate)))

    def _request(self, load: actions.Load) -> ipc.Load:
        return ipc.Load(
            room=self._watchdog.room(),
            pinned=self._settings.backend != "auto",
            settings=self._settings.backend_options.get(load.candidate.backend) or {},
            cache_dir=self._settings.cache_dir,
            name=self.name,
            **vars(load),
        )

    async def _keep_time(self) -> None:
        while True:
            if (wait := self.machine.wake_at() - time.monotonic()) > 0:
                await self._changed.wait(wait)
            else:
                self.tell(events.Tick())
                await asyncio.sleep(0)

    async def _build(self) -> None:
        while request := await self._builds.get():
            self.tell(await engine_build.build(request))
