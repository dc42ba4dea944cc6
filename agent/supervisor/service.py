"""The daemon as a process: its hold on the state directory, signals, and reloading."""

import asyncio
import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from agent import __version__
from agent.config.settings import Settings
from agent.errors import AgentError, SettingsError
from agent.logs import log
from agent.supervisor.daemon import Daemon
from agent.supervisor.monitoring import systemd
from agent.supervisor.worker.watchdog import StartWorker
from agent.system import disk
from agent.tasks import first_of


class Service:
    def __init__(self, read_settings: Callable[[], Settings], start_worker: StartWorker) -> None:
        self._make_daemon: Callable[[], Daemon] = lambda: Daemon(read_settings(), start_worker)
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._next: Daemon | None = self._make_daemon()

    async def run(self) -> None:
        """Until SIGTERM or SIGINT. SIGHUP starts afresh, if the settings are still good."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._signals.put_nowait, number)
        while daemon := self._next:
            with _holding(daemon.settings.state_dir):
                log.info("starting", device=daemon.settings.device_id, version=__version__)
                systemd.notify("READY=1")
                await first_of(
                    daemon.run(),
                    systemd.show_status(daemon.status),
                    systemd.feed_watchdog(daemon.watchdog),
                    self._await_the_end(daemon),
                )
        log.info("stopped")

    async def _await_the_end(self, daemon: Daemon) -> None:
        while await self._signals.get() == signal.SIGHUP:
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                self._next = self._make_daemon()
                return
            except SettingsError as error:
                message = f"the new settings were refused, and the old ones stay: {error}"
                daemon.status.report("settings", "bad_settings", message)
                systemd.notify("READY=1")
        self._next = None
        systemd.notify("STOPPING=1")


@contextlib.contextmanager
def _holding(state_dir: Path) -> Iterator[None]:
    """The folder itself is locked, which works on a read-only disk too."""
    with contextlib.ExitStack() as stack:
        try:
            disk.make_folder(state_dir)
            descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentError(
                f"another edge-agent is using {state_dir}; stop it, or give another --state-dir"
            ) from None
        except OSError:
            pass  # whoever first writes there reports it
        yield
