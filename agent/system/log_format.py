"""Sets up structlog, which writes log lines to standard error as text or as JSON."""

import contextlib
import os
import select
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TextIO, cast

from agent.system.imports import hidden

with hidden("greenlet", "rich"):  # structlog would spend 6 MB on these, which we do not use.
    import structlog
    from structlog.typing import EventDict, WrappedLogger

QUIET_SECONDS = 600
MAX_REMEMBERED = 256
STDERR = 2
WAIT_SECONDS = 0.2  # This is how long a slow reader may hold up the first line that it misses.


class SummariseRepeats:
    """Log a repeating warning or error once, then every ten minutes with how often it came."""

    def __init__(self) -> None:
        self._seen: OrderedDict[str, tuple[float, int]] = OrderedDict()

    def __call__(self, logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        if level not in ("warning", "error"):
            return event
        key, now = repr(event), time.monotonic()
        logged, repeats = self._seen.pop(key, (-QUIET_SECONDS - 1.0, 0))
        if now - logged < QUIET_SECONDS:
            self._seen[key] = (logged, repeats + 1)
            raise structlog.DropEvent
        self._seen[key] = (now, 0)
        if len(self._seen) > MAX_REMEMBERED:
            self._seen.popitem(last=False)
        return {**event, "repeated": repeats} if repeats else event


class Output:
    """Drops the lines that standard error cannot take, rather than wait or raise."""

    def __init__(self) -> None:
        self._lost = 0
        self._is_torn = False

    def note_losses(self, logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        return {**event, "lines_lost": self._lost} if self._lost else event

    def write(self, line: str) -> None:
        whole = rest = b"\n" * self._is_torn + line.encode(errors="backslashreplace")
        # A pipe that has any room takes PIPE_BUF bytes without blocking.
        with contextlib.suppress(OSError):
            while rest and select.select([], [STDERR], [], 0 if self._lost else WAIT_SECONDS)[1]:
                rest = rest[os.write(STDERR, rest[: select.PIPE_BUF]) :]
        self._lost = self._lost + 1 if rest else 0
        if rest != whole:
            self._is_torn = bool(rest)

    def flush(self) -> None:
        """Nothing is held back."""


def make_logger(
    is_wanted: Callable[[str], bool],
    is_json: Callable[[], bool],
    on_line: Callable[[Mapping[str, Any]], None],
) -> Any:
    """Make the logger. It calls the functions for each line, so a reload takes effect at once."""
    output = Output()
    as_json = structlog.processors.JSONRenderer(ensure_ascii=False)
    as_text = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )

    def drop_unwanted(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        if not is_wanted(level):
            raise structlog.DropEvent
        return event

    def render(logger: WrappedLogger, level: str, event: EventDict) -> Any:
        on_line(event)
        return (as_json if is_json() else as_text)(logger, level, event)

    structlog.configure(
        processors=[
            drop_unwanted,
            SummariseRepeats(),
            output.note_losses,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(0),
        logger_factory=lambda: structlog.WriteLogger(cast("TextIO", output)),
    )
    return structlog.get_logger()
