"""What the events add up to: the totals of lines and routes, and who is still in a zone."""

import contextlib
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from agent.protocol import messages
from agent.protocol.routes import as_figures, route_counts

# By source, the name of a line or route, a direction or a route's type of event, and label.
Totals = dict[str, dict[str, dict[str, messages.Counted]]]


class Visit(BaseModel):
    source: str
    zone: str
    label: str
    track_id: int
    since: float | None = None  # by the monotonic clock, so it means nothing after a restart


class EventTotals(BaseModel):
    """The totals and open visits. They are saved in the outbox, and share its format number."""

    totals: Totals = {}
    visits: dict[str, Visit] = {}

    @classmethod
    def read(cls, whole: bytes, parts: Mapping[str, bytes]) -> "EventTotals":
        """Rebuild the totals from the whole and the parts that `saved` returned."""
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
        """Encode one source's part of the totals, or all of them if `source` is None."""
        part = EventTotals.model_construct(
            totals={name: lines for name, lines in self.totals.items() if source in (name, None)},
            visits={
                key: each for key, each in self.visits.items() if source in (each.source, None)
            },
        )
        return part.model_dump_json(exclude={"visits": {"__all__": {"since"}}}).encode()

    def add(self, earlier: "EventTotals") -> None:
        for entry in earlier.entries():
            self._add(*entry)

    def catch_up(self, totals: Totals) -> int:
        """Raise each total to the given one, if that is higher, and return the sum of the rises."""
        rise = 0
        for source, name, kind, label, count in EventTotals(totals=totals).entries():
            if (more := count - self._counted(source, name, kind).get(label, 0)) > 0:
                self._add(source, name, kind, label, more)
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
        elif event["type"] in ("route", "route_unpaired"):
            self._add(source, event["name"], event["type"], event["label"], 1)

    def entries(self) -> list[tuple[str, str, str, str, int]]:
        return [
            (source, name, kind, label, count)
            for source, names in self.totals.items()
            for name, kinds in names.items()
            for kind, counted in kinds.items()
            for label, count in counted.items()
        ]

    def line_totals(self, source: str, line: str) -> dict[str, messages.Counted]:
        return {direction: self._counted(source, line, direction) for direction in ("in", "out")}

    def route_totals(self, source: str, routes_from: Mapping[str, str]) -> messages.RouteCounts:
        routes = {name: self._counted(source, name, "route") for name in routes_from}
        unpaired = {
            line: sum(self._counted(source, line, "route_unpaired").values())
            for line in routes_from.values()
        }
        return route_counts(routes_from, as_figures(routes), unpaired)

    def _counted(self, source: str, name: str, kind: str) -> messages.Counted:
        return dict(self.totals.get(source, {}).get(name, {}).get(kind, {}))

    def _add(self, source: str, name: str, kind: str, label: str, count: int) -> None:
        counted = self.totals.setdefault(source, {}).setdefault(name, {}).setdefault(kind, {})
        counted[label] = counted.get(label, 0) + count
