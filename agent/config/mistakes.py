"""Putting pydantic's errors about settings into plain words."""

from collections.abc import Sequence

from pydantic_core import ErrorDetails

from agent.config.overlay import dotted

MAX_REPORTED = 5
FRACTIONS = (
    "points are fractions of the frame, from 0 to 1, not pixels; "
    "divide x by the frame's width and y by its height"
)


def explain(mistakes: Sequence[ErrorDetails]) -> str:
    """Give one line for each mistake. Values are never quoted, as one may be a password."""
    lines: dict[str, None] = {}
    for mistake in mistakes:
        path, problem = _in_plain_words(mistake)
        lines[f"{dotted(path) or 'settings'}: {problem}"] = None
        if len(lines) == MAX_REPORTED:
            break
    return "\n".join(lines)


def _in_plain_words(mistake: ErrorDetails) -> tuple[list[str], str]:
    kind, where = mistake["type"], [part for part in mistake["loc"] if part != "[key]"]
    keys = [part for part in where if isinstance(part, str)]
    shape, depth = keys[-1] if keys[:1] == ["sources"] else None, len(where) - len(keys)
    if kind in ("model_type", "dict_type"):
        return keys, "should be a group of `key: value` lines"
    if shape in ("points", "polygon", "crop") and kind.endswith("_than_equal"):
        return keys, FRACTIONS
    if shape in ("points", "polygon") and depth > (kind == "missing"):
        return keys, "write each point as [x, y], such as [0.5, 0.25]"
    if shape == "points" and kind != "value_error":
        return keys, "a line takes two points, such as [[0.5, 0], [0.5, 1]]; a zone takes more"
    if shape == "polygon" and kind == "too_short":
        return keys, "a polygon takes three points or more"
    problem = mistake["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return list(map(str, where)), problem
