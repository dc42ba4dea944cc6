"""The real launcher's choice of a release, for a simulated device. Each release is scripted."""

import asyncio
import contextlib
import os
from unittest import mock

from agent.supervisor.orders.kinds.agent_record import AgentRecord, Launch
from agent.upgrades import launcher

CRASH_SECONDS = 3


class _Chosen(BaseException):
    pass


class Launcher:
    def __init__(self, device):
        self.device, self.launch = device, Launch()
        self.behaviours = {None: "good"}  # by the release's key

    @property
    def behaviour(self):
        """Of the release that runs."""
        return self.behaviours[self.launch.key]

    @property
    def record(self):
        return self.device.disk.peek(self.device.state_dir / launcher.RECORD, AgentRecord)

    def start(self, serve):
        """The task runs one release after another, until one is told to stop."""
        self._choose(None)
        first = asyncio.create_task(serve())
        task = asyncio.create_task(self._run(serve, first))
        task.add_done_callback(lambda _: first.cancel())  # It may be cancelled before it begins.
        return task

    async def _run(self, serve, service):
        while True:
            failure = None
            try:
                await asyncio.wait([service], timeout=self._lifetime())
            finally:
                if not service.done():
                    failure = "it crashed" if self.behaviour == "crashes" else "it hung"
                    self.device.stop_writing()
                    service.cancel()
                    await asyncio.wait([service])
            if not failure and service.result() == "stop":
                return
            self._choose(failure)
            service = asyncio.create_task(serve())

    async def run_child(self, command, seconds):
        """It compiles a release, or rehearses one."""
        await asyncio.sleep(1)
        key = command[3].rpartition("/")[2]
        if self.behaviours.get(key) == "cannot be imported":
            return 1, "it cannot be imported"
        return 0, "[]"

    def _lifetime(self):
        if self.launch.trial:
            return CRASH_SECONDS if self.behaviour == "crashes" else self.record.trial.deadline
        assert self.behaviour in ("good", "loses a camera"), "a bad release was kept"
        return None

    def _choose(self, failure):
        with (
            mock.patch.dict(os.environ),
            mock.patch("sys.argv", ["edge-agent", "run", f"--state-dir={self.device.state_dir}"]),
            mock.patch("agent.upgrades.probation.supervise", lambda start, *_: failure or start()),
            mock.patch("agent.upgrades.launcher.enter", side_effect=_Chosen),
            contextlib.suppress(_Chosen),
        ):
            try:
                launcher.launch()
            finally:
                self.launch = Launch.model_validate_json(os.environ[launcher.FACTS])
