"""Accepting a camera's new view, as a change to its device's settings."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from agent.config.broker import Mqtt
from agent.errors import AgentError
from agent.fleet.orders.settings.edit import Edit
from agent.fleet.orders.settings.read import settings_of
from agent.fleet.watcher import follow
from agent.protocol import messages
from agent.protocol.messages import Problem, Setting
from agent.protocol.views import VIEW_FAULTS

SHAPES = {"lines": "points", "zones": "polygon", "ignore": "polygon"}
Point = Sequence[float]


async def accepting(mqtt: Mqtt, name: str, source: str, move_rules: bool) -> Edit:
    """Ask the device what has changed, and return the edit that accepts it."""
    async with follow(mqtt, [name]) as watcher:
        settings = await settings_of(watcher.requests, name)
        status = watcher.devices[name].status
    if not status or source not in status["sources"]:
        known = ", ".join(status["sources"]) if status else ""
        raise AgentError(f"{name} has no source `{source}`; it has: {known or 'none'}")
    problems = (p for p in status["problems"] if p.get("source") == source)
    if not (problem := next((p for p in problems if p["code"] in VIEW_FAULTS), None)):
        raise AgentError(f"there is nothing to accept: {source} is not blocked, blurred or moved")
    patch: dict[str, Any] = {"view_accepted": messages.timestamp(time.time(), "seconds")}
    if move_rules:
        patch |= moved_rules(settings, source, problem)
    if masks := moved_masks(settings, source, problem):
        patch["privacy"] = masks
    return Edit({"sources": {source: patch}})


def moved_masks(settings: Sequence[Setting], source: str, problem: Problem) -> dict[str, Any]:
    """Add a mask over what each old one hid, since a lock may forbid moving the old one."""
    old = {
        each["key"][3]: each["value"]
        for each in settings
        if each["key"][:3] == ["sources", source, "privacy"] and each["key"][4:] == ["polygon"]
    }
    if not old or problem["code"] != "source_moved":
        return {}
    if not (matrix := problem.get("transform")):
        raise AgentError(
            f"the old view of {source} was not found in the new one, so its privacy masks cannot "
            "follow it; put the camera back"
        )
    names = (name for number in itertools.count(1) if (name := f"moved{number}") not in old)
    polygons = (_moved(polygon, matrix, is_closed=True) for polygon in old.values())
    return {next(names): {"polygon": polygon} for polygon in polygons if len(polygon) > 2}


def moved_rules(settings: Sequence[Setting], source: str, problem: Problem) -> dict[str, Any]:
    """Return the new points of each zone, line and ignored area, as a source's settings."""
    if not (matrix := problem.get("transform")):
        raise AgentError(
            f"the old view of {source} was not found in the new one, so its rules cannot be "
            "moved; redraw them, or leave out --move-rules"
        )
    moved: dict[str, Any] = {}
    for setting in settings:
        match setting["key"]:
            case ["sources", owner, group, rule, key] if (
                owner == source and SHAPES.get(group) == key
            ):
                points = _moved(setting["value"], matrix, is_closed=key == "polygon")
                if len(points) < (3 if key == "polygon" else 2):
                    raise AgentError(f"`{rule}` is now out of view; put the camera back, or redraw")
                moved.setdefault(group, {})[rule] = {key: points}
    return moved


def _moved(points: Sequence[Point], matrix: Sequence[Point], is_closed: bool) -> list[Point]:
    """The shape is cut off at the frame's edges. Pushing its points inside would bend it."""
    points = [[a * x + b * y + c for a, b, c in matrix] for x, y in points]
    for axis in (0, 1):
        for edge in (0, 1):
            points = list(_cut(points, axis, edge, is_closed))
    rounded = (tuple(abs(round(value, 4)) for value in point) for point in points)
    return [list(point) for point in dict.fromkeys(rounded)]


def _cut(points: Sequence[Point], axis: int, edge: int, is_closed: bool) -> Iterator[Point]:
    def is_inside(point: Point) -> bool:
        return point[axis] <= 1 if edge else point[axis] >= 0

    for index, point in enumerate(points):
        before = points[index - 1]
        if (index or is_closed) and is_inside(before) != is_inside(point):
            share = (edge - before[axis]) / (point[axis] - before[axis])
            yield [a + share * (b - a) for a, b in zip(before, point, strict=True)]
        if is_inside(point):
            yield point
