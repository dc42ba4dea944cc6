"""What the events add up to: line totals, and who is still in a zone."""

import contextlib
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from agent.protocol import messages

# By source, line, direction and label.
Totals = dict[str, dict[str, dict[str, messages.Counted]]]


class Visit(BaseModel):
    source: str
    zone: str
    label: str
    track_id: int
    since: float | None = None  # by the monotonic clock, so it means nothing after a restart


class EventTotals(BaseModel):
    """Saved in the outbox, whose format covers it."""

    totals: Totals = {}
    visits: dict[str, Visit] = {}

    @classmethod
    def read(cls, whole: bytes, parts: Mapping[str, bytes]) -> "EventTotals":
        """Put together what `saved` gave."""
        totals = cls._parse(whole)
        for source, content in parts.items():
            part = cls._parse(content)
            totals.catch_up(part.totals)
            others = {key: visit for key, visit in totals.visits.items() if visit.source != source}
            totals.visits = others | part.visits
        return totals

    @classmethod
    def _parse(cls, content: bytes) -> "EventTotals":
        with contextlib.suppress(ValidationError):  # It is empty in a new outbox.
            return cls.model_validate_json(content)
        return cls()

    def saved(self, source: str | None) -> bytes:
        """One source's part, or else the whole."""
        part = EventTotals.model_construct(
            totals={name: lines for name, lines in self.totals.items() if source in (name, None)},
            visits={
                key: each for key, each in self.visits.items() if source in (each.source, None)
            },
        )
        return part.model_dump_json(exclude={"visits": {"__all__": {"since"}}}).encode()

    def add(self, earlier: "EventTotals") -> None:
        for crossing in earlier.crossings():
            self._add(*crossing)

    def catch_up(self, totals: Totals) -> int:
        """Totals only grow, so the higher of two is the newer. Returns how much they rose."""
        rise = 0
        for source, line, direction, label, count in EventTotals(totals=totals).crossings():
            if (more := count - self.line_totals(source, line)[direction].get(label, 0)) > 0:
                self._add(source, line, direction, label, more)
                rise += more
        return rise

    def enter(self, source: str, event: messages.Event, now: float) -> None:
        visit = f"{source}/{event['name']}/{event['track_id']}"
        if event["type"] == "zone_enter":
            self.visits[visit] = Visit(
                source=source,
                zone=event["name"],
                label=event["label"],
                track_id=event["track_id"],
                since=now,
            )
        elif event["type"] == "zone_exit":
            self.visits.pop(visit, None)
        elif event["type"] == "line_cross":
            self._add(source, event["name"], event["direction"], event["label"], 1)

    def crossings(self) -> list[tuple[str, str, str, str, int]]:
        return [
            (source, line, direction, label, count)
            for source, lines in self.totals.items()
            for line, directions in lines.items()
            for direction, counted in directions.items()
            for label, count in counted.items()
        ]

    def line_totals(self, source: str, line: str) -> dict[str, messages.Counted]:
        totals = self.totals.get(source, {}).get(line, {})
        return {direction: dict(totals.get(direction, {})) for direction in ("in", "out")}

    def _add(self, source: str, line: str, direction: str, label: str, count: int) -> None:
        counted = self.totals.setdefault(source, {}).setdefault(line, {}).setdefault(direction, {})
        counted[label] = counted.get(label, 0) + count
