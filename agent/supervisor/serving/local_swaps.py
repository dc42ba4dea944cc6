"""Serving the model that the settings name, and trying its files again when they change."""

from collections.abc import Iterator

from agent.config.settings import Updates
from agent.models.record import Suspect
from agent.supervisor.serving import actions, events
from agent.supervisor.serving.change import Change, promote
from agent.supervisor.serving.inventory import Inventory
from agent.supervisor.serving.lineup import Lineup
from agent.supervisor.serving.release import Release
from agent.supervisor.serving.trial import MAX_ATTEMPTS, Terms, Trial


class LocalSwaps:
    def __init__(
        self,
        settings: Updates,
        source: str | None,
        lineup: Lineup,
        inventory: Inventory,
        ids: Iterator[int],
    ) -> None:
        """`source` is the model's path: empty until it is pulled, and None if none is named."""
        self.is_named = source is not None
        self.change: Change | None = None
        self.unproven: Release | None = None  # it leads with no trial, as nothing else can serve
        self.missing: str | None = None  # why there is no release of it
        self.rejected: str | None = None  # why the one from before serves instead
        self._terms = Terms(settings.probation, update=True, compare=settings.compare)
        self._lineup, self._inventory, self._ids = lineup, inventory, ids
        self._source = source
        self._expected = bool(source)  # until the first files have failed, or are on trial
        self._files: events.LocalFilesSeen | None = None
        self._taken: str | None = None  # the fingerprint that was last acted on
        self._failure: str | None = None  # of `change`, while the model from before comes back

    @property
    def goes_first(self) -> bool:
        """A new path is tried at once, since the settings may no longer suit the old model."""
        return self._expected and self._is_new_path and not self._inventory.record.bundle

    @property
    def _is_new_path(self) -> bool:
        active = self._inventory.record.active
        return active is None or active.source != self._source

    def start_over(self) -> None:
        """The record has been read, so a model that stood in meanwhile has to earn its place."""
        self.unproven, self._taken = None, None

    def look_again(self) -> None:
        self._taken = None

    def stop(self) -> None:
        """A clean stop says nothing against the model."""
        suspect = self._inventory.record.suspect
        if self.change and self.change.counted and suspect and not self._failure:
            fewer = suspect.model_copy(update={"attempts": suspect.attempts - 1})
            self._inventory.change(suspect=fewer)

    def hear(self, event: events.LocalEvent | events.PrepareEvent) -> None:
        change = self.change
        match event:
            case events.LocalFilesSeen():
                self._files, self._source = event, event.source
            case events.LocalFilesMissing(reason):
                self.missing = reason
            case events.Prepared(id, release) if change and id == change.id:
                change.preparing, change.release, self.missing = False, release, None
            case events.PrepareFailed(id, reason) if change and id == change.id:
                change.preparing, self._failure, self._expected = False, reason, False

    def act(self, now: float, may_try: bool) -> Iterator[actions.Action]:
        inventory = self._inventory
        if inventory.record.bundle or not self._lineup.usage.wanted:  # a deployed model wins
            yield from self._abandon()
            self._files = self.unproven = self.missing = None
            self._expected = False
            return
        if not (inventory.is_read or inventory.is_unreadable):
            return
        yield from self._follow_files()
        if change := self.change:
            self._advance(change, now, may_try)
        if self.unproven and inventory.is_read and self._lineup.serves(self.unproven):
            promote(self.unproven, self._lineup, inventory)
            self.unproven = None

    def _follow_files(self) -> Iterator[actions.Action]:
        files = self._files
        if files is None or files.fingerprint == self._taken:
            return
        yield from self._abandon()  # what is being tried is out of date
        if files.settled or self.goes_first:  # else they may be half copied, and there is no hurry
            self._taken, self.change = files.fingerprint, Change(next(self._ids), preparing=True)
            yield actions.CopyLocal(self.change.id)

    def _abandon(self) -> Iterator[actions.Action]:
        if self.change:
            yield from self.change.abandon(self._lineup, self._inventory)
        self.change = self._taken = self._failure = self.rejected = None

    def _advance(self, change: Change, now: float, may_try: bool) -> None:
        lineup, inventory, release = self._lineup, self._inventory, change.release
        if change.trial:
            self._follow_trial(change, change.trial)
        elif self._failure:
            if lineup.is_settled:
                self._give_up(release, self._failure)
        elif release is None or not may_try:
            return
        elif release.stored == inventory.record.active:
            self.unproven = None
            self._finish()
        elif not any(map(lineup.is_usable, inventory.releases)):
            self.unproven = release  # with nothing to lose, it gets a serving model's patience
            self._finish()
        elif not (self.goes_first or lineup.is_settled):
            return
        elif not change.counted:
            self._count_attempt(change, release)
        elif inventory.is_saved or inventory.error:  # files on a read-only card can change too
            change.trial = lineup.begin_trial(release, self._terms, now)
            self.unproven, self._expected = None, False

    def _count_attempt(self, change: Change, release: Release) -> None:
        assert self._taken
        before = self._inventory.record.suspect
        attempts = before.attempts if before and before.fingerprint == self._taken else 0
        if before and attempts >= MAX_ATTEMPTS:
            self._failure, self._expected = before.reason, False
            return
        reason = f"trying {release.stored.source} was cut short {MAX_ATTEMPTS} times"
        suspect = Suspect(fingerprint=self._taken, attempts=attempts + 1, reason=reason)
        self._inventory.change(suspect=suspect)
        change.counted = True

    def _follow_trial(self, change: Change, trial: Trial) -> None:
        if (verdict := trial.verdict) is None:
            return
        self._lineup.trial = change.trial = suspect = None
        if verdict.state == "active":
            promote(trial.release, self._lineup, self._inventory)
            self._finish()
        else:
            self._failure = str(verdict.reason)
        if verdict.crashed and self._taken:  # these files are not tried again
            reason = str(verdict.reason)
            suspect = Suspect(fingerprint=self._taken, attempts=MAX_ATTEMPTS, reason=reason)
        self._inventory.change(suspect=suspect)

    def _give_up(self, release: Release | None, reason: str) -> None:
        is_back = self._lineup.is_back and not self.unproven
        if release is None and (self._is_new_path or not is_back):
            self.unproven, self.missing = None, reason
        elif self._is_new_path and not is_back:
            self.unproven = release
        else:
            self.rejected = f"{reason}; the model from before keeps serving"
        self._finish()

    def _finish(self) -> None:
        self.change, self._failure, self._expected = None, None, False
        self._inventory.ask_to_prune()
