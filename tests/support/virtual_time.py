"""An event loop that jumps over its waits, so that minutes on loopback take milliseconds."""

import asyncio
import concurrent.futures
import contextlib
import functools
import random
import selectors


class InlineExecutor(concurrent.futures.ThreadPoolExecutor):
    """Time would jump while a real thread worked."""

    def submit(self, work, *arguments):
        outcome = concurrent.futures.Future()
        try:
            outcome.set_result(work(*arguments))
        except Exception as error:
            outcome.set_exception(error)
        return outcome


class _Selector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        if not (ready := super().select(0)):
            assert timeout is not None, "every task waits for ever"
            self.now += timeout + 1e-7
        return ready


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        random.seed(0)  # for the jitter of back-offs
        selector, errors = _Selector(), []
        with contextlib.closing(asyncio.SelectorEventLoop(selector)) as loop:
            loop.time = lambda: selector.now
            loop.set_default_executor(InlineExecutor())
            loop.set_exception_handler(lambda loop, context: errors.append(context))
            loop.run_until_complete(test(*arguments, **fixtures))
            loop.run_until_complete(asyncio.sleep(2))  # for what was cancelled to end
        assert not errors, errors

    return run


async def until(condition, seconds):
    """Returns how long it took."""
    loop = asyncio.get_running_loop()
    started = loop.time()
    while not condition():
        assert loop.time() - started < seconds, f"still waiting after {seconds} s"
        await asyncio.sleep(0.1)
    return loop.time() - started
