"""What an audit's clips have in common, whether a device records them or they come from a video.

A recording is a clip with a margin on each side. The margins show a person, or a tracker, where
people came from and went to. Only crossings within the clip itself count.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

from agent.protocol.messages import Crossings, Event, TimedCross

if TYPE_CHECKING:
    from agent.config.sources import Source

MARGIN = 3.0  # seconds
MAX_CLIPS = 120
MIN_LENGTH, MAX_LENGTH = 1, 300  # seconds
MAX_RECORDED = 3600  # seconds, in all of an audit's clips
MAX_OVER = 31 * 86_400
MAX_BITS_PER_SECOND = 400_000
KEEP_DAYS = 14  # after an audit's end, if nobody has fetched it
MAX_SLOTS = 5000
COUNTING_KEYS = {"lines", "ignore", "detect", "crop", "tiles", "classify", "max_fps"}


def check_size(clips: int, length: float, over: float) -> None:
    """Raise ValueError if an audit of this size is beyond the limits."""
    if not 1 <= clips <= MAX_CLIPS:
        raise ValueError(f"an audit has 1 to {MAX_CLIPS} clips")
    if not MIN_LENGTH <= length <= MAX_LENGTH:
        raise ValueError(f"a clip lasts {MIN_LENGTH} to {MAX_LENGTH} seconds")
    if clips * length > MAX_RECORDED:
        raise ValueError(f"an audit records at most {MAX_RECORDED // 60} minutes in all")
    if clips * length > over:
        raise ValueError(f"{clips} clips of {length:g} s do not fit in {over:.0f} s")


def choose_starts(
    clips: int,
    length: float,
    over: float,
    chance: random.Random,
    is_open: Callable[[float], bool] = lambda second: True,
) -> list[float]:
    """Divide the open time into equal parts, and put one clip at random in each.

    Raises ValueError if they do not fit.
    """
    step = max(length, over / MAX_SLOTS)
    count = int(over / step + 1e-9)
    shift = chance.random() * max(0, over - count * step)
    starts = (shift + number * step for number in range(count))
    slots = [start for start in starts if is_open(start) and is_open(start + length)]
    if len(slots) < clips:
        raise ValueError(f"{clips} clips of {length:g} s do not fit in the lines' `active` hours")
    edges = [part * len(slots) // clips for part in range(clips + 1)]
    return [slots[chance.randrange(edges[part], edges[part + 1])] for part in range(clips)]


class Tally:
    """Counts crossings at the time when the object passed the line, as a person would."""

    def __init__(self) -> None:
        self._crossings: list[tuple[float, str, str, str]] = []

    def add(self, events: Iterable[Event], now: float) -> None:
        for event in events:
            if event["type"] == "line_cross":
                # A crossing that took over MARGIN to confirm is dated later, so that a recording
                # has it.
                at = max(cast(TimedCross, event)["passed_at"], now - MARGIN)
                self._crossings.append((at, event["name"], event["direction"], event["label"]))

    def counts(self, lines: Iterable[str], start: float, seconds: float) -> Crossings:
        counts: dict[str, Any] = {line: {"in": Counter(), "out": Counter()} for line in lines}
        for at, line, direction, label in self._crossings:
            if line in counts and start <= at < start + seconds:
                counts[line][direction][label] += 1
        return counts


def counting_settings(source: "Source") -> dict[str, Any]:
    """Return what it takes to draw a source's lines on a clip, and to count that clip again."""
    keys = {*COUNTING_KEYS, "rotate", "flip", "timezone"}
    return source.model_dump(mode="json", include=keys, exclude_defaults=True)
