"""Log lines go to standard error: as text, or as JSON where `logs.as_json` says so."""

import contextlib
import os
import select
import sys
import time
from collections import OrderedDict
from typing import Any, TextIO, cast

from agent.system import logs

# structlog loads rich if it can, for tracebacks that we do not use: 5 MB in each process.
_hiding_rich = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
import structlog  # noqa: E402
from structlog.typing import EventDict, WrappedLogger  # noqa: E402

if _hiding_rich:
    del sys.modules["rich"]

QUIET_SECONDS = 600
MAX_REMEMBERED = 256
STDERR = 2
WAIT_SECONDS = 0.2  # for a reader that is behind, once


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


def _drop_the_minor(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    if level in logs.LEVELS[: logs.LEVELS.index(logs.threshold)]:
        raise structlog.DropEvent
    return event


def _render(logger: WrappedLogger, level: str, event: EventDict) -> Any:
    for listener in logs.listeners:
        listener(event)
    return (_json if logs.as_json else _text)(logger, level, event)


_output = Output()
_json = structlog.processors.JSONRenderer(ensure_ascii=False)
_text = structlog.dev.ConsoleRenderer(
    colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
)
structlog.configure(
    processors=[
        _drop_the_minor,
        SummariseRepeats(),
        _output.note_losses,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _render,
    ],
    wrapper_class=structlog.make_filtering_bound_logger(0),
    logger_factory=lambda: structlog.WriteLogger(cast("TextIO", _output)),
)
logger = structlog.get_logger()
