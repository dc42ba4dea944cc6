"""All of a device's models. Each has a machine of its own; they share the worker and the status."""

from collections.abc import Callable, Iterator

from agent.config.requirements import Requirement, requirements
from agent.config.settings import Settings
from agent.protocol import ipc, messages
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.broker.status import Status
from agent.supervisor.serving import blame, events
from agent.supervisor.serving.driver import ServingDriver
from agent.supervisor.serving.shown import Shown
from agent.supervisor.worker.process import WorkerLostError
from agent.supervisor.worker.timings import Timings
from agent.supervisor.worker.watchdog import WorkerWatchdog
from agent.system.tasks import first_of


class ServedModels:
    def __init__(self, watchdog: WorkerWatchdog, status: Status) -> None:
        self.on_show: list[Callable[[], None]] = []
        self.drivers = {  # in the order in which a new worker is to load them
            name: ServingDriver(name, watchdog, status.changed, self._show)
            for name in watchdog.settings.model_paths
        }
        self.work = Timings()  # on frames, by the model's name
        self.crashes, self.last_crash = 0, ""  # of a serving model, while none was on trial
        self._watchdog, self._status = watchdog, status
        self._reported: set[str] = set()
        watchdog.listeners.append(self)
        watchdog.on_start.append(lambda: self._tell(events.WorkerStarted()))
        watchdog.on_settings.append(self._use)

    @property
    def shown(self) -> dict[str, Shown]:
        return {name: driver.shown for name, driver in self.drivers.items()}

    def unmet(self, settings: Settings) -> dict[Requirement, str]:
        """Return the requirements of these settings that the serving models fail, with reasons."""
        sources = settings.effective_sources()
        return {
            requirement: f"the model {shown.model['name']} {reason}"
            for name, shown in self.shown.items()
            if shown.model
            for requirement in requirements(name, sources)
            if (reason := requirement.unmet_by(shown.model["task"], shown.labels))
        }

    async def run(self) -> None:
        self._use(self._watchdog.settings)
        await first_of(*(driver.run() for driver in self.drivers.values()))

    def report(self, report: ipc.Report) -> None:
        if isinstance(report, ipc.Processed) and report.seconds:
            name = self._watchdog.settings.sources[report.source].model
            self.work.add(name, report.seconds)
        elif isinstance(report, ipc.CropClassified):
            self.work.add(report.name, report.seconds)
        if isinstance(report, ipc.Health):
            self._status.set_backends(report.backends)
        elif not isinstance(report, ipc.Alive | ipc.Observed | ipc.AtWork):
            self._tell(report)  # Each machine recognises its own reports by their id.

    def worker_lost(self, lost: WorkerLostError) -> None:
        shown = self.shown
        blames = blame.assign(shown, lost.suspects)
        blamed = [shown[name] for name in blames if blames[name] != "none"] or [*shown.values()]
        if any(each.model for each in blamed) and not any(e.on_trial for e in shown.values()):
            self.crashes, self.last_crash = self.crashes + 1, str(lost)
        self.drivers = {name: self.drivers[name] for name in blames}
        for name, share in blames.items():
            self.drivers[name].tell(events.WorkerLost(str(lost), lost.model, share))

    def _tell(self, event: events.Event) -> None:
        for driver in self.drivers.values():
            driver.tell(event)

    def _use(self, settings: Settings) -> None:
        used = settings.models_in_use()
        # Unused models go first, to make room.
        for name in sorted(self.drivers, key=used.__contains__):
            self.drivers[name].tell(events.Usage(name in used, shared=used != [name]))
        self._show()

    def _show(self) -> None:
        shown, status = self.shown, self._status
        unmet = self.unmet(self._watchdog.settings)
        status.idle_rules = {(each.source, key) for each in unmet for key in each.idles}
        problems = dict(self._problems()) | dict(_idle_rules(unmet))
        # In this order, the status never passes through `online` on its way to a problem.
        for subject, problem in problems.items():
            status.report(subject, problem["code"], problem["message"], problem.get("source"))
        guesses = [about(name, guess) for name, each in shown.items() for guess in each.guesses]
        status.warn("models", "model_guessed", guesses)
        status.set_models({n: s.model for n, s in shown.items() if s.wanted or s.model})
        for subject in self._reported - problems.keys():
            status.clear(subject)
        self._reported = set(problems)
        for listener in self.on_show:
            listener()

    def _problems(self) -> Iterator[tuple[str, messages.Problem]]:
        for name, shown in self.shown.items():
            if shown.worker_lost:
                yield "worker", {"code": "worker_restarted", "message": shown.worker_lost}
            if problem := shown.problem:
                message = about(name, problem["message"])
                yield f"model {name}", {"code": problem["code"], "message": message}


def about(model: str, message: str) -> str:
    """Put the model's name before a message, unless it is the default model."""
    return message if model == DEFAULT_MODEL else f"{model}: {message}"


def _idle_rules(unmet: dict[Requirement, str]) -> Iterator[tuple[str, messages.Problem]]:
    for source in dict.fromkeys(each.source for each in unmet if each.idles):
        own = [each for each in unmet if each.source == source and each.idles]
        keys = ", ".join(dict.fromkeys(key for each in own for key in each.idles))
        message = f"{keys} cannot count, as {unmet[own[0]]}"
        yield f"rules {source}", {"code": "rule_idle", "message": message, "source": source}
