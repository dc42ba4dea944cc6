"""The command `summaries`: the history, by the periods that the asker names or one by one."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError, field_validator

from agent.protocol import messages
from agent.supervisor.broker.connection import Fields
from agent.supervisor.summaries.figures import Figures
from agent.supervisor.summaries.history import Dating, Entry, History, Reading
from agent.supervisor.summaries.recorder import Interval

Intervals = Sequence[Interval]  # that are not yet in the history
Moment = Annotated[int, Field(ge=0, le=2**40)]
Repeats = Annotated[int, Field(gt=0, le=messages.MAX_PERIODS)]


def read_query(request: Fields) -> "Query | EachQuery":
    try:
        return (EachQuery if request.get("each") is True else Query).model_validate(request)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"`{first['loc'][0]}`: {first['msg']}") from None


class EachQuery(BaseModel):
    """Asks for the summaries as they were published, from after the one with the id `after`."""

    now: float | None = Field(None, ge=0, le=2**40)  # by the asker's clock
    after: str = ""

    def select(
        self, history: History, sent: Intervals, unsent: Intervals, dating: Dating
    ) -> Reading:
        """Leave out the unsent intervals, whose figures and order may still change."""
        return history.read_after(self.after, sent, dating)

    def answer(self, entries: Iterable[Entry]) -> Iterator[tuple[str, dict[str, Any]]]:
        for start, length, source, unsure, figures, key in entries:
            item = heading(key, source, start, start + length)
            if unsure:
                item["clock_synced"] = False
            yield key, within_limit(item | figures.fields(length))


class Query(BaseModel):
    since: Moment
    periods: list[tuple[Annotated[Moment, Field(gt=0)], Repeats]]  # seconds, and how many such
    now: float | None = Field(None, ge=0, le=2**40)  # by the asker's clock
    after: str = Field("", pattern=r"^(\d{5}/.*)?$")

    @field_validator("periods")
    @classmethod
    def _are_few_enough(cls, periods: list[tuple[int, int]]) -> list[tuple[int, int]]:
        if sum(count for _, count in periods) > messages.MAX_PERIODS:
            raise ValueError(f"ask for at most {messages.MAX_PERIODS:,} periods")
        return periods

    def select(
        self, history: History, sent: Intervals, unsent: Intervals, dating: Dating
    ) -> Reading:
        return history.read(*self.span(), [*sent, *unsent], dating)

    def bounds(self) -> list[int]:
        lengths = (seconds for seconds, count in self.periods for _ in range(count))
        return list(itertools.accumulate(lengths, initial=self.since))

    def span(self) -> tuple[int, int]:
        """Return the start and the end of the time that the earlier pages have not covered."""
        bounds = self.bounds()
        return bounds[min(int(self.after[:5] or 0), len(bounds) - 1)], bounds[-1]

    def answer(self, entries: Iterable[Entry]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield an item for each period and source that has entries, with its cursor."""
        bounds = self.bounds()
        for number, group in itertools.groupby(entries, lambda e: bisect.bisect(bounds, e.start)):
            start, end = bounds[number - 1 : number + 1]
            sums: dict[str, tuple[Figures, dict[str, Any]]] = {}
            for entry in group:
                if entry.source not in sums:
                    sums[entry.source] = Figures(), {"period": number - 1, "source": entry.source}
                figures, item = sums[entry.source]
                figures.merge(entry.figures)
                if entry.unsure:
                    item["clock_synced"] = False
                if entry.start + entry.length > end:
                    item["overruns"] = True
            for source, (figures, item) in sorted(sums.items()):
                if (cursor := f"{number - 1:05}/{source}") > self.after:
                    yield cursor, within_limit(item | figures.fields(end - start))


def heading(key: str, source: str, start: int, end: int) -> dict[str, Any]:
    """Return the fields that say which summary this is."""
    first, last = messages.timestamp(start, "seconds"), messages.timestamp(end, "seconds")
    return {"id": key, "source": source, "start": first, "end": last}


def within_limit(summary: dict[str, Any]) -> dict[str, Any]:
    """Drop rules until the summary fits a message, which only dozens of them outgrow."""
    while len(messages.encode({"": summary})) > messages.MAX_BODY_BYTES:
        (summary["zones"] or summary.get("routes") or summary["lines"]).popitem()
        summary["truncated"] = True
    return summary
