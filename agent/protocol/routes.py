"""The figures of routes that follow from other figures. Devices and fleet tools share these."""

from collections.abc import Mapping

from agent.protocol.messages import Counted, RouteCounts, RouteFigures


def route_counts(
    routes_from: Mapping[str, str],
    routes: Mapping[str, dict[str, RouteFigures]],
    unpaired: Mapping[str, int],
) -> RouteCounts:
    """Put the unpaired objects of each line, and their share, beside the routes' counts."""
    if not (routes or unpaired):
        return {}
    left = dict.fromkeys(routes_from.values(), 0) | dict(unpaired)
    started = dict(left)
    for name, line in routes_from.items():
        started[line] += sum(each.get("count", 0) for each in routes.get(name, {}).values())
    return RouteCounts(
        routes=dict(routes),
        routes_from=dict(routes_from),
        unpaired=left,
        unpaired_share={
            line: round(left[line] / count, 3) if count else None for line, count in started.items()
        },
    )


def as_figures(routes: Mapping[str, Counted]) -> dict[str, dict[str, RouteFigures]]:
    return {
        name: {label: RouteFigures(count=count) for label, count in counted.items()}
        for name, counted in routes.items()
    }


def rounded_speed(speed: float) -> str:
    """Round a speed for a summary's histogram, which unlike percentiles can be added up."""
    return f"{round(speed, 1 if speed < 10 else 0):g}"


def p85(speeds: Mapping[str, int]) -> float | None:
    """Return the lowest speed that 85% of the objects did not exceed."""
    counted, total = 0, sum(speeds.values())
    for speed in sorted(speeds, key=float):
        counted += speeds[speed]
        if 100 * counted >= 85 * total:
            return float(speed)
    return None
