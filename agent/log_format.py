"""Log lines go to standard error: readable on a terminal, JSON otherwise."""

import logging
import sys
import time
from collections import OrderedDict

# structlog loads rich if it can, for tracebacks that we do not use: 5 MB in each process.
_hiding_rich = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
import structlog  # noqa: E402
from structlog.typing import EventDict, Processor, WrappedLogger  # noqa: E402

if _hiding_rich:
    del sys.modules["rich"]

QUIET_SECONDS = 600
MAX_REMEMBERED = 256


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


_render: Processor = (
    structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    if sys.stderr.isatty()
    else structlog.processors.JSONRenderer(ensure_ascii=False)
)
structlog.configure(
    processors=[
        SummariseRepeats(),
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _render,
    ],
    wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    logger_factory=lambda: structlog.WriteLogger(sys.stderr),
)
logger = structlog.get_logger()
