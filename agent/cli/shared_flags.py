"""Commands that differ in their arguments, and share all their flags."""

import inspect
from collections.abc import Callable
from typing import Any


def with_flags_of(send: Callable[..., None]) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Give a command the flags of `send`, which is called with its result and those flags."""

    def combine(read_arguments: Callable[..., Any]) -> Callable[..., None]:
        own = inspect.signature(read_arguments).parameters
        _, *shared = inspect.signature(send).parameters.values()

        def command(**given: Any) -> None:
            send(read_arguments(*(given.pop(key) for key in own)), **given)

        parameters = [*own.values(), *shared]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        command.__doc__ = read_arguments.__doc__
        return command

    return combine
