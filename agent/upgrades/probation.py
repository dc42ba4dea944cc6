"""The launcher as the parent of a release on probation, which may crash, hang or never report.

systemd listens only to its main process, so the child's notices come here, and we send our own.
"""

import contextlib
import gc
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from agent.system import disk, notices
from agent.upgrades.launcher import RESTART, Fields, explain

TRIES_FILE = "tries"  # It has a line for each try, with the order's serial.
MAX_TRIES = 3
TICK_SECONDS = 0.1
BEAT_SECONDS = 1
SILENT_SECONDS = 30  # The systemd unit allows the daemon the same.
STOP_SECONDS = 10


def supervise(start: Callable[[], None], trial: Fields, serial: int, folder: Path) -> str | None:
    """Returns why the release failed, or None if it wants the record to be read again."""
    notices.notify("WATCHDOG=1")
    try:
        tries = _read_tries(folder)
        if tries.count(str(serial)) >= MAX_TRIES:
            return f"the device went down {MAX_TRIES} times while trying it"
        _write_tries(folder, [*tries, str(serial)])
        child = _Child(start)
    except OSError as error:
        return f"it could not be started: {error.strerror}"
    failure = child.watch(trial["patience"], trial["deadline"])
    if child.stop_by is not None:
        with contextlib.suppress(OSError):  # A clean stop says nothing against the release.
            _write_tries(folder, tries)
        sys.exit(0)
    return failure


def _read_tries(folder: Path) -> list[str]:
    file = folder / TRIES_FILE
    return file.read_text(errors="replace").split() if file.exists() else []


def _write_tries(folder: Path, tries: list[str]) -> None:
    disk.write_whole(folder / TRIES_FILE, "\n".join(tries).encode())


class _Child:
    def __init__(self, start: Callable[[], None]) -> None:
        self.stop_by: float | None = None  # set once we are told to stop
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind("")  # The kernel chooses a name, which needs no file.
        self._notices.settimeout(TICK_SECONDS)
        self._last_words, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The child has no handler for it yet.
        parent = os.getpid()
        gc.freeze()  # The child's collector would otherwise unshare the pages of all our objects.
        self._pid = os.fork()
        if self._pid == 0:
            self._become(start, parent, writer)
        os.close(writer)

    def _become(self, start: Callable[[], None], parent: int, writer: int) -> NoReturn:
        try:
            from agent.system import child_process

            child_process.die_with(parent)
            os.environ["NOTIFY_SOCKET"] = "@" + self._notices.getsockname()[1:].decode()
            os.environ["WATCHDOG_USEC"] = str(3 * BEAT_SECONDS * 1_000_000)
            self._notices.close()
            start()
        except BaseException as error:
            os.write(writer, explain(error).encode(errors="replace"))
        finally:
            os._exit(1)

    def watch(self, patience: float, deadline: float) -> str | None:
        """`patience` is the time that it has to start, and `deadline` to reach a verdict."""
        numbers = signal.SIGHUP, signal.SIGINT, signal.SIGTERM
        handlers = {number: signal.signal(number, self._pass_on) for number in numbers}
        try:
            return self._await_end(patience, deadline)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._notices.close()
            os.close(self._last_words)

    def _await_end(self, patience: float, deadline: float) -> str | None:
        started = heard = fed = time.monotonic()
        notices.notify("READY=1")
        while (ended := os.waitpid(self._pid, os.WNOHANG))[0] == 0:
            if self._listen():
                heard, patience = time.monotonic(), min(patience, SILENT_SECONDS)
            if (now := time.monotonic()) - fed > BEAT_SECONDS:
                notices.notify("WATCHDOG=1")
                fed = now
            if now - heard > patience or now > (self.stop_by or now):
                return self._kill(f"it hung for {patience:g} s")
            if now - started > deadline:
                return self._kill(f"it had not shown after {deadline:g} s that it takes upgrades")
        return self._cause_of_exit(os.waitstatus_to_exitcode(ended[1]))

    def _listen(self) -> bool:
        """Wait briefly for a notice, and tell whether it was a sign of life."""
        try:
            notice = self._notices.recv(4096).decode(errors="replace")
        except TimeoutError:
            return False
        if notice.startswith("STATUS="):
            notices.notify(notice)
        return notice == "WATCHDOG=1"

    def _pass_on(self, number: int, frame: object) -> None:
        if number != signal.SIGHUP:
            self.stop_by = self.stop_by or time.monotonic() + STOP_SECONDS
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, number)

    def _kill(self, reason: str) -> str:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        return reason

    def _cause_of_exit(self, code: int) -> str | None:
        if code == RESTART:
            return None
        if code < 0:
            return f"it crashed with signal {-code} ({signal.strsignal(-code)})"
        with contextlib.suppress(BlockingIOError):
            if last_words := os.read(self._last_words, 4096):
                return last_words.decode(errors="replace")
        return f"it exited with status {code}"
