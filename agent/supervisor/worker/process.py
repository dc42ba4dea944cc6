"""The worker process, as the supervisor sees it."""

import asyncio
import contextlib
import pickle
import signal
import subprocess
from collections.abc import Collection
from typing import Protocol

from agent.protocol import ipc
from agent.supervisor.worker import launch
from agent.supervisor.worker.output import WorkerOutput

EXIT_SECONDS = 1.0  # The worker has this long to exit, and as long again after it is killed.


class WorkerLostError(Exception):
    """The worker crashed, hung or must be replaced. The text says why."""

    def __init__(
        self, reason: str, model: int | None = None, suspects: Collection[str] | None = None
    ) -> None:
        super().__init__(reason)
        self.model = model  # the one that the worker named, if it had the time
        self.suspects = suspects  # the names of the models that were at work; None if no clue


class Worker(Protocol):
    @property
    def pid(self) -> int | None: ...

    def send(self, request: ipc.Request) -> None: ...

    async def receive(self) -> ipc.Report:
        """Return the next report. Raises WorkerLostError once the worker has gone."""

    async def stop(self, politely: bool) -> None: ...


class WorkerProcess:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.pid = process.pid
        self._process, self._reader, self._writer = process, reader, writer
        assert process.stdout
        self._output = WorkerOutput(process.stdout)

    def send(self, request: ipc.Request) -> None:
        self._writer.write(ipc.pack(request))

    async def receive(self) -> ipc.Report:
        try:
            (size,) = ipc.HEADER.unpack(await self._reader.readexactly(ipc.HEADER.size))
            report: ipc.Report = pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, OSError):
            code = await self._exit_code()
            self._output.close()
            if code is not None and code < 0:
                cause = signal.strsignal(-code)
                raise WorkerLostError(f"the worker crashed with signal {-code} ({cause})") from None
            raise WorkerLostError(f"the worker exited with status {code}") from None
        return report

    async def stop(self, politely: bool) -> None:
        self._writer.close()
        try:
            if politely:
                await self._exit_code()
        finally:
            self._process.kill()
            self._output.close()
        await self._exit_code()

    async def _exit_code(self) -> int | None:
        """Return None if the process has not ended, as one stuck in a driver may never do."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return await asyncio.to_thread(self._process.wait, EXIT_SECONDS)
        return None


async def start_worker() -> WorkerProcess:
    try:
        process, channel = launch.worker()
    except OSError as error:
        raise WorkerLostError(f"cannot start the worker: {error.strerror}") from error
    return WorkerProcess(process, *await asyncio.open_connection(sock=channel))
