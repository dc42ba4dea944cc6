"""The log. structlog takes 7 MB, so a healthy worker, which has nothing to say, never loads it."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

LEVELS = ("debug", "info", "warning", "error")

threshold = "info"  # the lowest level that is written
as_json = False  # for the daemon's log. Any other command writes text, like the rest of its output.
listeners: list[Callable[[Mapping[str, Any]], None]] = []  # told of each line


class _Deferred:
    def __getattr__(self, level: str) -> Any:
        return getattr(load(), level)


def load() -> Any:
    from agent.system.log_format import logger

    return logger


log = cast("FilteringBoundLogger", _Deferred())

# Libraries' records repeat what we report, and may quote URLs.
logging.getLogger().addHandler(logging.NullHandler())
