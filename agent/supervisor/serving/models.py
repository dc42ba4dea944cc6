"""All of a device's models. Each has a machine of its own; they share the worker and the status."""

from collections.abc import Callable, Mapping

from agent.config.settings import Settings
from agent.protocol import ipc
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.broker.status import Status
from agent.supervisor.serving import blame, events
from agent.supervisor.serving.actions import Show
from agent.supervisor.serving.driver import ServingDriver
from agent.supervisor.worker.process import WorkerLostError
from agent.supervisor.worker.timings import Timings
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.tasks import first_of


class ServedModels:
    def __init__(
        self, drivers: Mapping[str, ServingDriver], watchdog: WorkerWatchdog, status: Status
    ) -> None:
        self.on_show: list[Callable[[], None]] = []
        self._drivers = dict(drivers)  # in the order in which a new worker is to load them
        self._watchdog, self._status = watchdog, status
        self.work = Timings()  # on frames, by the model's name
        self._reported: set[str] = set()
        watchdog.listeners.append(self)
        watchdog.on_start.append(lambda: self.tell(events.WorkerStarted()))
        watchdog.on_settings.append(self._use)
        for driver in drivers.values():
            driver.on_show.append(self._show)

    @property
    def shown(self) -> dict[str, Show]:
        return {name: driver.shown for name, driver in self._drivers.items()}

    @property
    def on_trial(self) -> bool:
        return any(shown.on_trial for shown in self.shown.values())

    async def run(self) -> None:
        self._use(self._watchdog.settings)
        await first_of(*(driver.run() for driver in self._drivers.values()))

    def tell(self, event: events.Event) -> None:
        for driver in self._drivers.values():
            driver.tell(event)

    def report(self, report: ipc.Report) -> None:
        if isinstance(report, ipc.Processed) and report.seconds:
            name = self._watchdog.settings.sources[report.source].model
            self.work.add(name, report.seconds)
        elif isinstance(report, ipc.Looked):
            self.work.add(report.name, report.seconds)
        if isinstance(report, ipc.Health):
            self._status.set_backends(report.backends)
        elif not isinstance(report, ipc.Alive | ipc.Observed):
            self.tell(report)  # each knows its own by the id

    def worker_lost(self, lost: WorkerLostError) -> None:
        blames = blame.assign(self.shown, lost.suspects)
        self._drivers = {name: self._drivers[name] for name in blames}
        for name, share in blames.items():
            self._drivers[name].tell(events.WorkerLost(str(lost), lost.model, share))

    def _use(self, settings: Settings) -> None:
        used = settings.models_in_use()
        for name in sorted(self._drivers, key=used.__contains__):  # those that go make room
            self._drivers[name].tell(events.Usage(name in used, shared=used != [name]))

    def _show(self) -> None:
        shown, problems, guesses = self.shown, {}, []
        for name, each in shown.items():
            about = "" if name == DEFAULT_MODEL else f"{name}: "
            guesses += [about + guess for guess in each.guesses]
            for subject, (code, message) in each.problems.items():
                if subject == "worker":
                    problems[subject] = code, message
                else:
                    problems[f"{subject} {name}"] = code, about + message
        # In this order, the status never passes through `online` on its way to a problem.
        for subject, (code, message) in problems.items():
            self._status.report(subject, code, message)
        self._status.warn("models", "model_guessed", guesses)
        self._status.set_models({n: s.model for n, s in shown.items() if s.wanted or s.model})
        for subject in self._reported - problems.keys():
            self._status.clear(subject)
        self._reported = set(problems)
        for listener in self.on_show:
            listener()
