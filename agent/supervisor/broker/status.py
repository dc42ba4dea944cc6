"""How the device is, and why."""

import asyncio
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agent import __version__
from agent.config import identity
from agent.config.hours import own_time_zone
from agent.config.public import fingerprint
from agent.config.settings import Settings
from agent.protocol import messages
from agent.protocol.ipc import SourceState
from agent.protocol.topics import DEFAULT_MODEL
from agent.supervisor.broker.connection import BrokerConnection
from agent.system.logs import log
from agent.system.tasks import Signal

MAX_MESSAGE_LENGTH = 600


class Status:
    """Each part of the daemon reports on its own subject.

    Any problem makes the device `degraded`. A warning leaves its state as it is.
    """

    def __init__(
        self, settings: Settings, connection: BrokerConnection, device_key: str | None = None
    ) -> None:
        self.changed = Signal()
        self.models: dict[str, messages.Model | None] = dict.fromkeys(settings.models_in_use())
        self.sources = dict.fromkeys(settings.sources, SourceState("down"))
        self.idle_rules: set[tuple[str, str]] = set()  # each one's source and key
        self.on_source_gone: list[Callable[[str], None]] = []  # to clear its retained topics
        self.on_probation = False  # an order is being tried, so nothing may be removed for good
        self.on_probation_end: list[Callable[[], None]] = []
        self.has_blank_state = not any(settings.state_dir.glob("*.db"))
        self.is_replacement = False  # the device has run before, but not with this state directory
        self._gone: set[str] = set()  # sources whose retained topics are yet to be cleared
        self._backends: Sequence[str] | None = None
        self._problems: dict[str, messages.Problem] = {}
        self._warnings: dict[str, list[messages.Problem]] = {}
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        self._connection = connection
        self._topic = connection.topics("status")
        host = f"{socket.gethostname()} ({identity.find(settings.state_dir).mark})"
        self._constant: dict[str, Any] = {"version": __version__, "host": host}
        self._constant["fixed"] = list(settings.updates.fixed())
        if settings.updates.settings:
            self._constant["remote_settings"] = True
        if device_key:
            self._constant["device_key"] = device_key
        if settings.updates.takes_upgrades:
            self._constant["remote_upgrades"] = True
        self._place = _place(settings)
        self.use(settings)

    def use(self, settings: Settings) -> None:
        before = self.sources
        self.sources = {name: before.get(name, SourceState("down")) for name in settings.sources}
        self.fingerprint = fingerprint(settings)
        if (place := _place(settings)) != self._place:
            self._place = place
            self._connection.renew_will()
        self._settings = settings
        self.forget_sources(before)
        if settings.sources:
            self._problems.pop("sources", None)
        else:
            self.report("sources", "no_sources", "no source is set; add one to `sources`")
        self.publish()

    def forget_sources(self, earlier: Iterable[str]) -> None:
        """Clear the problems and retained topics of sources that the device no longer has."""
        for name in set(earlier) - self.sources.keys():
            self._problems.pop(f"source {name}", None)
            self._gone.add(name)
        while self._gone and not self.on_probation:
            if (name := self._gone.pop()) not in self.sources:
                for listener in self.on_source_gone:
                    listener(name)

    def end_probation(self) -> None:
        """Make the removals that waited for an order to be kept or undone."""
        self.on_probation = False
        self.forget_sources(())
        for listener in self.on_probation_end:
            listener()

    @property
    def model(self) -> messages.Model | None:
        """The default model, if it serves."""
        return self.models.get(DEFAULT_MODEL)

    @property
    def models_serve(self) -> bool:
        """Whether every model in use serves."""
        return all(self.models.values())

    def model_of(self, source: str) -> messages.Model | None:
        return self.models.get(self._settings.sources[source].model)

    @property
    def problems(self) -> list[messages.Problem]:
        problems = list(self._problems.values())
        waiting = [name for name, now in self.sources.items() if now == SourceState("down")]
        unloaded = [name for name, model in self.models.items() if model is None]
        loading = [name for name in unloaded if f"model {name}" not in self._problems]
        if "worker" in self._problems:
            return problems
        if loading:
            which = ", ".join(loading) if self._settings.models else "the model"
            problems.append({"code": "starting", "message": f"loading {which}"})
        elif waiting:
            problems.append({"code": "starting", "message": f"opening {', '.join(waiting)}"})
        return problems

    def report(self, subject: str, code: str, message: str, source: str | None = None) -> None:
        self._report(subject, _entry(code, message, source))

    def _report(self, subject: str, problem: messages.Problem) -> None:
        if self._problems.get(subject) != problem:
            source = {"source": problem["source"]} if "source" in problem else {}
            log.warning(problem["message"], code=problem["code"], **source)
            self._problems[subject] = problem
            self.publish()

    def report_for_a_while(
        self, subject: str, code: str, message: str, seconds: float = 3600
    ) -> None:
        """Report something that happened once, and clear it after this many seconds."""
        self.report(subject, code, message)
        if earlier := self._expiries.get(subject):
            earlier.cancel()
        loop = asyncio.get_running_loop()
        self._expiries[subject] = loop.call_later(seconds, self.clear, subject)

    def clear(self, subject: str) -> None:
        if self._problems.pop(subject, None):
            self.publish()

    def warn(
        self, subject: str, code: str, texts: Sequence[str], source: str | None = None
    ) -> None:
        """Replace the subject's warnings with one for each text. No texts clears them."""
        before = self._warnings.get(subject, [])
        self._warnings[subject] = warnings = [_entry(code, text, source) for text in texts]
        for warning in warnings:
            if warning not in before:
                log.warning(warning["message"], code=code, **({"source": source} if source else {}))
        if warnings != before:
            self.publish()

    def set_models(self, models: dict[str, messages.Model | None]) -> None:
        if models != self.models:
            self.models = dict(sorted(models.items()))
            self.publish()

    def set_backends(self, names: Sequence[str]) -> None:
        self._backends = names
        self.publish()

    def set_source(self, name: str, state: SourceState) -> None:
        self.sources[name] = state
        log.debug("source", source=name, state=state.state)
        if state.problem:
            problem = _entry(state.problem, state.message, name)
            if state.transform:
                dx, dy = (round((a + b) / 2 + c - 0.5, 3) for a, b, c in state.transform)
                problem["shift"], problem["transform"] = (dx, dy), state.transform
            self._report(f"source {name}", problem)
        else:
            self._problems.pop(f"source {name}", None)
        self.publish()

    def offline(self) -> dict[str, Any]:
        sources = {name: {"state": "down"} for name in self.sources}
        return {
            "state": "offline",
            "problems": [],
            "warnings": [],
            **self._place,
            **self._constant,
            **self._address(),
            "model": None,
            **({"models": {}} if self._settings.models else {}),
            "sources": sources,
        }

    def publish(self, again: bool = False) -> None:
        problems = self.problems
        warnings = [warning for some in self._warnings.values() for warning in some]
        status: dict[str, Any] = {
            "state": "degraded" if problems else "online",
            "problems": problems,
            "warnings": warnings,
            **self._place,
            **self._constant,
            **self._address(),
            "model": self.model,
            **({"models": self.models} if self._settings.models else {}),
            "sources": {name: {"state": now.state} for name, now in self.sources.items()},
            "settings_fingerprint": self.fingerprint,
            **({} if self._backends is None else {"backends": self._backends}),
            **({"last_disconnect": last} if (last := self._connection.last_disconnect) else {}),
        }
        while len(messages.encode(status)) > messages.MAX_RETAINED_BYTES - 1000:
            (warnings or problems).pop()
            status["truncated"] = True
        self._connection.retain(self._topic, status, again)
        self.changed.fire()

    def _address(self) -> dict[str, str]:
        return {"address": address} if (address := self._connection.address) else {}

    async def follow_connection(self) -> None:
        connection = self._connection
        while True:
            for code, text in connection.problems().items():
                if text:
                    self.report(code, code, text)
                else:
                    self.clear(code)
            for code, text in connection.warnings().items():
                self.warn(code, code, [text] if text else [])
            self.publish()
            await connection.changed.wait()


def _place(settings: Settings) -> dict[str, Any]:
    """Return the group and the site. The will has them too, so tools can place an offline board."""
    if not settings.site:
        zone = {"timezone": settings.timezone} if settings.timezone else {}
        return {"group": settings.group, **zone}
    entrances = {name: source.entrances() for name, source in settings.sources.items()}
    site: messages.Site = {
        "name": settings.site.name,
        "empty_at": settings.site.empty_at,
        "timezone": settings.timezone or own_time_zone(),
        "entrances": {name: lines for name, lines in entrances.items() if lines},
    }
    return {"group": settings.group, "site": site}


def _entry(code: str, message: str, source: str | None) -> messages.Problem:
    entry: messages.Problem = {"code": code, "message": message[:MAX_MESSAGE_LENGTH]}
    if source:
        entry["source"] = source
    return entry
