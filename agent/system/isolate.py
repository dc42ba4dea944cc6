"""Running a check in a child process, where it may crash or hang without harm."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import IO, NoReturn, TypeVar

from agent.errors import AgentError
from agent.system import child_process
from backends.contract import BackendError, Finding

QUOTED_BYTES = 400
REINSTALL = "see `dmesg`, and install the runtime and driver that belong together"

T = TypeVar("T")


def isolated(
    subject: str, check: Callable[[], Iterable[T]], seconds: float, fix: str = REINSTALL
) -> list[T | Finding]:
    """Return what `check` yields, and a failed finding if it raised, crashed or took too long.

    It forks, which spares a slow board an interpreter's start, so the caller must have no threads.
    `multiprocessing.Process` will not do: at our exit it would wait for a child stuck in a driver.
    """
    ours, theirs = multiprocessing.Pipe(duplex=False)
    parent = os.getpid()
    sys.stdout.flush()
    with ours, theirs, tempfile.TemporaryFile() as printed:
        if (child := os.fork()) == 0:
            _serve(subject, check, theirs, printed, parent)
        theirs.close()
        items: list[T | Finding] = []
        try:
            failure = _collect(ours, child, items, seconds)
        finally:
            _end(child)
        if failure:
            printed.seek(max(0, printed.seek(0, os.SEEK_END) - QUOTED_BYTES))
            last_output = " ".join(printed.read().decode(errors="replace").split())
            detail = f"{failure}, after printing: {last_output}" if last_output else failure
            items.append(Finding(subject, False, detail, fix))
    return items


def failed(subject: str, error: Exception) -> Finding:
    """Turn an error into a finding. Our own errors have the form "cause; fix", so it is split."""
    if not isinstance(error, AgentError | BackendError):
        return Finding(subject, False, f"{type(error).__name__}: {error}")
    cause, _, fix = str(error).partition("; ")
    return Finding(subject, False, cause, fix)


def _serve(
    subject: str,
    check: Callable[[], Iterable[object]],
    pipe: Connection,
    printed: IO[bytes],
    parent: int,
) -> NoReturn:
    try:
        child_process.die_with(parent)
        for descriptor in (1, 2):
            os.dup2(printed.fileno(), descriptor)
        try:
            for item in check():
                pipe.send(item)
        except Exception as error:
            pipe.send(failed(subject, error))
        pipe.send(None)
    finally:
        os._exit(1)  # the parent's exit handlers are not ours to run


def _collect(pipe: Connection, child: int, items: list[T], seconds: float) -> str | None:
    deadline = time.monotonic() + seconds
    while pipe.poll(max(0, deadline - time.monotonic())):
        try:
            item = pipe.recv()
        except (EOFError, OSError):
            return _cause_of_death(child)
        if item is None:
            return None
        items.append(item)
    return f"it hung, and was stopped after {seconds:g} s"


def _cause_of_death(child: int) -> str:
    death = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    if death and death.si_code != os.CLD_EXITED:
        return f"it crashed ({signal.strsignal(death.si_status)})"
    return f"it quit with status {death and death.si_status}"


def _end(child: int) -> None:
    """Kill the child, and wait briefly so that the next check finds the device free.

    A child that is stuck in a driver is left behind.
    """
    os.kill(child, signal.SIGKILL)
    deadline = time.monotonic() + 2
    while os.waitpid(child, os.WNOHANG) == (0, 0) and time.monotonic() < deadline:
        time.sleep(0.002)
