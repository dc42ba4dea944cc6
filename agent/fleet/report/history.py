"""What is known of a device's past. The archive fills this in, and rows are made from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from agent.fleet import parse
from agent.protocol.messages import HistoryLoss, PeriodSummary

LOSSES = {
    "replaced": "the history was lost when the board or its card was replaced",
    "damaged": "the history was lost to damage on the card",
    "card_full": "the history was deleted, as the card is nearly full",
}


@dataclass
class DeviceHistory:
    device: str
    unanswered: str | None = None  # why the device gave no history
    undated: int = 0  # how many of its summaries have no true date
    lost: HistoryLoss | None = None
    site: str | None = None
    span: tuple[float, float] = (0, math.inf)  # the time in which the device was at that site
    # Each source's figures, with their period and whether they overrun it. The figures stay JSON
    # until they are needed, which takes a tenth of the memory.
    _summaries: dict[str, list[tuple[bytes, int, bool]]] = field(default_factory=dict)

    def add(self, item: Any, first_period: int = 0) -> None:
        """Keep one period's summary, as a device sent it."""
        if (summary := parse.read(PeriodSummary, to_json(item))) and "period" in summary:
            period, overruns = first_period + summary["period"], summary.get("overruns", False)
            self.add_checked(summary["source"], to_json(summary), period, overruns)

    def add_checked(self, source: str, figures: bytes, period: int, overruns: bool) -> None:
        """Keep figures that are known to have the shape of a summary."""
        self._summaries.setdefault(source, []).append((figures, period, overruns))

    def sources(self) -> Iterator[tuple[str | None, list[PeriodSummary]]]:
        """Yield each source with its summaries. An empty history yields None, so it gets rows."""
        if not self._summaries:
            yield None, []
        for source, kept in sorted(self._summaries.items()):
            summaries = from_json(b"[%s]" % b",".join(figures for figures, _, _ in kept))
            for summary, (_, period, overruns) in zip(summaries, kept, strict=True):
                summary["period"], summary["overruns"] = period, overruns
            yield source, summaries

    def loss(self) -> tuple[float, str]:
        """Return the time up to which summaries were lost, and why."""
        if not self.lost:
            return 0, ""
        return self.lost.get("until", 0), LOSSES.get(self.lost["cause"], "the history was lost")
