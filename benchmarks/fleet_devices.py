"""Simulated devices: many real supervisors in one process, with the worker and the board doubled.

Each has its own connection, state directory, model store and serving machine.
"""

import asyncio
import contextlib
import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from agent.config.load import LocalSettings
from agent.protocol import ipc
from agent.supervisor.daemon import Daemon
from agent.supervisor.worker.process import WorkerLostError
from agent.system import memory

ROOT = Path(__file__).resolve().parents[1]
FRAME_SECONDS = 5
STARTS_A_SECOND = 100
STAGES = {"prepare": 0.002, "infer": 0.011, "decode": 0.001}
BOARD = {  # or each device would measure the process that holds them all
    "agent.system.memory.usage": lambda pid: memory.Usage(150_000_000, 120_000_000),
    "backends.host.temperatures": lambda: {"cpu": round(random.uniform(44, 62), 1)},
    "backends.host.usable_cores": lambda: 4,
    "psutil.cpu_percent": lambda: 25.0,
    "psutil.virtual_memory": lambda: SimpleNamespace(total=4_000_000_000, available=3_000_000_000),
    "agent.supervisor.monitoring.sensors.power_flags": dict,
    "agent.supervisor.monitoring.telemetry._cpu_seconds": lambda pid: time.monotonic(),
    "agent.supervisor.worker.watchdog.MEMORY_CHECK_SECONDS": 60,
    "agent.supervisor.orders.kinds.local_model.LOOK_SECONDS": 60,
}


class Worker:
    """Loads without reading, and sees nothing. A version in `crashes_on` crashes on probation."""

    pid = None

    def __init__(self, crashes_on=(), backends=("onnxruntime",)):
        self._crashes_on, self._backends = crashes_on, backends
        self._reports = asyncio.Queue()
        self._sources, self._serving, self._frames = (), 0, 0
        self._next_frame = None

    def send(self, request):
        report = self._reports.put_nowait
        match request:
            case ipc.Setup():
                self._sources = request.sources
                report(ipc.Alive(86_400, "simulating"))
                report(ipc.Health(self._backends, {}))
                for source in self._sources:
                    report(ipc.SourceChanged(source, ipc.SourceState("up")))
                self._take_frames()
            case ipc.Load(candidate) if candidate.backend not in self._backends:
                report(
                    ipc.Refused("absent", f"this board has no {candidate.backend}", id=request.id)
                )
            case ipc.Load(candidate):
                model = ipc.ModelInfo(candidate.name, "0", "detect", candidate.backend)
                report(ipc.Loaded(model, ["person"], 0, id=request.id))
                self._serving = request.id
                if candidate.name.split()[-1] in self._crashes_on:
                    report(ipc.Failed("the worker crashed with signal 11 (Segmentation fault)"))
            case ipc.Exercise():
                report(
                    ipc.Exercised(
                        time.monotonic() - STAGES["infer"], time.monotonic(), id=request.id
                    )
                )
            case ipc.Configure(sources):
                self._sources = sources
                report(ipc.Configured(id=request.id))
            case ipc.ReadHealth():
                report(ipc.Health(self._backends, {}, id=request.id))

    async def receive(self):
        report = await self._reports.get()
        if isinstance(report, ipc.Failed):
            await asyncio.sleep(0.1)  # so that probation has begun
            raise WorkerLostError(report.reason)
        return report

    async def stop(self, politely):
        self._next_frame.cancel()

    def _take_frames(self):
        self._next_frame = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._take_frames)
        self._frames += 1
        index, started = self._frames, time.monotonic() - sum(STAGES.values())
        for source in self._sources if self._serving else ():
            frame = source, index, index * FRAME_SECONDS, time.time(), (1280, 720), 0, started
            self._reports.put_nowait(ipc.Processed(*frame, STAGES, 1, None, None, self._serving))


@contextlib.contextmanager
def simulate(folder, devices, **settings):
    """Run `devices`, each a name with the arguments of its Worker, as one child process."""
    folder.mkdir(parents=True, exist_ok=True)
    plan = folder / "devices.json"
    plan.write_text(json.dumps({"devices": devices, "settings": settings}, default=str))
    with (folder / "log").open("a") as log:
        command = [sys.executable, "-m", "benchmarks.fleet_devices", plan]
        process = subprocess.Popen(command, cwd=ROOT, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in (text := (folder / "log").read_text()), text[-4000:]


def allow_many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))


async def _run(folder, devices, settings):
    async def run_device(number, name, traits):
        async def start_worker():
            return Worker(**traits)

        await asyncio.sleep(number / STARTS_A_SECOND)
        own = {"device_id": name, "state_dir": folder / name, "sources": {"door": "0"}}
        await Daemon(LocalSettings(own | settings), start_worker).run()

    await asyncio.gather(*(run_device(n, *device) for n, device in enumerate(devices.items())))


if __name__ == "__main__":
    for target, double in BOARD.items():
        mock.patch(target, double).start()
    file = Path(sys.argv[1])
    asyncio.run(_run(file.parent, **json.loads(file.read_text())))
