"""The views that cameras have shown before."""

from collections.abc import Callable
from dataclasses import dataclass

from agent.protocol.views import KnownViews


@dataclass
class ViewMemory:
    """The worker's copy of the stored views. `on_change` has the supervisor save a change."""

    known: dict[str, KnownViews]  # by source
    on_change: Callable[[str, KnownViews], None]

    def remember(self, source: str, views: KnownViews) -> None:
        self.known[source] = views
        self.on_change(source, views)
