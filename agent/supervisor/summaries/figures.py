"""One source's figures for a stretch of time, in a form that adds up."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agent.protocol import messages
from agent.protocol.routes import p85, rounded_speed, route_counts

CUT_SHORT = ("source_down", "restart", "settings", "inactive")


@dataclass
class Figures:
    """A key is `figure/rule/label`, or one such as `lines.rule` for the seconds observed."""

    observed: float = 0
    sums: dict[str, float] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    hours_ignored: set[str] = field(default_factory=set)  # rules that ran with no clock to go by
    unobserved: dict[str, float] = field(default_factory=dict)  # seconds, by cause

    def add(self, key: str, amount: float = 1) -> None:
        self.sums[key] = self.sums.get(key, 0) + amount

    def reach(self, key: str, value: float) -> None:
        self.peaks[key] = max(self.peaks.get(key, 0), value)

    def miss(self, cause: str, seconds: float) -> None:
        if seconds > 0:
            self.unobserved[cause] = self.unobserved.get(cause, 0) + seconds

    def count(self, event: messages.Event, entrance: str | None = None) -> None:
        what = f"{event['name']}/{event['label']}"
        if event["type"] == "line_cross":
            self.add(f"{event['direction']}/{what}")
            if entrance:
                self.add(f"entrance {entrance} {event['direction']}/{what}")
        elif event["type"] == "zone_enter":
            self.add(f"visits/{what}")
        elif event["type"] == "zone_exit" and event.get("reason") not in CUT_SHORT:
            self.add(f"timed/{what}")
            self.add(f"dwell/{what}", event["dwell"])
            self.reach(f"dwell/{what}", event["dwell"])
        elif event["type"] == "route":
            self.add(f"route count/{what}")
            if "speed" in event:
                self.add(f"route speed/{what}", event["speed"])
                self.add(f"route {rounded_speed(event['speed'])}/{what}")
        elif event["type"] == "route_unpaired":
            self.add(f"unpaired/{what}")

    def merge(self, other: "Figures") -> None:
        self.observed += other.observed
        self.hours_ignored |= other.hours_ignored
        for cause, seconds in other.unobserved.items():
            self.miss(cause, seconds)
        for key, amount in other.sums.items():
            self.add(key, amount)
        for key, value in other.peaks.items():
            self.reach(key, value)

    def compact(self) -> "Figures":
        """Return a rounded copy to store. Of the zeros, only those that name a rule stay."""
        sums = {key: round(n, 3) for key, n in self.sums.items() if n or "/" not in key}
        peaks = {key: round(n, 3) for key, n in self.peaks.items() if n}
        unobserved = {cause: round(n, 3) for cause, n in self.unobserved.items()}
        return Figures(round(self.observed, 3), sums, peaks, self.hours_ignored, unobserved)

    def discount(self, cause: str, seconds: float) -> None:
        """Take back time that turns out not to have been observed."""
        share = max(1 - seconds / self.observed, 0) if self.observed else 0
        self.miss(cause, self.observed * (1 - share))
        self.observed *= share
        for key in self.sums:
            if "/" not in key or key.startswith("count/"):
                self.sums[key] *= share

    def fields(self, length: float) -> dict[str, Any]:
        """Return the figures as they are published, for a stretch of `length` seconds."""
        observed = round(min(self.observed, length), 1)
        missed = {cause: round(n, 1) for cause, n in self.unobserved.items() if n >= 0.05}
        fields: dict[str, Any] = {
            "observed": observed,
            "unobserved": missed,
            "lines": {},
            "zones": {},
        }
        lines, zones = fields["lines"], fields["zones"]
        routes: dict[str, dict[str, dict[str, float]]] = {}  # by route, label and figure
        routes_from, unpaired = {}, Counter[str]()
        if self.hours_ignored:
            fields["hours_ignored"] = sorted(self.hours_ignored)
        for key, amount in (dict.fromkeys(self.peaks, 0.0) | self.sums).items():
            if "/" not in key:
                kind, _, name = key.partition(".")
                rules = routes if kind == "routes" else fields[kind]
                rules.setdefault(name, {"in": {}, "out": {}} if kind == "lines" else {})
                if (seconds := round(amount, 1)) < observed:
                    fields.setdefault("observed_by", {})[key] = seconds
                continue
            figure, name, label = key.split("/", 2)
            if figure in ("in", "out"):
                lines.setdefault(name, {"in": {}, "out": {}})[figure][label] = int(amount)
            elif figure.startswith("entrance "):
                _, way_in, direction = figure.split()
                entrances = fields.setdefault("by_entrance", {}).setdefault(way_in, {})
                entrances.setdefault(name, {"in": {}, "out": {}})[direction][label] = int(amount)
            elif figure.startswith("route "):
                routes.setdefault(name, {}).setdefault(label, {})[figure.split()[1]] = amount
            elif figure == "from":
                routes_from[name] = label
            elif figure == "unpaired":
                unpaired[name] += int(amount)
            elif label not in zones.setdefault(name, {}):
                zones[name][label] = self._of_zone(name, label)
        finished = {
            name: {label: _of_route(**sums) for label, sums in labels.items()}
            for name, labels in routes.items()
        }
        return {**fields, **route_counts(routes_from, finished, unpaired)}

    def _of_zone(self, name: str, label: str) -> dict[str, float | None]:
        what, sums = f"{name}/{label}", self.sums
        timed, seconds = sums.get(f"timed/{what}", 0), sums.get(f"zones.{name}", 0)
        return {
            "visits": int(sums.get(f"visits/{what}", 0)),
            "timed_visits": int(timed),
            "mean_dwell": round(sums.get(f"dwell/{what}", 0) / timed, 2) if timed else None,
            "max_dwell": round(self.peaks.get(f"dwell/{what}", 0), 2) if timed else None,
            "mean_count": round(sums.get(f"count/{what}", 0) / seconds, 3) if seconds else None,
            "max_count": int(self.peaks.get(f"count/{what}", 0)),
        }


def _of_route(count: float, speed: float = 0, **by_speed: float) -> messages.RouteFigures:
    speeds = {rounded: int(by_speed[rounded]) for rounded in sorted(by_speed, key=float)}
    mean = round(speed / sum(speeds.values()), 2) if speeds else None
    return {"count": int(count), "mean_speed": mean, "p85_speed": p85(speeds), "speeds": speeds}
