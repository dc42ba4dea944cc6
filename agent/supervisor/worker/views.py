"""Keeping what each camera looks at, so that a move while the board was off is noticed."""

from collections.abc import Iterable
from pathlib import Path

from agent.protocol.views import KnownViews
from agent.system import records
from agent.system.logs import log


class StoredViews:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "views"
        self._unwritten: dict[str, KnownViews] = {}

    def read(self, sources: Iterable[str]) -> dict[str, KnownViews]:
        known = {}
        for name in sources:
            try:
                if views := records.read(self._folder / f"{name}.json", KnownViews):
                    known[name] = views
            except (OSError, records.DamagedRecordError) as error:
                log.warning("the camera's view is learnt afresh", source=name, cause=str(error))
        return known | self._unwritten

    def write(self, source: str, views: KnownViews) -> None:
        try:
            records.write(self._folder / f"{source}.json", views)
            self._unwritten.pop(source, None)
        except OSError as error:
            self._unwritten[source] = views
            log.warning("cannot store the camera's view", source=source, cause=error.strerror)
