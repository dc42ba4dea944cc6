"""The record and the releases that it names, and keeping the disk in step with them."""

import math
from collections.abc import Collection, Iterator
from typing import Any

from agent.models.record import Record, Stored
from agent.supervisor.serving import actions, events
from agent.supervisor.serving.release import Release

QUICK_READS, QUICK_RETRY = 4, 0.5  # tries and seconds, before another model stands in
RETRY = 10  # seconds, between tries of a disk that fails
GIVE_UP_READING = 3600  # seconds; until then, a record that cannot be read is not replaced


class Inventory:
    """`record` changes at once and the disk follows. Nothing is deleted until it has caught up."""

    def __init__(self) -> None:
        self.record = Record()
        self.saved = Record()  # the last that the disk is known to have taken
        self.is_read = False
        self.error: str | None = None  # why it cannot be read or written
        self._releases: dict[Stored, Release] = {}
        self._failed_reads = 0
        self._busy = False
        self._retry_at = -math.inf
        self._prune = False

    @property
    def releases(self) -> list[Release]:
        """The active one, then the previous."""
        return [self._releases[m] for m in (self.record.active, self.record.previous) if m]

    @property
    def is_unreadable(self) -> bool:
        return not self.is_read and self._failed_reads >= QUICK_READS

    @property
    def is_saved(self) -> bool:
        """A write that failed may still have reached the disk, so only a good one settles it."""
        return self.is_read and not (self._busy or self.error) and self.record == self.saved

    @property
    def is_tidy(self) -> bool:
        return self.is_saved and not self._prune

    def change(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        self._retry_at = -math.inf

    def promote(self, release: Release, previous: Release | None) -> None:
        self._releases = {each.stored: each for each in (previous, release) if each}
        self.change(active=release.stored, previous=previous.stored if previous else None)
        self.ask_to_prune()

    def mend(self, release: Release) -> bool:
        """Take a better look at a release that was thought to be damaged. True if it is one."""
        known = self._releases.get(release.stored)
        if known is None or not known.error or release.error:
            return False
        self._releases[release.stored] = release
        return True

    def ask_to_prune(self) -> None:
        self._prune = True

    def hear(self, event: events.DiskEvent, now: float) -> None:
        self._busy = False
        match event:
            case events.RecordRead(record, releases):
                self.record = self.saved = record
                self._releases = {release.stored: release for release in releases}
                self.is_read, self.error, self._prune = True, None, True
            case events.ReadFailed(reason):
                self._failed_reads += 1
                self.error = reason
                self._retry_at = now + (RETRY if self.is_unreadable else QUICK_RETRY)
            case events.Saved(record):
                self.saved, self.error = record, None
            case events.SaveFailed(record, reason):
                self.error = reason
                self._retry_at = now + RETRY if record == self.record else now

    def act(self, now: float, in_use: Collection[str] | None) -> Iterator[actions.Action]:
        """`in_use` has the keys of other models to keep, or is None while models come and go."""
        if self.wake_at() <= now:
            self._busy = True
            last_try = self._failed_reads * RETRY >= GIVE_UP_READING
            yield actions.Save(self.record) if self.is_read else actions.ReadRecord(last_try)
        elif self._prune and self.is_saved and in_use is not None:
            self._busy, self._prune = True, False
            yield actions.Prune({*in_use, *(release.stored.key for release in self.releases)})

    def wake_at(self) -> float:
        return math.inf if self._busy or self.is_saved else self._retry_at
