"""The daemon as a process: its hold on the state directory, signals, and reloading."""

import asyncio
import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from agent import __version__
from agent.config.load import LocalSettings
from agent.errors import AgentError, SettingsError
from agent.supervisor.daemon import Daemon
from agent.supervisor.monitoring import systemd
from agent.supervisor.worker.watchdog import StartWorker
from agent.system import disk, logs
from agent.system.logs import log
from agent.system.tasks import first_of

if TYPE_CHECKING:
    from agent.supervisor.monitoring.recent_log import RecentLog


class Service:
    def __init__(self, read: Callable[[], LocalSettings], start_worker: StartWorker) -> None:
        self._read, self._start_worker = read, start_worker
        self._reload_asked, self._stop_asked = asyncio.Event(), asyncio.Event()
        self._daemon = Daemon(read(), start_worker)
        self._recent_log: RecentLog | None = None  # outlives a restart of the daemon's parts

    async def run(self) -> None:
        """Until SIGTERM or SIGINT. SIGHUP reads the settings again."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload_asked.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop_asked.set)
        while not self._stop_asked.is_set():
            with _holding(self._daemon.state_dir):
                self._set_up_log(self._daemon)
                await self._run_daemon(self._daemon)

    async def _run_daemon(self, daemon: Daemon) -> None:
        log.info("starting", device=daemon.device_id, version=__version__)
        systemd.notify("READY=1")
        try:
            await first_of(
                daemon.run(),
                systemd.show_status(daemon.status),
                systemd.feed_watchdog(daemon.watchdog),
                self._reload_until_restart(),
                self._await_stop(),
            )
        except Exception as error:
            if not isinstance(error, AgentError):
                log.exception("crashed")
            await self._save_log()
            raise error if isinstance(error, AgentError) else SystemExit(1) from None
        if self._stop_asked.is_set():
            log.info("stopped")
            await self._save_log()

    def _set_up_log(self, daemon: Daemon) -> None:
        settings = daemon.watchdog.settings
        logs.threshold = settings.log_level
        if settings.updates.logs or settings.updates.settings:
            from agent.supervisor.monitoring.recent_log import RecentLog

            self._recent_log = self._recent_log or RecentLog(daemon.state_dir)
            daemon.commands.register("logs", self._recent_log.answer)
        elif self._recent_log:
            self._recent_log.close()
            self._recent_log = None

    async def _save_log(self) -> None:
        if self._recent_log:
            await self._recent_log.save()

    async def _await_stop(self) -> None:
        await self._stop_asked.wait()
        systemd.notify("STOPPING=1")

    async def _reload_until_restart(self) -> None:
        daemon = self._daemon
        while self._daemon is daemon:
            await self._reload_asked.wait()
            self._reload_asked.clear()
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                await self._reload()
            except SettingsError as error:
                message = f"the new settings were refused, and the old ones stay: {error}"
                daemon.status.report("settings", "bad_settings", message)
            if self._daemon is daemon:
                systemd.notify("READY=1")

    async def _reload(self) -> None:
        settings = await asyncio.to_thread(self._read)
        if keys := await self._daemon.reload(settings):
            self._daemon = Daemon(settings, self._start_worker)
            log.info("restarting, as these settings cannot change while it runs", keys=keys)
        else:
            log.info("reloaded the settings")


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
