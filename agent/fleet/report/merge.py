"""Adding up summaries in their published form, as a device adds up its own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from agent.protocol.messages import PeriodSummary
from agent.protocol.routes import p85, route_counts

RULES = ("lines", "zones", "routes")
WEIGHTS = {"mean_dwell": "timed_visits"}  # Any other mean is of the `count` beside it.

Record = Mapping[str, Any]


def merged(summaries: Sequence[PeriodSummary]) -> PeriodSummary:
    """Return one summary for those of one source. Figures add up unless their name says how."""
    if len(summaries) == 1:
        return summaries[0]
    parts = cast(Sequence[Record], summaries)
    total = _merged(parts) | {key: parts[0][key] for key in ("source", "period") if key in parts[0]}
    total["observed_by"] = {}
    for kind in RULES:
        for name in total.get(kind, ()):
            seconds = [observed(part, kind, name) for part in parts]
            if sum(seconds) < total.get("observed", 0):
                total["observed_by"][f"{kind}.{name}"] = round(sum(seconds), 1)
            for label, figures in total[kind][name].items() if kind == "zones" else ():
                # A label's mean is over all the time observed, also that in which it was absent.
                means = [p[kind].get(name, {}).get(label, {}).get("mean_count") or 0 for p in parts]
                figures["mean_count"] = _mean(list(zip(means, seconds, strict=True)), 3)
    if "routes" in total:  # Percentiles and shares do not add up, so they are worked out again.
        for figures in (each for labels in total["routes"].values() for each in labels.values()):
            figures["p85_speed"] = p85(figures.get("speeds", {}))
        starts, unpaired = total.get("routes_from", {}), total.get("unpaired", {})
        total |= route_counts(starts, total["routes"], unpaired)
    return cast(PeriodSummary, total)


def observed(summary: Record, kind: str, name: str) -> float:
    """Return the seconds for which one of its `lines`, `zones` or `routes` was watching."""
    if name not in summary.get(kind, ()):
        return 0
    return float(summary.get("observed_by", {}).get(f"{kind}.{name}", summary.get("observed", 0)))


def _merged(records: Sequence[Record]) -> dict[str, Any]:
    holders: dict[str, list[Record]] = {}
    for record in records:
        for key in record:
            holders.setdefault(key, []).append(record)
    return {key: _figure(key, having) for key, having in holders.items()}


def _figure(key: str, records: Sequence[Record]) -> Any:
    records = [record for record in records if record[key] is not None]
    values = [record[key] for record in records]
    if not values or isinstance(values[0], str):
        return values[0] if values else None
    if isinstance(values[0], dict):
        return _merged(values)
    if isinstance(values[0], list):
        return sorted({item for items in values for item in items})
    if isinstance(values[0], bool):
        return all(values) if key == "clock_synced" else any(values)
    if re.fullmatch("max_(dwell|count)", key):
        return max(values)
    if re.fullmatch("mean_(dwell|speed)", key):
        return _mean([(each[key], each.get(WEIGHTS.get(key, "count"), 0)) for each in records], 2)
    return round(sum(values), 3)


def _mean(weighted: Sequence[tuple[float, float]], digits: int) -> float | None:
    whole = sum(weight for _, weight in weighted)
    return round(sum(n * weight for n, weight in weighted) / whole, digits) if whole else None
