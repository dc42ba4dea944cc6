"""What is known of a device's past. Gathering fills this in, and rows are made from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from agent.fleet import parse
from agent.protocol.messages import HistoryLoss, PeriodSummary


@dataclass
class DeviceHistory:
    device: str
    unanswered: str | None = None  # why the device gave no history
    undated: int = 0  # how many of its summaries have no true date
    lost: HistoryLoss | None = None
    # By source. They stay JSON until they are needed, which takes a tenth of the memory.
    _summaries: dict[str, list[bytes]] = field(default_factory=dict)

    def add(self, summary: Any) -> None:
        """Keep one period's summary, as the device sent it."""
        if isinstance(summary, dict) and isinstance(source := summary.get("source"), str):
            self._summaries.setdefault(source, []).append(to_json(summary))

    def sources(self) -> Iterator[tuple[str | None, list[PeriodSummary]]]:
        """Yield each source with its summaries. With none at all, yield one that has no name."""
        if not self._summaries:
            yield None, []
        for source, texts in sorted(self._summaries.items()):
            yield source, list(filter(None, (parse.read(PeriodSummary, text) for text in texts)))
