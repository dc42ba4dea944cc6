"""Ways of waiting that asyncio lacks."""

import asyncio
import contextlib
import math
import random
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from agent.system import compat


async def first_of(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """Run until one coroutine returns or raises, then cancel the others and wait for them."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


class Signal:
    """Wakes whoever waits for something to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self, seconds: float = math.inf) -> None:
        """Wait for the next change, but no longer than this."""
        with contextlib.suppress(asyncio.TimeoutError):
            async with compat.timeout(None if seconds == math.inf else seconds):
                await self._event.wait()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait for the condition, and return whether it came to hold in time."""
        with contextlib.suppress(asyncio.TimeoutError):
            async with compat.timeout(seconds):
                while not condition():
                    await self._event.wait()
        return bool(condition())


def backoff(first: float, most: float) -> Iterator[float]:
    """Yield waits that double, with jitter so that a fleet does not come back all at once."""
    ceiling = first
    while True:
        yield random.uniform(ceiling / 4, ceiling)
        ceiling = min(ceiling * 2, most)
