"""What the events add up to: line totals, and who is still in a zone."""

from pydantic import BaseModel, ValidationError

from agent.protocol import messages


class Visit(BaseModel):
    source: str
    zone: str
    label: str
    track_id: int
    since: float | None = None  # by the monotonic clock, so it means nothing after a restart


class EventTotals(BaseModel):
    """Saved in the outbox, whose format covers it."""

    # By source, line, direction and label.
    totals: dict[str, dict[str, dict[str, messages.Counted]]] = {}
    visits: dict[str, Visit] = {}

    def take_over(self, saved: bytes) -> list[Visit]:
        """Add an earlier run's totals to ours. Returns the visits that it left open."""
        try:
            earlier = EventTotals.model_validate_json(saved)
        except ValidationError:  # empty, as in a new outbox
            return []
        for source, line, direction, label, count in earlier.crossings():
            self._add(source, line, direction, label, count)
        return list(earlier.visits.values())

    def saved(self) -> bytes:
        return self.model_dump_json(exclude={"visits": {"__all__": {"since"}}}).encode()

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
