"""The log. structlog takes 7 MB, so a healthy worker, which has nothing to say, never loads it."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

LEVELS = ("debug", "info", "warning", "error")

threshold = "info"  # Lines below this level are not written.
as_json = False  # The daemon writes JSON. Other commands write text, like the rest of their output.
listeners: list[Callable[[Mapping[str, Any]], None]] = []  # Each is called with every line.


class _Deferred:
    def __getattr__(self, level: str) -> Any:
        return getattr(load(), level)


@functools.cache
def load() -> Any:
    from agent.system.log_format import make_logger

    return make_logger(_is_wanted, lambda: as_json, _tell_listeners)


def _tell_listeners(line: Mapping[str, Any]) -> None:
    for listener in listeners:
        listener(line)


def _is_wanted(level: str) -> bool:
    return level not in LEVELS[: LEVELS.index(threshold)]


log = cast("FilteringBoundLogger", _Deferred())

# Libraries' records repeat what we report, and may quote URLs.
logging.getLogger().addHandler(logging.NullHandler())
