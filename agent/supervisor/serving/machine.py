"""The one owner of the state that decides which model runs. It is synchronous, and does no I/O.

An event only changes the state. What to do next is then worked out from the state alone, so it
makes no difference in which order a crash, an order and a failed write happened to arrive.
"""

import math
from collections.abc import Iterator

from agent.config.settings import Updates
from agent.protocol import ipc, messages
from agent.supervisor.serving import actions, events
from agent.supervisor.serving.failures import RETRY_WHEN_BLIND
from agent.supervisor.serving.inventory import Inventory
from agent.supervisor.serving.lineup import Instance, Lineup
from agent.supervisor.serving.local_swaps import LocalSwaps
from agent.supervisor.serving.orders import Orders, Verifier

RECHECK_SECONDS = 300  # between looks at files that could not be read, while a model serves


class ServingMachine:
    def __init__(
        self, settings: Updates, verifier: Verifier, local_source: str | None, ids: Iterator[int]
    ) -> None:
        self._ids = ids
        self._lineup = lineup = Lineup(ids)
        self._inventory = inventory = Inventory()
        self._orders = Orders(settings, verifier, lineup, inventory, ids)
        self._local = LocalSwaps(settings, local_source, lineup, inventory, ids)
        self._rechecked = math.inf
        self._settings_on_trial = False
        self._shown = actions.Show()
        self._wake_at = math.inf

    def handle(self, event: events.Event, now: float) -> list[actions.Action]:
        serving, inventory = self._lineup.serving, self._inventory
        if isinstance(event, ipc.Processed | ipc.Looked):  # nearly all, and they change nothing
            if not (serving and event.model == serving.id):
                return []
            if serving.has_inferred and not self._lineup.trial:
                return []
        if isinstance(event, events.Stopping):
            self._orders.stop()
            self._local.stop()
            unsaved = inventory.is_read and not inventory.is_saved
            return [actions.Save(inventory.record)] if unsaved else []
        self._hear(event, now)
        return [*self._act(now), *self._announce()]

    def _hear(self, event: events.Event, now: float) -> None:
        if isinstance(event, events.WorkerEvent):
            self._lineup.hear(event, now)
        if isinstance(event, events.DiskEvent):
            self._inventory.hear(event, now)
        if isinstance(event, events.OrderOffered | events.SaveFailed | events.PrepareEvent):
            self._orders.hear(event)
        if isinstance(event, events.LocalEvent | events.PrepareEvent):
            self._local.hear(event)
        match event:
            case events.Tick():
                self._wake_at = math.inf
            case events.Usage():
                self._lineup.use(event)
            case events.SettingsOnTrial():
                self._settings_on_trial = event.now
            case events.Reloaded():
                self._lineup.forgive_refusals()
                if self._local.rejected:
                    self._local.look_again()
            case events.RecordRead():
                self._orders.resume()
                self._local.start_over()
                self._rechecked = now
            case events.Prepared(_, release) if self._inventory.mend(release):
                self._lineup.forgive(release)

    def _act(self, now: float) -> Iterator[actions.Action]:
        lineup, orders, local = self._lineup, self._orders, self._local
        yield from self._recheck(now)
        # One step can allow another, and each part takes at most three in a row.
        for _ in range(3):
            self._line_up()
            # Settings on trial wait for the models that they bring into use.
            is_empty = not (lineup.trial or lineup.serving)
            yield from local.act(now, may_try=self._may_try or is_empty)
            self._line_up()
            yield from orders.act(now, may_try=self._may_try and not local.goes_first)
        self._line_up()
        yield from lineup.act(now)
        yield from self._inventory.act(now, self._in_use())

    @property
    def _may_try(self) -> bool:
        return not (self._lineup.trial or self._settings_on_trial)

    def _line_up(self) -> None:
        unproven = self._local.unproven
        held = [] if self._local.goes_first else self._inventory.releases
        self._lineup.releases = [unproven, *held] if unproven else held

    def _in_use(self) -> set[str] | None:
        local, lineup = self._local.change, self._lineup
        if self._orders.change or (local and local.preparing) or not lineup.is_settled:
            return None
        releases = [self._local.unproven, local.release if local else None]
        releases += [each.release for each in (lineup.serving, lineup.loading) if each]
        return {release.stored.key for release in releases if release}

    def _recheck_at(self) -> float:
        """A read can fail once, so files that seemed damaged or missing are looked at again."""
        if not (self._local.missing or any(each.error for each in self._inventory.releases)):
            return math.inf
        return self._rechecked + (RECHECK_SECONDS if self._lineup.serving else RETRY_WHEN_BLIND)

    def _recheck(self, now: float) -> Iterator[actions.Action]:
        if self._recheck_at() <= now:
            self._rechecked = now
            if self._local.missing and not self._local.change:
                self._local.look_again()
            for release in self._inventory.releases:
                if release.error:
                    yield actions.Examine(next(self._ids), release.stored)

    def _announce(self) -> Iterator[actions.Action]:
        lineup, inventory = self._lineup, self._inventory
        loaded = lineup.serving.loaded if lineup.serving else None
        model = _describe(lineup.serving, loaded) if lineup.serving and loaded else None
        shown = actions.Show(
            model,
            loaded.labels if loaded else self._shown.labels,
            loaded.buffer_bytes if loaded else 0,
            dict(self._problems()),
            self._orders.state(model) if inventory.is_read or inventory.is_unreadable else None,
            wanted=lineup.usage.wanted,
            on_trial=lineup.trial is not None,
            guesses=loaded.guesses if loaded else (),
        )
        if shown != self._shown:
            self._shown = shown
            yield shown
        wake_at = min(lineup.wake_at(), inventory.wake_at(), self._recheck_at())
        if wake_at != self._wake_at:
            self._wake_at = wake_at
            yield actions.WakeAt(wake_at)

    def _problems(self) -> Iterator[tuple[str, tuple[str, str]]]:
        inventory = self._inventory
        if self._lineup.usage.wanted:
            yield from self._shortfalls()
        if inventory.error and inventory.is_read:
            yield "store", ("state_unwritable", inventory.error)
        elif inventory.error and inventory.is_unreadable:
            yield "store", ("state_unreadable", inventory.error)

    def _shortfalls(self) -> Iterator[tuple[str, tuple[str, str]]]:
        lineup, inventory, local = self._lineup, self._inventory, self._local
        failure = lineup.shortfall(local.missing)
        if lineup.lost and not (failure and lineup.is_settled):
            yield "worker", ("worker_restarted", lineup.lost)
        if failure:
            code = "fallback" if lineup.serving else "no_model"
            yield "model", ("building" if failure.kind == "building" else code, failure.reason)
        elif inventory.is_read and not (local.is_named or lineup.releases or lineup.serving):
            yield "model", ("no_model", "no model is set; name one in the settings, or deploy one")
        if local.rejected:
            yield "local model", ("model_rejected", local.rejected)


def _describe(instance: Instance, loaded: ipc.Loaded) -> messages.Model:
    """A deployed release's name and version win over the model's own."""
    stored, own = instance.release.stored, loaded.model
    return {
        "name": stored.name if stored.deployed else own.name,
        "version": stored.version or own.version,
        "task": own.task,
        "backend": own.backend,
    }
