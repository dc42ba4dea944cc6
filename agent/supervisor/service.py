"""The daemon as a process: its hold on the state directory, signals, and reloading."""

import asyncio
import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agent import __version__
from agent.config import identity, last_good
from agent.config.load import LocalSettings
from agent.errors import AgentError, SettingsError
from agent.supervisor.daemon import Daemon
from agent.supervisor.monitoring import systemd
from agent.supervisor.orders.kind import RestartNeeded
from agent.supervisor.orders.new_models import ModelAdded
from agent.supervisor.worker.watchdog import StartWorker
from agent.system import disk, logs
from agent.system.logs import log
from agent.system.notices import notify
from agent.system.tasks import first_of

if TYPE_CHECKING:
    from agent.supervisor.monitoring.recent_log import RecentLog


class Service:
    def __init__(
        self, file: Path | None, flags: Mapping[str, Any], start_worker: StartWorker
    ) -> None:
        """Raise SettingsError if the settings are wrong, and the file has never been good."""
        self._file, self._flags, self._start_worker = file, flags, start_worker
        self._reload_asked, self._stop_asked = asyncio.Event(), asyncio.Event()
        self._needs_restart = False
        self._recent_log: RecentLog | None = None  # outlives a restart of the daemon's parts
        try:
            self._settings = self._read()
            self._daemon = Daemon(self._settings, start_worker)
        except SettingsError as error:
            if not (file and (earlier := last_good.recall(file, flags))):
                raise
            self._settings, self._daemon = earlier, Daemon(earlier, start_worker)
            self._report_mistake(error)

    @property
    def daemon(self) -> Daemon:
        return self._daemon

    async def run(self) -> Literal["stop", "restart"]:
        """Run until SIGTERM, SIGINT or an upgrade. SIGHUP reads the settings again."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload_asked.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop_asked.set)
        while not (self._stop_asked.is_set() or self._needs_restart):
            with _locking(self._daemon.state_dir):
                self._set_up_log(self._daemon)
                await asyncio.to_thread(self._keep_settings)
                await self._run_daemon(self._daemon)
        return "stop" if self._stop_asked.is_set() else "restart"

    async def _run_daemon(self, daemon: Daemon) -> None:
        log.info("starting", device=daemon.device_id, version=__version__)
        notify("READY=1")
        try:
            await first_of(
                daemon.run(),
                systemd.show_status(daemon.status),
                systemd.feed_watchdog(daemon.watchdog),
                self._reload_until_restart(),
                self._await_stop(),
            )
        except ModelAdded:
            self._daemon = Daemon(self._settings, self._start_worker, daemon.unsaved)
            log.info("restarting, to make room for a new model")
        except RestartNeeded:
            self._needs_restart = True
            log.info("restarting, to change the release")
            await self._save_log()
            notify("WATCHDOG=1")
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
        notify("STOPPING=1")

    async def _reload_until_restart(self) -> None:
        daemon = self._daemon
        while self._daemon is daemon:
            await self._reload_asked.wait()
            self._reload_asked.clear()
            notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                await self._reload()
            except SettingsError as error:
                self._report_mistake(error)
            if self._daemon is daemon:
                notify("READY=1")

    async def _reload(self) -> None:
        settings = await asyncio.to_thread(self._read)
        if keys := await self._daemon.reload(settings):
            successor = Daemon(settings, self._start_worker, self._daemon.unsaved)
            self._settings, self._daemon = settings, successor
            log.info("restarting, as these settings cannot change while it runs", keys=keys)
        else:
            self._settings = settings
            await asyncio.to_thread(self._keep_settings)
            log.info("reloaded the settings")

    def _read(self) -> LocalSettings:
        settings = LocalSettings.read(self._file, self._flags)
        # A power cut during an edit can leave a file empty, which must not replace a good one.
        if self._file and not settings.file:
            earlier = last_good.recall(self._file, self._flags)
            if earlier and earlier.file:
                raise SettingsError(f"{self._file} is empty; restore it, or run without --config")
        return settings

    def _report_mistake(self, error: SettingsError) -> None:
        message = f"the new settings were refused, and the old ones stay: {error}"
        self._daemon.status.report("settings", "bad_settings", message)

    def _keep_settings(self) -> None:
        """Store what the next start needs, should the file or the network adapters change."""
        state_dir = self._daemon.state_dir
        try:
            if self._file:
                last_good.keep(self._file, self._settings, state_dir)
            identity.keep(state_dir)
        except OSError as error:
            log.warning("cannot store the settings for the next start", reason=str(error))


@contextlib.contextmanager
def _locking(state_dir: Path) -> Iterator[None]:
    """Keep other daemons out. The folder itself is locked, which works on a read-only disk too."""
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
