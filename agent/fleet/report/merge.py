"""Adding up summaries in their published form, as a device adds up its own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from agent.protocol.messages import PeriodSummary
from agent.protocol.routes import p85, route_counts

RULES = ("lines", "zones", "routes")

Record = Mapping[str, Any]


def merged(summaries: Sequence[PeriodSummary]) -> PeriodSummary:
    """Return one summary for those of one source."""
    if len(summaries) == 1:
        return summaries[0]
    parts = cast(Sequence[Record], summaries)
    total: dict[str, Any] = {}
    for part in parts:
        _add(total, part)
    # What does not simply add up is worked out again.
    if "period" in parts[0]:
        total["period"] = parts[0]["period"]
    if "clock_synced" in total:
        total["clock_synced"] = all(part.get("clock_synced", True) for part in parts)
    total["observed_by"] = {}
    for kind in RULES:
        for name, labels in total.get(kind, {}).items():
            seconds = [observed(part, kind, name) for part in parts]
            if sum(seconds) < total.get("observed", 0):
                total["observed_by"][f"{kind}.{name}"] = round(sum(seconds), 1)
            if kind == "lines":
                continue
            for label, figures in labels.items():
                own = [part.get(kind, {}).get(name, {}).get(label, {}) for part in parts]
                figures |= _of_zone(own, seconds) if kind == "zones" else _of_route(own, figures)
    if "routes" in total:
        starts, unpaired = total.get("routes_from", {}), total.get("unpaired", {})
        total |= route_counts(starts, total["routes"], unpaired)
    return cast(PeriodSummary, total)


def observed(summary: Record, kind: str, name: str) -> float:
    """Return the seconds for which one of its `lines`, `zones` or `routes` was watching."""
    if name not in summary.get(kind, ()):
        return 0
    return float(summary.get("observed_by", {}).get(f"{kind}.{name}", summary.get("observed", 0)))


def _add(total: dict[str, Any], record: Record) -> None:
    """Numbers add up, flags and lists are joined, and the first text stays."""
    for key, value in record.items():
        if isinstance(value, dict):
            _add(total.setdefault(key, {}), value)
        elif (before := total.get(key)) is None:
            total[key] = value
        elif isinstance(value, bool):
            total[key] = before or value
        elif isinstance(value, int):
            total[key] = before + value
        elif isinstance(value, float):
            total[key] = round(before + value, 3)
        elif isinstance(value, list):
            total[key] = sorted({*before, *value})


def _of_zone(parts: Sequence[Record], seconds: Sequence[float]) -> dict[str, float | None]:
    # A label's mean is over all the time observed, also that in which it was absent.
    counts = zip((part.get("mean_count") or 0 for part in parts), seconds, strict=True)
    dwells = ((part.get("mean_dwell"), part.get("timed_visits", 0)) for part in parts)
    return {
        "mean_count": _mean(counts, 3),
        "max_count": _largest(parts, "max_count"),
        "mean_dwell": _mean(dwells, 2),
        "max_dwell": _largest(parts, "max_dwell"),
    }


def _of_route(parts: Sequence[Record], total: Record) -> dict[str, float | None]:
    speeds = ((part.get("mean_speed"), part.get("count", 0)) for part in parts)
    return {"mean_speed": _mean(speeds, 2), "p85_speed": p85(total.get("speeds", {}))}


def _largest(parts: Sequence[Record], key: str) -> float | None:
    return max((part[key] for part in parts if part.get(key) is not None), default=None)


def _mean(weighted: Iterable[tuple[float | None, float]], digits: int) -> float | None:
    total = whole = 0.0
    for value, weight in weighted:
        if value is not None:
            total, whole = total + value * weight, whole + weight
    return round(total / whole, digits) if whole else None
